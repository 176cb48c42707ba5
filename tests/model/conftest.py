"""A test marked `twins` runs twice: on the package's classes, and on the plain ones that a checkpoint carries."""

import pytest
import transformers

from modeling_gpt1.integration.saving import AUTO_CLASSES
from modeling_gpt1.model import architecture_gpt1, configuration_gpt1, tokenization_gpt1

from .. import conftest, tiny

PLAIN = vars(architecture_gpt1) | vars(tokenization_gpt1)


def plain_twin(value):
    is_ours = isinstance(value, type) and value.__module__.startswith("modeling_gpt1.integration")
    return PLAIN[value.__name__] if is_ours else value


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("twins") and not metafunc.definition.get_closest_marker("package_only"):
        metafunc.parametrize("code", ["package", "plain"], indirect=True)


@pytest.fixture(autouse=True)
def code(request, monkeypatch, base):
    """Give the test's module, the shared helpers and the Auto classes the plain classes."""
    if getattr(request, "param", "package") == "package":
        return "package"
    for module in (request.module, tiny, conftest):
        for name, value in list(vars(module).items()):
            if plain_twin(value) is not value:
                monkeypatch.setattr(module, name, plain_twin(value))
    config_class = configuration_gpt1.GPT1Config
    monkeypatch.setitem(transformers.CONFIG_MAPPING._extra_content, "gpt1", config_class)
    for auto_class, name in AUTO_CLASSES.items():
        if auto_class != "AutoConfig":
            getattr(transformers, auto_class).register(config_class, PLAIN[name], exist_ok=True)
    return "plain"


def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.funcargs.get("code") == "plain":
        pyfuncitem.funcargs.update({name: plain_twin(value) for name, value in pyfuncitem.funcargs.items()})
