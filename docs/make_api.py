"""Writes docs/api.md from the code: python docs/make_api.py."""

import ast
import importlib
import inspect
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import docstring_parser

from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.flags import Flag, docstring_of, keywords_of

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """\
# API reference

Made from the code by `make format`. Each subcommand is a function whose keywords are its flags:
see [the command line](command-line.md)."""
_PACKAGES = ("modeling_gpt1", "modeling_gpt1.data", "modeling_gpt1.training", "modeling_gpt1.analysis")
# The keywords of these option classes get one table each, to which the functions link.
_SHARED_TITLES = {
    "ColumnOptions": "Column keywords",
    "TableOptions": "Table keywords",
    "CorpusSource": "Corpus keywords",
}
_CONSTANTS = {
    "RELEASED_MODEL": "The Hub id of the 2018 weights.",
    "TASKS": "The paper's tasks by name. Each has `transform`, `labels`, `metric` and `head_config`.",
}
_SHOWN_METHODS = ("forward", "adapt_to")


def make() -> str:
    """Return the text of the page."""
    functions = [subcommand.function for subcommand in SUBCOMMANDS.values()]
    paragraphs = [_INTRODUCTION, "## The subcommands"]
    for function in functions:
        paragraphs += _subcommand_section(function)
    paragraphs += _shared_sections(functions)
    for package_name in _PACKAGES:
        paragraphs.append(f"## `{package_name}`")
        package = importlib.import_module(package_name)
        for name in package.__all__:
            value = getattr(package, name)
            if not any(value is function for function in functions):
                paragraphs += _definition_section(name, value)
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph) + "\n"


def _subcommand_section(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    keywords = keywords_of(function)
    paragraphs = [
        f"### `{function.__name__}({', '.join(positional)}, ...)`",
        *_prose(docstring_of(function)),
        _table(keyword for keyword in keywords if keyword.option_class not in _SHARED_TITLES),
    ]
    for option_class, title in _SHARED_TITLES.items():
        names = [f"`{keyword.name}`" for keyword in keywords if keyword.option_class == option_class]
        if names:
            anchor = title.lower().replace(" ", "-")
            paragraphs.append(textwrap.fill(f"[{title}](#{anchor}): {', '.join(names)}.", width=120))
    return paragraphs


def _shared_sections(functions: list[Callable[..., Any]]) -> list[str]:
    keywords = [keyword for function in functions for keyword in keywords_of(function)]
    paragraphs = []
    for option_class, title in _SHARED_TITLES.items():
        by_name = {keyword.name: keyword for keyword in keywords if keyword.option_class == option_class}
        paragraphs += [f"### {title}", _table(by_name.values())]
    return paragraphs


def _table(keywords: Iterable[Flag]) -> str:
    rows = ["| Keyword | Default | |", "|---|---|---|"]
    for keyword in keywords:
        names = ", ".join(f"`{name}`" for name in [keyword.name, *keyword.aliases])
        default = "required" if keyword.is_required else f"`{keyword.default!r}`"
        python_only = " ".join(keyword.description.splitlines()[1:])
        text = f"{keyword.help.rstrip('.')}. {python_only}" if python_only else keyword.help
        escaped = text.replace("|", "\\|")
        rows.append(f"| {names} | {default} | {escaped} |")
    return "\n".join(rows)


def _definition_section(name: str, value: Any) -> list[str]:
    """Describe a class or a function from its source, which stays the same with every release of the libraries."""
    paragraphs = [f"### `{name}`"]
    if name in _CONSTANTS:
        return [*paragraphs, _CONSTANTS[name]]

    node = _parse(value)
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    if isinstance(node, ast.FunctionDef):
        calls = [_call(node)]
    else:
        methods = [inspect.unwrap(getattr(value, name)) for name in _SHOWN_METHODS if hasattr(value, name)]
        calls = [_call(_parse(method)) for method in methods if method.__module__.startswith("modeling_gpt1")]
    if calls:
        paragraphs.append("\n".join(["```text", *calls, "```"]))

    docstring = docstring_parser.parse(ast.get_docstring(node) or "", docstring_parser.DocstringStyle.GOOGLE)
    items = [f"- {each.arg_name}: {each.description}".replace("\n", "\n  ") for each in docstring.params]
    return [*paragraphs, *_prose(docstring), "\n".join(items)]


def _parse(definition: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def _prose(docstring: docstring_parser.Docstring) -> list[str]:
    paragraphs = [(docstring.description or "").strip()]
    if docstring.returns:
        paragraphs.append(f"Returns: {docstring.returns.description}")
    return paragraphs


def _call(function: ast.FunctionDef) -> str:
    """Write a function's signature without `self` and the annotations."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments = ast.unparse(function.args).removeprefix("self, ")
    return textwrap.fill(f"{function.name}({arguments})", width=116, subsequent_indent="    ")


if __name__ == "__main__":
    PAGE.write_text(make(), encoding="utf-8")
