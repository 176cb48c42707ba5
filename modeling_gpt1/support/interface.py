"""Checks the keywords of the public functions, so that Python refuses what the command would."""

import dataclasses
import functools
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

from torch import nn

from .quiet import default_logging, no_library_bars

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
PathLike = str | os.PathLike[str]
Positive = Annotated[int, "above 0"]

# NumPy's numbers count as numbers too.
_ACCEPTED_TYPES: dict[Any, type] = {int: numbers.Integral, float: numbers.Real, bool: bool}


@dataclasses.dataclass(frozen=True)
class ValueType:
    """The values that an annotation allows. For a list, `kind` is the type of each item."""

    kind: Any
    choices: tuple[str, ...] = ()
    is_positive: bool = False
    is_list: bool = False
    is_optional: bool = False

    @classmethod
    def of(cls, annotation: Any) -> "ValueType":
        """Read an annotation. A union goes by its first member."""
        origin = typing.get_origin(annotation)
        members = typing.get_args(annotation)
        if origin in (typing.Union, types.UnionType):
            return dataclasses.replace(cls.of(members[0]), is_optional=types.NoneType in members)
        if origin in (Sequence, list):
            return dataclasses.replace(cls.of(members[0]), is_list=True)
        if origin is Literal:
            return cls(str, choices=members)
        if annotation == Positive:
            return cls(int, is_positive=True)
        return cls(origin or annotation)

    def check(self, name: str, value: Any) -> Any:
        """Return a keyword's value in its plain form, or raise. One value stands for a list of it."""
        if value is None and self.is_optional:
            return None
        if not self.is_list:
            return self._check_item(name, value)
        items = _as_list(value)
        if not items:
            raise ValueError(f"--{name} needs at least one value.")
        return [self._check_item(name, item) for item in items]

    def _check_item(self, name: str, value: Any) -> Any:
        if self.choices and value not in self.choices:
            raise ValueError(f"--{name} is one of {', '.join(self.choices)}, not {value!r}.")
        if "_column" in name and isinstance(value, int):  # A DataFrame's columns may be named by numbers.
            return str(value)
        if value is None or not isinstance(value, _ACCEPTED_TYPES.get(self.kind, object)):
            raise TypeError(f"{name} takes {self.kind.__name__}, not {value!r}.")
        if self.kind not in _ACCEPTED_TYPES:
            return value
        number = self.kind(value)
        if self.is_positive and number < 1:
            raise ValueError(f"--{name} takes a whole number above 0, not {value}.")
        return number


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, tuple) and value and isinstance(value[0], nn.Module):
        return [value]  # A (model, tokenizer) pair is one value.
    if isinstance(value, list | tuple | range):
        return list(value)
    return [value]


@dataclasses.dataclass(frozen=True)
class Interface:
    """What a public function takes.

    Args:
        value_types: The function's own keywords, both named parameters and keys of its `Unpack[TypedDict]`.
        option_classes: The dataclasses that hold the defaults and the help of shared keywords.
        training: The `TrainingArguments` class that gets all further keywords, if the function trains.
        aliases: Maps another name of a keyword to its real name.
    """

    value_types: Mapping[str, ValueType]
    option_classes: Sequence[type]
    training: type | None
    aliases: Mapping[str, str]


def subcommand(
    *option_classes: type, training: type | None = None, **aliases: str
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Mark a public function: check the keywords of each call, and report its progress on stderr.

    The arguments are those of `Interface`, which the function gets as its attribute `interface`.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        interface = Interface(_value_types(function, training), option_classes, training, aliases)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Result:
            keywords = _checked_keywords(function, interface, args, kwargs)
            with no_library_bars(), default_logging():
                return typing.cast(Callable[..., Result], function)(**keywords)

        call.__doc__ = _docstring_with_options(function, interface)
        call.interface = interface  # type: ignore[attr-defined]
        return call

    return decorate


def _value_types(function: Callable[..., Any], training: type | None) -> dict[str, ValueType]:
    annotations = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            annotations[name] = parameter.annotation
        elif parameter.annotation is not Any:
            (typed_dict,) = typing.get_args(parameter.annotation)
            unpacked = typed_dict.__annotations__
            # The training arguments check their own values.
            annotations.update(without(unpacked, training) if training else unpacked)
    return {name: ValueType.of(annotation) for name, annotation in annotations.items()}


def _checked_keywords(
    function: Callable[..., Any], interface: Interface, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return all the arguments of a call by their real names, each one checked."""
    positional = inspect.signature(function).bind_partial(*args).arguments
    keywords = {}
    for given_name, value in [*positional.items(), *kwargs.items()]:
        name = interface.aliases.get(given_name, given_name)
        if name in keywords:
            raise TypeError(f"{function.__name__}() got multiple values for argument {name!r}")
        if name in interface.value_types:
            keywords[name] = interface.value_types[name].check(name, value)
        elif interface.training:
            keywords[name] = value
        else:
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}")
    return keywords


def _docstring_with_options(function: Callable[..., Any], interface: Interface) -> str:
    """Add the shared keywords to a docstring, so that `help(function)` explains them too."""
    docstring = inspect.getdoc(function) or ""
    lines = {}
    for option_class in interface.option_classes:
        for field in dataclasses.fields(option_class):
            if field.name in interface.value_types and f"    {field.name}:" not in docstring:
                lines[field.name] = f"    {field.name}: {field.metadata['help']}"
    if not lines:
        return docstring
    return "\n".join([docstring, "", "Shared keywords:", *lines.values()])


def pick(option_class: Callable[..., Result], keywords: Mapping[str, Any]) -> Result:
    """Build a dataclass of options from the keywords that are its fields."""
    names = inspect.signature(option_class).parameters
    return option_class(**{name: value for name, value in keywords.items() if name in names})


def without(keywords: Mapping[str, Any], *option_classes: type) -> dict[str, Any]:
    """Return the keywords that are fields of none of these dataclasses."""
    taken = {field.name for option_class in option_classes for field in dataclasses.fields(option_class)}
    return {name: value for name, value in keywords.items() if name not in taken}


def refuse(reason: str, **keywords: Any) -> None:
    """Raise if any of these keywords was given, since it could have no effect."""
    for name, value in keywords.items():
        if value is not None and value is not False:
            raise ValueError(f"--{name} {reason}.")
