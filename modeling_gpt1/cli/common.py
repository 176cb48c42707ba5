"""Flags and output that several subcommands share."""

import argparse
import ctypes
import dataclasses
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from transformers import HfArgumentParser, TrainingArguments

from ..model.checkpoints_gpt1 import RELEASED_MODEL


class _Terse(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


class _TerseWithDataclasses(HfArgumentParser):
    error = _Terse.error


class Parser(_Terse):
    """A subcommand's own flags, to which `parse` adds those of dataclasses."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"gpt1 {command}", description=description, add_help=False)

    def add_model(self) -> None:
        self.add_argument(
            "--model",
            type=checkpoint,
            default=RELEASED_MODEL,
            help="a folder or a Hub id; default: the released weights",
        )

    def add_data_dir(self) -> None:
        self.add_argument("--data_dir", help="a task's official download, or its parent; default: the Hub's copy")

    def add_sample_limits(self) -> None:
        self.add_argument("--max_train_samples", type=positive, help="for a trial: train on this many random rows")
        self.add_argument("--max_eval_samples", type=positive, help="for a trial: score this many in each other split")

    def parse(self, argv: list[str], *groups: type) -> tuple[Any, ...]:
        """The own flags, then an instance of each group. `TrainingArguments` need --output_dir."""
        full = _TerseWithDataclasses(
            groups,
            prog=self.prog,
            usage="%(prog)s [flags]",
            description=self.description,
            parents=[self],
            formatter_class=argparse.HelpFormatter,
            allow_abbrev=False,
        )
        flags = full.parse_args(argv)
        if any(issubclass(group, TrainingArguments) for group in groups) and flags.output_dir is None:
            self.error("--output_dir is required")
        if isinstance(getattr(flags, "model", None), str):
            try:
                flags.model = checkpoint(flags.model)
            except argparse.ArgumentTypeError as error:
                self.error(f"argument --model: {error}")
        names = [[field.name for field in dataclasses.fields(group) if field.init] for group in groups]
        return flags, *(
            group(**{name: getattr(flags, name) for name in own}) for group, own in zip(groups, names, strict=True)
        )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def local_path(text: str) -> Path:
    return Path(text).expanduser()


def checkpoint(name: str) -> str:
    """Catch a mistyped folder here: transformers would take it for a Hub id."""
    path = local_path(name)
    if path.is_dir() and not any(path.glob("*config.json")) and not any(path.glob("checkpoint-*")):
        raise argparse.ArgumentTypeError(f"{name} has no config.json, so it is not a checkpoint")
    if not path.is_dir() and (path.exists() or name.startswith((".", "~", os.sep)) or name.count("/") > 1):
        raise argparse.ArgumentTypeError(f"there is no folder {name}")
    return str(path) if path.is_dir() else name


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def print_results(results: Mapping[str, Any]) -> None:
    for name, value in sorted(results.items()):
        if is_first_process() and not name.endswith(("_per_second", "_flos", "_preparation_time")):
            print(f"{name:<36}{value:.4f}" if isinstance(value, float) else f"{name:<36}{value}")


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. It would hand them back, and fault their pages in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # the options' numbers in malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)
