"""What the functions under the subcommands share: a signature and a docstring from which the flags are made."""

import dataclasses
import functools
import inspect
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

from torch import nn

from .quiet import is_logging_set_up, no_library_bars, reporting

Keywords = ParamSpec("Keywords")
Result = TypeVar("Result")
PathLike = str | os.PathLike[str]
Positive = Annotated[int, "above 0"]


@dataclasses.dataclass(frozen=True)
class Setting:
    """A function's keyword, which is also a flag. `help` has the flag's one line, then what only Python needs."""

    name: str
    kind: type
    default: Any
    help: str
    group: str = ""
    aliases: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    is_list: bool = False
    is_positive: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    def checked(self, value: Any) -> Any:
        """Refuse in Python what the command would. One value stands for a list of it."""
        if value is None and self.default is None:
            return None
        if not self.is_list:
            return self._checked_one(value)
        is_loaded_model = isinstance(value, tuple) and any(isinstance(one, nn.Module) for one in value[:1])
        values = list(value) if isinstance(value, list | tuple | range) and not is_loaded_model else [value]
        if not values:
            raise ValueError(f"--{self.name} needs at least one value.")
        return [self._checked_one(one) for one in values]

    def _checked_one(self, value: Any) -> Any:
        if self.choices and value not in self.choices:
            raise ValueError(f"--{self.name} is one of {', '.join(self.choices)}, not {value!r}.")
        if "_column" in self.name and isinstance(value, int):  # a DataFrame's columns may be numbers
            return str(value)
        wanted = {int: numbers.Integral, float: numbers.Real, bool: bool}.get(self.kind)
        if value is None or (wanted and not isinstance(value, wanted)):
            raise TypeError(f"{self.name} takes {self.kind.__name__}, not {value!r}.")
        if self.is_positive and value < 1:
            raise ValueError(f"--{self.name} takes a whole number above 0, not {value}.")
        return self.kind(value) if wanted else value


@dataclasses.dataclass(frozen=True)
class Interface:
    """`training` is the class of arguments that the function's further keywords go to."""

    description: str
    settings: dict[str, Setting]
    training: type | None


def _read_hint(hint: Any) -> dict[str, Any]:
    """How a value is typed on a command line. A union goes by its first member."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _read_hint(members[0])
    if origin in (Sequence, list):
        return _read_hint(members[0]) | {"is_list": True}
    if origin is Literal:
        return {"kind": str, "choices": members}
    return {"kind": int, "is_positive": True} if hint == Positive else {"kind": hint}


def _describe(
    function: Callable[..., Any], groups: Sequence[type], aliases: Mapping[str, str], training: type | None
) -> Interface:
    description, _, rest = inspect.cleandoc(function.__doc__ or "").partition("\n\nArgs:\n")
    helps = {
        field.name: (field.metadata["help"], group.__name__) for group in groups for field in dataclasses.fields(group)
    }
    for name, text in re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", rest, re.MULTILINE):
        helps[name] = (text.replace("\n" + " " * 8, "\n"), "")
    settings = {
        name: Setting(
            name,
            default=parameter.default,
            help=helps[name][0],
            group=helps[name][1],
            aliases=tuple(alias for alias, target in aliases.items() if target == name),
            **_read_hint(parameter.annotation),
        )
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    defaults = {field.name: field.default for group in groups for field in dataclasses.fields(group)}
    for hint in function.__annotations__.values():
        if typing.get_origin(hint) is typing.Unpack:
            for name, kind in typing.get_args(hint)[0].__annotations__.items():
                if name in defaults:
                    text, group = helps[name]
                    settings[name] = Setting(name, default=defaults[name], help=text, group=group, **_read_hint(kind))
    return Interface(description, settings, training)


def subcommand(
    *groups: type, training: type | None = None, **aliases: str
) -> Callable[[Callable[Keywords, Result]], Callable[Keywords, Result]]:
    """Give a function its `interface`, and check each call against that.

    Args:
        groups: Dataclasses of options, whose fields explain the keywords that the docstring leaves out.
        aliases: Other names of keywords.
    """

    def decorate(function: Callable[Keywords, Result]) -> Callable[Keywords, Result]:
        interface, signature = _describe(function, groups, aliases, training), inspect.signature(function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Result:
            renamed = {alias: kwargs.pop(alias) for alias in aliases if alias in kwargs}
            bound = signature.bind(*args, **kwargs, **{aliases[alias]: value for alias, value in renamed.items()})
            for given in (bound.arguments, bound.arguments.get("options", {})):
                for name in given.keys() & interface.settings.keys():
                    given[name] = interface.settings[name].checked(given[name])
            if training is None and (unknown := bound.kwargs.keys() - interface.settings.keys()):
                raise TypeError(f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}")
            with no_library_bars(), nullcontext() if is_logging_set_up() else reporting():
                return function(*bound.args, **bound.kwargs)

        shared = "".join(f"    {each.name}: {each.help}\n" for each in interface.settings.values() if each.group)
        call.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n{shared}"
        call.interface = interface  # type: ignore[attr-defined]
        return call

    return decorate


def pick(options: Callable[..., Result], keywords: Mapping[str, Any]) -> Result:
    """Build a dataclass of options from the keywords that are its fields."""
    return options(**{name: keywords[name] for name in inspect.signature(options).parameters if name in keywords})


def without(keywords: Mapping[str, Any], *options: type) -> dict[str, Any]:
    """Return the keywords that are fields of none of these dataclasses."""
    taken = {field.name for group in options for field in dataclasses.fields(group)}
    return {name: value for name, value in keywords.items() if name not in taken}


def refuse(reason: str, **flags: Any) -> None:
    """Raise if any of these flags was given, since it could have no effect."""
    for name, value in flags.items():
        if value is not None and value is not False:
            raise ValueError(f"--{name} {reason}.")
