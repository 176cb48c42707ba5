"""Reads a subcommand's flags from its command line and its --settings file, with `HfArgumentParser`."""

import argparse
import dataclasses
import difflib
import json
import sys
from pathlib import Path
from typing import Any, Literal, NoReturn

import yaml
from transformers import HfArgumentParser

from .commands import Subcommand
from .flags import Flag, flags_of, interface_of, summary_of
from .help import SETTINGS_HELP, short_help


def parse(subcommand: Subcommand, argv: list[str]) -> dict[str, Any]:
    """Return the keywords that the user gave, with the words that have no flag under `words`.

    For --help or a mistake, this prints and exits.
    """
    parser = _Parser(subcommand)
    _exit_on_help(parser, subcommand, argv)
    keywords = parser.parse_given(argv)
    if "settings" in keywords:
        settings = _read_settings(subcommand, keywords.pop("settings"))
        if "words" in keywords:
            settings.pop(subcommand.words_replace, None)
        keywords = settings | keywords  # What was typed overrides the file.

    given = set(keywords)
    if "words" in given:
        if subcommand.words_replace in given:
            parser.error(f"pass either {subcommand.words} or --{subcommand.words_replace}, not both")
        given.add(subcommand.words_replace)
    for flag in parser.flags:
        if flag.is_required and flag.name not in given:
            parser.error(f"--{flag.name} is required")
    return keywords


class _Parser(HfArgumentParser):
    """Parses one subcommand's flags. They have no defaults here, so that the function's own hold."""

    def __init__(self, subcommand: Subcommand, source: str = "") -> None:
        self.source = source
        self.flags = flags_of(subcommand.function)
        # HfArgumentParser's booleans take an optional value, and would take the user's text for one.
        self.switches = [flag for flag in self.flags if flag.is_boolean and subcommand.words]

        fields = [_as_field(flag) for flag in self.flags if flag not in self.switches]
        dataclass_types = [dataclasses.make_dataclass("Flags", fields)]
        training = interface_of(subcommand.function).training
        if training:
            dataclass_types.insert(0, training)
        super().__init__(
            dataclass_types,
            prog=f"gpt1 {subcommand.name}",
            usage=subcommand.usage,
            description=summary_of(subcommand.function),
            formatter_class=argparse.HelpFormatter,
            conflict_handler="resolve",  # A function's keyword replaces the training argument of that name.
            add_help=False,
            allow_abbrev=False,
        )
        for flag in self.switches:
            help = _escape(flag.help)
            self.add_argument(f"--{flag.name}", action=argparse.BooleanOptionalAction, help=help)
        self.add_argument("--settings", type=Path, metavar="FILE", help=SETTINGS_HELP)
        if subcommand.words:
            self.add_argument("words", nargs="*", metavar=subcommand.words)

        self.names = [flag.name for flag in self.flags]
        if training:
            self.names += [field.name for field in dataclasses.fields(training) if field.init]
        self.set_defaults(**dict.fromkeys(self.names, None))

    def parse_given(self, argv: list[str]) -> dict[str, Any]:
        """Return the values of the flags that are in `argv`."""
        namespace, unknown = self.parse_known_intermixed_args(argv)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}{self._suggestion(unknown[0])}")
        return {name: value for name, value in vars(namespace).items() if value not in (None, [])}

    def error(self, message: str) -> NoReturn:
        """Exit with one line, where argparse would print the usage first."""
        print(f"{self.prog}: error: {self.source}{message} (see {self.prog} --help)", file=sys.stderr)
        raise SystemExit(2)

    def _suggestion(self, argument: str) -> str:
        name = argument.lstrip("-").partition("=")[0]
        close = difflib.get_close_matches(name, self.names, n=1, cutoff=0.75)
        return f". Did you mean --{close[0]}?" if close else ""


def _as_field(flag: Flag) -> tuple[str, Any, Any]:
    """Describe a flag as a dataclass field. What is neither a number nor a boolean is typed as text."""
    value_type = flag.value_type
    metadata: dict[str, Any] = {
        "help": _escape(flag.help),
        "aliases": [f"--{alias}" for alias in flag.aliases],
    }
    annotation: Any = value_type.kind if value_type.kind in (int, float, bool) else str
    if value_type.is_list:
        annotation = list[annotation]
        metadata["choices"] = value_type.choices or None
    elif value_type.choices:
        annotation = Literal[value_type.choices]
    return flag.name, annotation, dataclasses.field(default=None, metadata=metadata)


def _escape(help: str) -> str:
    """Keep argparse from reading a percent sign as a placeholder."""
    return help.replace("%", "%%")


def _exit_on_help(parser: _Parser, subcommand: Subcommand, argv: list[str]) -> None:
    if "--" in argv:  # What follows it is the user's text.
        argv = argv[: argv.index("--")]
    if "--help" in argv or "-h" in argv:
        print(short_help(subcommand))
        parser.exit()
    if "--help_all" in argv:
        parser.print_help()
        parser.exit()


def _read_settings(subcommand: Subcommand, path: Path) -> dict[str, Any]:
    """Parse a YAML file as if its lines were typed as flags, so `no` stays a word and `1e-4` is a number."""
    parser = _Parser(subcommand, source=f"in {path}: ")
    try:
        content = path.expanduser().read_bytes()
        values = yaml.safe_load(content) or {}
        texts = yaml.load(content, yaml.BaseLoader)  # This loader leaves every value as it was written.
    except (OSError, yaml.YAMLError, RecursionError) as error:
        parser.error(str(error))
    if not isinstance(values, dict):
        parser.error("each line must have the form `flag: value`")

    switches = [flag.name for flag in parser.switches]
    argv = []
    for key, value in values.items():
        name = str(key).lstrip("-")
        if value is None:
            continue
        if name in switches and isinstance(value, bool):
            argv.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, dict):
            argv.append(f"--{name}={json.dumps(value, default=str)}")
        elif isinstance(value, list):
            argv += [f"--{name}", *map(str, texts.get(key, value))]
        else:
            argv.append(f"--{name}={texts.get(key, value)}")

    keywords = parser.parse_given(argv)
    if "settings" in keywords:
        parser.error("one settings file cannot name another")
    if "words" in keywords:
        parser.error(f"{keywords['words'][0]!r} is in a list for a flag that takes one value")
    return keywords
