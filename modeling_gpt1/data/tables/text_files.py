"""Opens a text file, compressed or not, and names it when its bytes are wrong."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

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


@contextmanager
def open_text(path: Path, encoding: str | None, newline: str | None = None) -> Iterator[TextIO]:
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding=check_encoding(encoding or "utf-8"), newline=newline) as file:
        try:
            yield file
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {encoding or 'UTF-8'} text ({error}). "
                "Name its encoding with --encoding: Windows saves cp1252 or utf-16."
            ) from error
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path} cannot be read as a {path.suffix or 'text'} file: {error}") from error
