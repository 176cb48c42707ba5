"""Opens a text file in its encoding, whether it is compressed or not."""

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

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE_BYTES = 2**16
_NON_ASCII_BYTES = bytes(range(128, 256))


@contextmanager
def open_text(path: Path, encoding: str | None, newline: str | None = None) -> Iterator[TextIO]:
    """Open a file for reading, and detect its encoding if none is given. An error names the file."""
    status = path.stat()
    try:
        encoding = encoding or _detect_encoding(path, status.st_size, status.st_mtime_ns)
        with _open(path, "rt", encoding=codec_for(encoding), newline=newline) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). Name its encoding with --encoding.") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} cannot be read as a {path.suffix or 'text'} file: {error}") from error


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _DECOMPRESSORS


def format_suffix(path: Path) -> str:
    """Return the suffix that names a file's format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    if is_compressed(path):
        path = Path(path.stem)
    return path.suffix.lower()


def full_suffix(path: Path) -> str:
    """Return the suffixes of a file's format and of its compression: `.csv.gz` for `a.csv.gz`."""
    compression = path.suffix if is_compressed(path) else ""
    return format_suffix(path) + compression


def codec_for(encoding: str) -> str:
    """Return the codec with which to read an encoding. For UTF-8, that is the one that skips a BOM."""
    try:
        # Unlike `codecs.lookup`, this refuses base64 and other codecs that are not for text.
        "".encode(encoding)
    except (LookupError, ValueError) as error:
        raise ValueError(
            f"--encoding {encoding!r} is not a text encoding. Common ones are utf-8, cp1252 and utf-16."
        ) from error
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _open(path: Path, mode: str, **options: Any) -> Any:
    opener = _DECOMPRESSORS.get(path.suffix.lower(), open)
    return opener(path, mode, **options)


@functools.lru_cache
def _detect_encoding(path: Path, size: int, modified: int) -> str:
    """Go by a BOM, or else try UTF-8 before cp1252. `size` and `modified` only key the cache."""
    sample = _first_non_ascii_piece(path) or b"plain ASCII"
    encoding = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"
    if not encoding.startswith("utf"):
        logger.warning(f"{path} is not UTF-8, so it is read as {encoding}. If that is wrong, pass --encoding.")
    # A codec skips the BOM only if its name states no byte order.
    return encoding.removesuffix("le").removesuffix("be")


def _first_non_ascii_piece(path: Path) -> bytes:
    """Find a piece of the file that can show its encoding, which plain ASCII cannot."""
    with _open(path, "rb") as file:
        while piece := file.read(_SAMPLE_BYTES):
            if not piece.isascii():
                may_end_inside_a_character = len(piece) == _SAMPLE_BYTES
                return piece.rstrip(_NON_ASCII_BYTES) if may_end_inside_a_character else piece
    return b""
