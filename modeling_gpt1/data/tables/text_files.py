"""Opens a text file, compressed or not, and names it when its bytes are wrong."""

import bz2
import codecs
import functools
import gzip
import logging
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from bs4 import UnicodeDammit

logger = logging.getLogger(__name__)

_SAMPLE_BYTES = 2**16
_BEYOND_ASCII = bytes(range(128, 256))
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def format_suffix(path: Path) -> str:
    """`.csv` for `a.CSV`, and for `a.csv.gz`."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def check_encoding(name: str) -> str:
    """The codec to open a file with: for UTF-8, the one that skips a BOM."""
    try:
        "".encode(name)  # which refuses base64 and the other codecs that are not for text
    except (LookupError, ValueError) as error:
        raise ValueError(f"--encoding {name!r} is no text encoding. Common ones are utf-8, cp1252, utf-16.") from error
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _open(path: Path, mode: str, **options: Any) -> Any:
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    return opener(path, mode, **options)


def _sample(path: Path) -> bytes:
    """Return the first piece of a file that is not plain ASCII: only that can show its encoding."""
    with _open(path, "rb") as file:
        while piece := file.read(_SAMPLE_BYTES):
            if not piece.isascii():
                may_end_inside_a_character = len(piece) == _SAMPLE_BYTES
                return piece.rstrip(_BEYOND_ASCII) if may_end_inside_a_character else piece
    return b""


@functools.lru_cache
def _find_encoding(path: Path, size: int, modified: int) -> str:
    """Go by a byte-order mark, or else take UTF-8 before the Windows code page. Size and time key the cache."""
    sample = _sample(path) or b"plain ASCII"
    found = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"
    if not found.startswith("utf"):
        logger.warning(f"{path} is not UTF-8, so it is read as {found}. If that is wrong, pass --encoding.")
    return found.removesuffix("le").removesuffix("be")  # with no byte order in its name, a codec skips the mark


@contextmanager
def open_text(path: Path, encoding: str | None, newline: str | None = None) -> Iterator[TextIO]:
    status = path.stat()
    try:
        encoding = encoding or _find_encoding(path, status.st_size, status.st_mtime_ns)
        with _open(path, "rt", encoding=check_encoding(encoding), newline=newline) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). Name its encoding with --encoding.") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} cannot be read as a {path.suffix or 'text'} file: {error}") from error
