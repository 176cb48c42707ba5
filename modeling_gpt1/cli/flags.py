"""Lists the flags of a public function, from its signature, its docstring and its option classes."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import docstring_parser

from ..support.interface import Interface, ValueType


@dataclasses.dataclass(frozen=True)
class Flag:
    """A keyword of a public function.

    Args:
        description: Its first line is the flag's help. Further lines are for callers in Python.
        option_class: The name of the dataclass that declares a shared keyword.
    """

    name: str
    value_type: ValueType
    default: Any
    description: str
    aliases: list[str]
    option_class: str | None

    @property
    def help(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def is_boolean(self) -> bool:
        return self.value_type.kind is bool


def interface_of(function: Any) -> Interface:
    """Return what the decorator `subcommand` has recorded about a function."""
    return function.interface


def docstring_of(function: Callable[..., Any]) -> docstring_parser.Docstring:
    """Parse a function's docstring as it stands in the source."""
    text = inspect.unwrap(function).__doc__
    return docstring_parser.parse(text or "", docstring_parser.DocstringStyle.GOOGLE)


def summary_of(function: Callable[..., Any]) -> str:
    """Return the first paragraph of a function's docstring."""
    description = docstring_of(function).description or ""
    return description.partition("\n\n")[0]


def keywords_of(function: Callable[..., Any]) -> list[Flag]:
    """Describe a function's own keywords. Its signature and docstring go before its option classes."""
    interface = interface_of(function)
    defaults = {}
    descriptions = {}
    option_classes = {}
    for option_class in interface.option_classes:
        for field in dataclasses.fields(option_class):
            defaults[field.name] = field.default
            descriptions[field.name] = field.metadata.get("help", "")
            option_classes[field.name] = option_class.__name__
    for name, parameter in inspect.signature(function).parameters.items():
        defaults[name] = parameter.default
    for argument in docstring_of(function).params:
        descriptions[argument.arg_name] = argument.description
        option_classes.pop(argument.arg_name, None)

    return [
        Flag(
            name=name,
            value_type=value_type,
            default=defaults.get(name),
            description=descriptions.get(name, ""),
            aliases=[alias for alias, target in interface.aliases.items() if target == name],
            option_class=option_classes.get(name),
        )
        for name, value_type in interface.value_types.items()
    ]


def flags_of(function: Callable[..., Any]) -> list[Flag]:
    """Describe the keywords that can be typed on a command line, which is all but callbacks."""
    return [flag for flag in keywords_of(function) if flag.value_type.kind is not Callable]
