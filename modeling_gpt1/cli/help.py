"""Writes a subcommand's --help, which fits one screen: examples, then a line for each flag."""

import textwrap
from typing import Any

from .commands import Subcommand
from .flags import Flag, flags_of, interface_of, summary_of

SETTINGS_HELP = "take flags from a YAML file; those typed here override it"
SECTION_OF_OPTION_CLASS = {
    "ColumnOptions": "columns and labels",
    "TableOptions": "reading a table",
    "CorpusSource": "reading a corpus",
}
# Of transformers' hundred training arguments, these are shown. Each has its placeholder and its help,
# in which `{}` stands for the default.
COMMON_TRAINING_FLAGS = {
    "learning_rate": ("X", "at its peak; default: by the recipe; the paper's is {}"),
    "num_train_epochs": ("X", "default: by the recipe; the paper's is {}"),
    "max_steps": ("N", "train for this many updates, in place of the epochs"),
    "total_batch_size": ("N", "examples in an update; default: by the recipe; the paper's is {}"),
    "per_device_train_batch_size": ("N", "examples in a forward pass; default: what fits in memory"),
    "warmup_steps": ("X", "updates or, below 1, a share of them; default: by the recipe; the paper's is {}"),
    "weight_decay": ("X", "not applied to biases and layer norms; default: {}"),
    "save_steps": ("N", "validate and save every so many updates; default: {}"),
    "metric_for_best_model": ("NAME", "chooses the model to keep, such as macro_f1; default: the task's"),
    "bf16": ("", "compute in bfloat16; default: on a GPU that has it"),
    "seed": ("N", "for new weights, shuffling and dropout; default: {}"),
}
_FLAG_WIDTH = 30


def short_help(subcommand: Subcommand) -> str:
    """Return the text of `gpt1 COMMAND --help`."""
    examples = [f"  gpt1 {subcommand.name} {flags}".rstrip() for flags in subcommand.examples]
    sections = {"example": examples, "flags": []}
    for flag in flags_of(subcommand.function):
        title = SECTION_OF_OPTION_CLASS.get(flag.option_class or "", "flags")
        line = _line(flag.name, _placeholder(flag), _flag_help(flag, subcommand))
        sections.setdefault(title, []).append(line)
    sections["flags"].append(_line("settings", "FILE", SETTINGS_HELP))

    training = interface_of(subcommand.function).training
    if training:
        sections["training"] = _training_lines(training)

    paragraphs = [f"usage: {subcommand.usage}", textwrap.fill(summary_of(subcommand.function), width=100)]
    for title, lines in sections.items():
        paragraphs.append("\n".join([f"{title}:", *lines]))
    return "\n\n".join(paragraphs)


def _line(name: str, placeholder: str, help: str) -> str:
    usage = f"{name} {placeholder}"
    return f"  --{usage:<{_FLAG_WIDTH}} {help}"


def _flag_help(flag: Flag, subcommand: Subcommand) -> str:
    if flag.name == subcommand.words_replace:
        return flag.help
    if flag.is_required:
        return f"required: {flag.help}"
    if not flag.default or "default" in flag.help:
        return flag.help
    return f"{flag.help}; default: {flag.default}"


def _placeholder(flag: Flag) -> str:
    """Return what stands for a flag's value, such as `FILE` or `N ...`."""
    choices = "|".join(flag.value_type.choices)
    if flag.is_boolean:
        word = ""
    elif flag.value_type.kind is int:
        word = "N"
    elif flag.value_type.kind is float:
        word = "X"
    elif choices and len(f"{flag.name} {choices} ...") < _FLAG_WIDTH:
        word = choices
    elif flag.name.endswith("_file"):
        word = "FILE"
    elif flag.name.endswith("_dir"):
        word = "DIR"
    else:
        word = "NAME"
    return f"{word} ..." if flag.value_type.is_list else word


def _training_lines(arguments_class: type) -> list[str]:
    # Some defaults are worked out when the arguments are built.
    arguments = arguments_class("unused", use_cpu=True)
    lines = []
    for name, (placeholder, help) in COMMON_TRAINING_FLAGS.items():
        if getattr(arguments, name) is not None:
            lines.append(_line(name, placeholder, help.format(_training_default(arguments, name))))
    lines.append(_line("help_all", "", "list all of transformers' TrainingArguments too"))
    return lines


def _training_default(arguments: Any, name: str) -> str:
    if name == "save_steps" and arguments.save_strategy == "epoch":
        return "each epoch"
    value = getattr(arguments, name)
    return f"{value:g}" if isinstance(value, float) else str(value)
