"""The package's imports point one way, and each test file stands alone."""

import ast
import graphlib
import importlib.util

import pytest

from .tiny import ROOT

PACKAGE = "modeling_gpt1"
# A module may import from its own layer and from those below it. `__init__` gathers the public names.
LAYERS = [
    "__main__",
    "cli",
    "__init__",
    "page",
    "tour",
    "analysis",
    "exporting",
    "training",
    "hub",
    "runs",
    "inference",
    "metrics",
    "loading",
    "data",
    "support",
    "integration",
    "fast",
    "model",
]


def modules_in(folder):
    """Map the name of each module in a top folder of the repository to its file."""
    modules = {}
    for path in sorted((ROOT / folder).rglob("*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        modules[name.removesuffix(".__init__")] = path
    return modules


def imports_of(path, modules):
    """Find which of `modules` a file imports, also inside functions and for type checking."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    imported = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                imported.add(submodule if submodule in modules else source)
    return imported & modules.keys()


def import_graph(folder):
    modules = modules_in(folder)
    return {name: imports_of(path, modules) for name, path in modules.items()}


def depth(module):
    layer = "__init__" if module == PACKAGE else module.split(".")[1]
    return LAYERS.index(layer)


@pytest.fixture(scope="module")
def graph():
    return import_graph(PACKAGE)


def test_imports_point_down_the_layers(graph):
    upward = [
        f"{module} imports {imported}"
        for module in graph
        for imported in graph[module]
        if depth(imported) < depth(module)
    ]
    assert not upward


def test_no_modules_import_each_other_in_a_circle(graph):
    graphlib.TopologicalSorter(graph).prepare()  # Its CycleError lists the circle.


def test_no_module_lies_loose_in_the_package():
    assert {path.name for path in (ROOT / PACKAGE).glob("*.py")} == {"__init__.py", "__main__.py"}


def test_no_test_file_is_imported():
    graph = import_graph("tests")
    shared = [
        f"{module} imports {imported}"
        for module in graph
        for imported in graph[module]
        if imported.rpartition(".")[2].startswith("test_")
    ]
    assert not shared
