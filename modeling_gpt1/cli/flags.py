"""Makes a subcommand's flags of its function's keywords, and reads them from a command line and a YAML file."""

import argparse
import dataclasses
import difflib
import json
import sys
from pathlib import Path
from typing import Any, NoReturn

import yaml
from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from ..support.interface import Interface, Setting
from .commands import Subcommand
from .help import is_flag, short_help

_UNSET = object()


class _Parser(HfArgumentParser):
    """It gives only the flags that were typed, so that the function's defaults hold."""

    def __init__(self, name: str, interface: Interface, subcommand: Subcommand) -> None:
        self.own = {key: setting for key, setting in interface.settings.items() if is_flag(setting)}
        fields = dataclasses.fields(interface.training) if interface.training else ()
        self.names = [*self.own, *(field.name for field in fields if field.init)]
        super().__init__(
            [interface.training] if interface.training else [],
            prog=f"gpt1 {name}",
            usage=f"gpt1 {name} {subcommand.usage}",
            description=interface.description.partition("\n\n")[0],
            formatter_class=argparse.HelpFormatter,
            conflict_handler="resolve",
            add_help=False,
            allow_abbrev=False,
        )
        group = self.add_argument_group("the command's own flags")
        if subcommand.typed:
            group.add_argument("typed", nargs="*", metavar=subcommand.typed.split()[0])
        for setting in self.own.values():
            spellings = (f"--{x}" for one in (setting.name, *setting.aliases) for x in (one, one.replace("_", "-")))
            group.add_argument(*dict.fromkeys(spellings), **_options(setting, bool(subcommand.typed)))
        group.add_argument("--settings", type=Path, metavar="FILE", help="a YAML file of flags")

    def error(self, message: str) -> NoReturn:
        print(f"{self.prog}: error: {message} (see {self.prog.partition(' --')[0]} --help)", file=sys.stderr)
        raise SystemExit(2)

    def given(self, argv: list[str]) -> dict[str, Any]:
        flags, unknown = self.parse_known_intermixed_args(argv, argparse.Namespace(**dict.fromkeys(self.names, _UNSET)))
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}{self.nearest(unknown[0])}")
        return {name: value for name, value in vars(flags).items() if value not in (_UNSET, None, [])}

    def nearest(self, flag: str) -> str:
        close = difflib.get_close_matches(flag.lstrip("-").partition("=")[0], self.names, n=1, cutoff=0.75)
        return "".join(f". Did you mean --{name}?" for name in close)


def _options(setting: Setting, has_typed_words: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"dest": setting.name, "help": setting.help.partition("\n")[0].replace("%", "%%")}
    if setting.kind is bool and has_typed_words:  # or it would take the next word for its value
        return options | {"action": argparse.BooleanOptionalAction}
    if setting.kind is bool:
        return options | {"type": string_to_bool, "nargs": "?", "const": True}
    options |= {"type": setting.kind if setting.kind in (int, float) else str, "choices": setting.choices or None}
    return options | {"nargs": "+"} if setting.is_list else options


def _read_settings(parser: _Parser, path: Path, has_typed_words: bool) -> dict[str, Any]:
    """Each value is read as if it were typed after its flag: `no` stays a word, and `1e-4` is a number."""
    try:
        text = path.expanduser().read_bytes()
        values, as_typed = yaml.safe_load(text) or {}, yaml.load(text, yaml.BaseLoader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        parser.error(f"--settings {path}: {error}")
    if not isinstance(values, dict) or "settings" in values:
        parser.error(f"--settings {path} must have a line `flag: value` for each flag, and name no further file")
    flags, parser.prog = {}, f"{parser.prog} --settings {path}"
    for name, value in values.items():
        flag, words = f"--{str(name).lstrip('-')}", as_typed.get(name)
        setting = parser.own.get(flag[2:].replace("-", "_"))
        if value is None:
            continue
        if setting and setting.kind is bool and has_typed_words and isinstance(value, bool):
            flags[setting.name] = value
        elif isinstance(value, list):
            flags |= parser.given([flag, *map(str, words)])
        else:
            flags |= parser.given([f"{flag}={json.dumps(value, default=str) if isinstance(value, dict) else words}"])
    parser.prog = parser.prog.partition(" --settings")[0]
    return flags


def parse(name: str, interface: Interface, subcommand: Subcommand, argv: list[str]) -> dict[str, Any]:
    """The function's keywords. Words that stand alone are under `typed`."""
    parser, flags = _Parser(name, interface, subcommand), argv[: argv.index("--")] if "--" in argv else argv
    if {"--help_all", "--help-all", "--help", "-h"} & set(flags):
        is_short = {"--help", "-h"} & set(flags)
        print(short_help(name, interface, subcommand) if is_short else parser.format_help())
        parser.exit()
    keywords = parser.given(argv)
    if path := keywords.pop("settings", None):
        keywords = _read_settings(parser, path, bool(subcommand.typed)) | keywords
    for setting in parser.own.values():
        if (
            setting.is_required
            and setting.name not in keywords
            and not (subcommand.stands_for == setting.name and "typed" in keywords)
        ):
            parser.error(f"--{setting.name} is required")
    return keywords
