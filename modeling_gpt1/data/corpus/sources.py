"""Reads a corpus as paragraphs, without ever holding much of it."""

import glob
import io
import itertools
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from datasets import Dataset, load_dataset
from datasets.exceptions import DatasetsError

from ..tables.readers import check_encoding

logger = logging.getLogger(__name__)

_TEXT, _JSON, _PARQUET = (".txt", ".text"), (".jsonl", ".ndjson", ".json"), (".parquet",)
_PIECE = 2**15  # characters: a file with no paragraph breaks is read in pieces too

# Project Gutenberg's frame around a book. Its older files name their encoding there.
_BOOK_START = re.compile(r"^\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG[^*]*\*\*\*.*\n", re.MULTILINE)
_BOOK_END = re.compile(r"\*\*\* ?END OF TH(?:E|IS) PROJECT GUTENBERG|End of (?:the |this )?Project Gutenberg")
_SAYS_LATIN_1 = re.compile(rb"\A(?!\xef\xbb\xbf).*?\nCharacter set encoding: *(?:ISO.?8859.1|(?:ISO.)?Latin.1)\s", re.S)


@dataclass(frozen=True)
class CorpusSource:
    """Where a corpus is and how to read it. The fields are flags of `gpt1 pretrain`."""

    corpus: str = field(
        metadata={
            "help": "a text, JSON Lines or Parquet file, a folder of them, or a Hub data set",
            "aliases": ["--input_file"],
        }
    )
    text_column: str = field(default="text", metadata={"help": "where there are rows: each holds one document"})
    keep_newlines: bool = field(
        default=False, metadata={"help": "each newline ends a paragraph; by default only an empty line does"}
    )
    encoding: str | None = field(default=None, metadata={"help": "of text files; default: UTF-8"})
    dataset_config: str | None = field(default=None, metadata={"help": "a Hub data set's config"})
    dataset_split: str = field(default="train", metadata={"help": "a Hub data set's split"})
    dataset_revision: str | None = field(default=None, metadata={"help": "a Hub data set's branch or commit"})
    streaming: bool = field(default=False, metadata={"help": "read a Hub data set without storing its files"})
    max_documents: int | None = field(default=None, metadata={"help": "stop after this many files or rows"})

    def files(self) -> list[Path]:
        """Empty for a Hub data set."""
        path = Path(self.corpus).expanduser()
        if path.is_file():
            return [path.resolve()]
        if not path.is_dir():
            if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.corpus) or path.suffix in _TEXT + _JSON + _PARQUET:
                raise FileNotFoundError(f"The corpus {self.corpus} does not exist.")
            return []
        visible = [p for p in path.rglob("*") if not any(part.startswith(".") for part in p.relative_to(path).parts)]
        if files := sorted(
            p.resolve() for p in visible if p.suffix.lower() in _TEXT + _JSON + _PARQUET and p.is_file()
        ):
            return files
        raise ValueError(f"The corpus is empty: {path} has no .txt, .jsonl or .parquet file.")

    def paragraphs(self) -> Iterator[str]:
        """Each ends in a newline. A very long one comes in pieces, of which only the last does."""
        for document in itertools.islice(self._documents(), self.max_documents):
            with document:
                try:
                    yield from _paragraphs(document, self.keep_newlines)
                except UnicodeError as error:
                    raise ValueError(
                        f"{document.name} is not {self.encoding or 'UTF-8'} text ({error}). "
                        "Name its encoding with --encoding, such as cp1252 or utf-16."
                    ) from error

    def _documents(self) -> Iterator[TextIO]:
        for path in (files := self.files()):
            if path.suffix.lower() in _JSON + _PARQUET:
                yield from self._rows(path)
            else:
                yield self._open(path)
        if not files:
            yield from self._rows(None)

    def _open(self, path: Path) -> TextIO:
        with path.open("rb") as file:
            if self.encoding is None and _SAYS_LATIN_1.match(file.read(4096)):
                logger.info(f"Reading {path.name} as Latin-1, as its header says.")
                return path.open(encoding="latin-1")
        return path.open(encoding=check_encoding(self.encoding or "utf-8"))

    def _rows(self, path: Path | None) -> Iterator[TextIO]:
        name = path or self.corpus
        for number, row in enumerate(self._load(path), 1):
            if self.text_column not in row:
                raise ValueError(f"{name} has no column {self.text_column!r}, only {list(row)}. Pass --text_column.")
            if not isinstance(text := row[self.text_column], str | None):
                raise ValueError(f"{name}, row {number}: {self.text_column!r} is a {type(text).__name__}, not text.")
            yield io.StringIO(text, newline=None)

    def _load(self, path: Path | None) -> Iterator[dict[str, Any]]:
        try:
            if path is None:
                options = {"split": self.dataset_split, "revision": self.dataset_revision, "streaming": self.streaming}
                yield from load_dataset(self.corpus, self.dataset_config, **options)
            elif path.stat().st_size:
                read = Dataset.from_parquet if path.suffix.lower() in _PARQUET else Dataset.from_json
                yield from read(glob.escape(str(path)), streaming=True)
        except (OSError, ValueError, DatasetsError) as error:
            where = path or f"{self.corpus}, which is no file or folder, from the Hub"
            raise OSError(f"Could not read {where}: {error}") from error


def _lines(file: TextIO) -> Iterator[str]:
    head = file.read(_PIECE) + file.readline(_PIECE)
    start = _BOOK_START.search(head)
    lines = itertools.chain(io.StringIO(head[start.end() if start else 0 :]), iter(lambda: file.readline(_PIECE), ""))
    return itertools.takewhile(lambda line: not _BOOK_END.match(line), lines) if start else lines


def _paragraphs(file: TextIO, keep_newlines: bool) -> Iterator[str]:
    text = ""
    for line in itertools.chain(_lines(file), ["\n"]):
        text += line.replace("\n", " ")
        if line.endswith("\n") and (keep_newlines or line.isspace()):
            if text.strip():
                yield text.strip() + "\n"
            text = ""
        elif len(text) > _PIECE:
            piece, _, rest = text.rstrip().rpartition(" ")
            yield piece or rest[:-1]
            text = text[len(piece or rest[:-1]) :]
