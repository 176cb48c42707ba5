"""Runs a subcommand, and turns bad input into a message."""

import ctypes
import io
import os
import platform
import sys
from collections.abc import Sequence

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

import modeling_gpt1
from gpt1_command import COMMANDS, choose

from ..support.quiet import reporting
from .commands import SUBCOMMANDS
from .flags import parse

__all__ = ["COMMANDS", "main"]

_USER_ERRORS = (
    *(ValueError, OSError, ImportError, FloatingPointError, MemoryError),
    *(torch.OutOfMemoryError, SafetensorError, StrictDataclassError),
)


def _keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. It would hand them back, and fault their pages in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # the options' numbers in malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def _run(name: str, argv: list[str]) -> None:
    function, subcommand = getattr(modeling_gpt1, name.replace("-", "_")), SUBCOMMANDS[name]
    keywords = parse(name, function.interface, subcommand, argv)
    if function.interface.training or name == "demo":
        _keep_freed_memory()
    subcommand.run(function, keywords)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    name = choose(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label or a text may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with reporting():
            _run(name, argv[1:])
    except _USER_ERRORS as error:
        if os.environ.get("GPT1_TRACEBACK"):
            raise
        print(f"gpt1 {name}: error: {str(error) or type(error).__name__}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\ngpt1 {name}: interrupted.", file=sys.stderr)
        return 130
    return 0
