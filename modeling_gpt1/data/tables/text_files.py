"""Opens a text file in its encoding, whether it is compressed or not."""

import bz2
import codecs
import functools
import gzip
import itertools
import logging
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import chardet

logger = logging.getLogger(__name__)

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE_LINES = 100
_SAMPLE_WIDTH = 1000


@contextmanager
def open_text(path: Path, encoding: str | None, newline: str | None = None) -> Iterator[TextIO]:
    """Open a file for reading, and detect its encoding if none is given. An error names the file."""
    try:
        encoding = encoding or encoding_of(path)
        with _open(path, "rt", encoding=codec_for(encoding), newline=newline) as file:
            yield file
    except UnicodeError as error:
        place = f"{path}, line {_first_unreadable_line(path, str(encoding))}"
        name = str(encoding).removesuffix("-sig")
        raise ValueError(f"{place} is not {name} text. Mend that line, or name the file's --encoding.") from error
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


def encoding_of(path: Path) -> str:
    """Return the name of the codec that a file was written with."""
    status = path.stat()
    return _detect_encoding(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache
def _detect_encoding(path: Path, size: int, modified: int) -> str:
    """`size` and `modified` only key the cache."""
    with _open(path, "rb") as file:
        lines = iter(functools.partial(file.readline, _SAMPLE_WIDTH), b"")
        top = itertools.islice(lines, 3)
        beyond_ascii = itertools.filterfalse(bytes.isascii, lines)  # Much ASCII would drown what shows the encoding.
        sample = b"".join([*top, *itertools.islice(beyond_ascii, _SAMPLE_LINES)])

    # chardet takes UTF-8 with a stray byte for a code page, which garbles every row. That byte has to be an error.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum("\ufffd" not in run.decode(errors="replace") for run in runs) >= len(runs) / 4:
        return "utf-8-sig" if sample.startswith(codecs.BOM_UTF8) else "utf-8"

    guess = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]
    encoding = codecs.lookup(guess or "utf-8").name
    if not encoding.startswith("utf"):
        logger.warning(f"{path} is not UTF-8, so it is read as {encoding}. If that is wrong, pass --encoding.")
    return encoding


def _first_unreadable_line(path: Path, encoding: str) -> int:
    with _open(path, "rt", encoding=encoding, errors="replace") as file, suppress(UnicodeError):
        return next((number for number, line in enumerate(file, start=1) if "\ufffd" in line), 1)
    return 1
