"""Flags and output that several subcommands share."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from transformers import HfArgumentParser

from ..model.released import RELEASED_MODEL


class Parser(HfArgumentParser):
    """A subcommand's own flags, then those of its `TrainingArguments`, if it has any."""

    def __init__(self, command: str, description: str | None, arguments: type | None = None) -> None:
        super().__init__(
            prog=f"gpt1 {command}",
            usage="%(prog)s [flags]",
            description=description,
            formatter_class=argparse.HelpFormatter,
            allow_abbrev=False,
        )
        self.arguments = arguments

    def add_model(self, default: str | None = RELEASED_MODEL, help: str = "default: the released weights") -> None:
        self.add_argument("--model", type=checkpoint, default=default, help=f"a folder or a Hub id; {help}")

    def parse_with_arguments(self, argv: list[str]) -> tuple[argparse.Namespace, Any]:
        full = HfArgumentParser(
            self.arguments,  # type: ignore[arg-type]
            parents=[self],
            add_help=False,
            prog=self.prog,
            usage=self.usage,
            description=self.description,
            formatter_class=self.formatter_class,
            allow_abbrev=False,
        )
        if full.parse_args(argv).output_dir is None:
            self.error("--output_dir is required")
        arguments, flags = full.parse_args_into_dataclasses(argv, look_for_args_file=False)
        return flags, arguments

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def checkpoint(name: str) -> str:
    """Catch a mistyped folder here: transformers would take it for a Hub id."""
    path = Path(name).expanduser()
    if path.is_dir() and not (path / "config.json").exists():
        raise argparse.ArgumentTypeError(f"{name} has no config.json, so it is not a checkpoint")
    if not path.is_dir() and (path.exists() or name.startswith((".", "~", os.sep)) or name.count("/") > 1):
        raise argparse.ArgumentTypeError(f"there is no folder {name}")
    return str(path) if path.is_dir() else name


def print_results(results: Mapping[str, Any]) -> None:
    if os.environ.get("RANK", "0") != "0":
        return
    for name, value in sorted(results.items()):
        if not name.endswith(("_per_second", "_flos", "_preparation_time")):
            print(f"{name:<36}{value:.4f}" if isinstance(value, float) else f"{name:<36}{value}")
