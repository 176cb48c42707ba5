"""A subcommand's help on one screen: an example, then a line for each flag."""

import textwrap
from collections.abc import Callable
from enum import Enum
from typing import Any, get_origin

from ..support.interface import Interface, Setting
from .commands import Subcommand

_TITLES = {"ColumnOptions": "columns and labels", "TableOptions": "reading a table", "CorpusSource": "reading a corpus"}
_WIDTH = 32

# The defaults are read from the arguments.
COMMON_TRAINING = {
    "learning_rate": "at its peak",
    "num_train_epochs": "passes over the data",
    "max_steps": "this many updates, in place of the epochs",
    "total_batch_size": "examples in an update, over all processes",
    "per_device_train_batch_size": "examples in a pass; default: what fits in memory",
    "warmup_steps": "updates or, below 1, a share of them",
    "weight_decay": "on neither biases nor gains",
    "save_steps": "validate and save every so many updates",
    "metric_for_best_model": "chooses the model to keep, such as macro_f1; default: the task's",
    "bf16": "compute in bfloat16; default: on a GPU that has it",
    "seed": "of the new weights, the order and dropout",
}
_BY_RECIPE = ("learning_rate", "num_train_epochs", "total_batch_size", "warmup_steps")


def is_flag(setting: Setting) -> bool:
    """A callback is for Python alone."""
    return get_origin(setting.kind) is not get_origin(Callable[..., Any])


def help_line(setting: Setting) -> str:
    text = setting.help.partition("\n")[0]
    has_default = not setting.is_required and setting.default not in (None, False, "") and "default" not in text
    return (
        f"required: {text}" if setting.is_required else f"{text}; default: {setting.default}" if has_default else text
    )


def training_help(arguments: type) -> dict[str, str]:
    defaults, lines = arguments("unused", use_cpu=True), {}
    for name, text in COMMON_TRAINING.items():
        value = getattr(defaults, name)
        if name == "save_steps" and defaults.save_strategy == "epoch":
            value = "each epoch"
        if value is not None:
            value = value.value if isinstance(value, Enum) else f"{value:g}" if isinstance(value, float) else value
            value = f"by the recipe; the paper's is {value}" if name in _BY_RECIPE else value
            lines[name] = text if "default" in text or name == "max_steps" else f"{text}; default: {value}"
    return lines


def _placeholder(setting: Setting) -> str:
    if setting.kind is bool:
        return ""
    word = {int: "N", float: "X"}.get(setting.kind) or "|".join(setting.choices)
    if not word or len(setting.name) + len(word) > _WIDTH - 8:
        word = {"file": "FILE", "dir": "DIR"}.get(setting.name.rpartition("_")[2], "NAME")
    return word + " ..." * setting.is_list


def short_help(name: str, interface: Interface, subcommand: Subcommand) -> str:
    groups: dict[str, dict[str, str]] = {"flags": {}}
    for setting in filter(is_flag, interface.settings.values()):
        line = help_line(setting)
        line = line.removeprefix("required: ") if setting.name == subcommand.stands_for else line
        groups.setdefault(_TITLES.get(setting.group, "flags"), {})[f"{setting.name} {_placeholder(setting)}"] = line
    groups["flags"]["settings FILE"] = "take flags from a YAML file; those typed here override it"
    if interface.training:
        lines = training_help(interface.training)
        groups["training"] = {f"{flag}{' N' * (flag != 'bf16')}": text for flag, text in lines.items()}
        groups["training"] = {flag.replace("model N", "model NAME"): text for flag, text in groups["training"].items()}
        groups["training"]["help_all"] = "list all of transformers' TrainingArguments too"
    parts = [
        f"usage: gpt1 {name} {subcommand.usage}",
        textwrap.fill(interface.description.partition("\n\n")[0], 100),
        "example:\n"
        + textwrap.indent("\n".join(f"gpt1 {name} {flags}".rstrip() for flags in subcommand.examples), "  "),
    ]
    for title, flags in groups.items():
        parts.append("\n".join([f"{title}:", *(f"  --{flag:<{_WIDTH - 2}}{text}" for flag, text in flags.items())]))
    return "\n\n".join(parts)
