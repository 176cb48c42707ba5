"""The entry point: chooses a subcommand, runs it, and turns bad input into a message."""

import argparse
import atexit
import ctypes
import gc
import importlib.metadata
import io
import os
import platform
import sys
from collections.abc import Sequence

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from ..support.quiet import reporting
from .commands import SUBCOMMANDS, Subcommand
from .flags import interface_of
from .parsing import parse

# These come from a user's input or machine. Any other error is a bug, and keeps its traceback.
_USER_ERRORS = (
    ValueError,
    OSError,
    ImportError,
    FloatingPointError,
    MemoryError,
    torch.OutOfMemoryError,
    SafetensorError,
    StrictDataclassError,
)
# These are the options' numbers in glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def main(argv: Sequence[str] | None = None) -> int:
    """Run `gpt1` with these arguments, or with those of the process, and return its exit status."""
    atexit.register(gc.freeze)  # Python would spend seconds on collecting the libraries' objects before it exits.
    argv = list(sys.argv[1:] if argv is None else argv)
    subcommand = _choose_subcommand(argv[:1])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A text may not fit the console's encoding.
    try:
        with reporting():
            keywords = parse(subcommand, argv[1:])
            if subcommand.name == "demo" or interface_of(subcommand.function).training:
                _keep_freed_memory()
            subcommand.run(**keywords)
    except _USER_ERRORS as error:
        if os.environ.get("GPT1_TRACEBACK"):
            raise
        message = str(error) or type(error).__name__
        print(f"gpt1 {subcommand.name}: error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\ngpt1 {subcommand.name}: interrupted.", file=sys.stderr)
        return 130
    return 0


def _choose_subcommand(argv: list[str]) -> Subcommand:
    """Parse the first argument. For --help, --version or a mistake, this prints and exits."""
    listing = "\n".join(f"  {name:<17}{subcommand.summary}" for name, subcommand in SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="gpt1",
        usage="gpt1 COMMAND [flags]",
        description=f"GPT-1 (Radford et al. 2018).\n\ncommands:\n{listing}",
        epilog="`gpt1 COMMAND --help` has a command's flags. Set GPT1_TRACEBACK=1 to see errors in full.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=SUBCOMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"gpt1 {_version()}")
    return SUBCOMMANDS[parser.parse_args(argv).command]


def _version() -> str:
    try:
        return importlib.metadata.version("modeling_gpt1")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. It would return their pages, and fault them in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MMAP_MAX, 0)
