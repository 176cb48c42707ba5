"""Reads a corpus as paragraphs, from files, a Python object or the Hub."""

import hashlib
import io
import itertools
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

import pandas as pd
from datasets import Dataset, load_dataset
from datasets.exceptions import DatasetsError
from huggingface_hub import HfApi

from ..tables.cells import read_text
from ..tables.json_files import JsonTable
from ..tables.readers import Row, Table, TableOptions, open_table, reader_for
from ..tables.table import flag
from ..tables.text_files import format_suffix, is_compressed, open_text
from .corpus_files import SUFFIXES, files_in
from .paragraphs import read_paragraphs

if TYPE_CHECKING:
    Documents: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Dataset | Sequence[str | Mapping[str, Any]]
else:
    Documents = str  # the one type that HfArgumentParser makes a flag of

_OF_ANY_CORPUS = ("corpus", "keep_newlines", "max_documents")
_OF_THE_HUB = ("text_column", "dataset_config", "dataset_split", "dataset_revision", "streaming")


@dataclass(frozen=True)
class CorpusSource:
    """Where a corpus is and how to read it. The fields are flags of `gpt1 pretrain`.

    In Python, `corpus` may also be a DataFrame, a `Dataset`, or a list of documents as strings or dicts.
    """

    corpus: Documents = field(
        metadata={"help": "a text file, a table, a folder of them, or a Hub data set", "aliases": ["--input_file"]}
    )
    text_column: str = flag("where there are rows: each holds one document", "text")
    keep_newlines: bool = flag("each newline ends a paragraph; by default only an empty line does", False)
    encoding: str | None = flag("of text files; default: UTF-8, UTF-16 or cp1252, as the bytes show")
    dataset_config: str | None = flag("a Hub data set's config")
    dataset_split: str = flag("a Hub data set's split", "train")
    dataset_revision: str | None = flag("a Hub data set's branch or commit")
    streaming: bool = flag("read a Hub data set without storing its files", False)
    max_documents: int | None = flag("stop after this many files or rows")
    delimiter: str | None = flag("of a table; default: the comma, semicolon, tab or | in the header")
    quoting: str | None = flag("none if a table's quotes are plain text", choices=["csv", "none"])
    skip_rows: int = flag("rows above a table's header; default: a title, if there is one", 0)
    column_names: list[str] | None = flag("for a table with no header")
    sheet: str | None = flag("in a workbook with several")

    def __post_init__(self) -> None:
        if not isinstance(self.corpus, str | os.PathLike | pd.DataFrame | Dataset | list | tuple):
            raise TypeError(
                "A corpus is a path, a Hub id, a DataFrame, a Dataset, or a list of strings or dicts, "
                f"not a {type(self.corpus).__name__}."
            )
        if self.max_documents is not None and self.max_documents < 1:
            raise ValueError(f"--max_documents must be at least 1, not {self.max_documents}.")
        self._table_options()  # which checks their values

    @property
    def name(self) -> str:
        """For messages, after the word "corpus"."""
        return os.fspath(self.corpus) if isinstance(self.corpus, str | os.PathLike) else "in memory"

    @property
    def hub_id(self) -> str | None:
        """Of the form `user/name`, and not what a mistyped file would be."""
        if not isinstance(self.corpus, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.corpus):
            return None
        path = Path(self.corpus)
        return None if path.exists() or is_compressed(path) or format_suffix(path) in SUFFIXES else self.corpus

    def files(self) -> list[Path]:
        """Empty for a Hub data set or a Python object. Refuses a missing corpus, and options that apply to nothing."""
        files: list[Path] = []
        if self.hub_id:
            heeded = set(_OF_THE_HUB)
        elif isinstance(self.corpus, str | os.PathLike):
            if not self.name or not (path := Path(self.corpus).expanduser()).exists():
                raise FileNotFoundError(f"The corpus {self.name} does not exist.")
            if not path.is_dir() and not path.is_file():
                raise ValueError(f"The corpus {self.name} is neither a file nor a folder. Save it as a file.")
            files = files_in(path) if path.is_dir() else [path.resolve()]
            heeded = {name for file in files for name in self._heeded_by(file)}
        else:
            only_texts = isinstance(self.corpus, list | tuple) and all(isinstance(row, str) for row in self.corpus)
            heeded = set() if only_texts else {"text_column"}
        for option in fields(self):
            if option.name not in {*heeded, *_OF_ANY_CORPUS} and getattr(self, option.name) != option.default:
                raise ValueError(f"--{option.name} does not apply to the corpus {self.name}. Leave it out.")
        return files

    def paragraphs(self) -> Iterator[str]:
        """Each ends in a newline. A very long one comes in pieces, of which only the last does."""
        for document in itertools.islice(self._documents(), self.max_documents):
            with document as file:
                yield from read_paragraphs(file, self.keep_newlines)

    def fingerprint(self) -> dict[str, Any]:
        """Return something that changes whenever the paragraphs may have."""
        files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in self.files()]
        content = files or self._hub_commit() or self._hash_of_paragraphs()
        options = {option.name: getattr(self, option.name) for option in fields(self)}
        return options | {"corpus": content, "streaming": None}

    def _hub_commit(self) -> str | None:
        if self.hub_id is None:
            return None
        try:
            commit = HfApi().dataset_info(self.hub_id, revision=self.dataset_revision).sha
        except Exception:  # Offline, `datasets` reads its own cache. The kind of error depends on the HTTP client.
            return None
        return f"{self.hub_id}@{commit}"

    def _hash_of_paragraphs(self) -> str:
        state = hashlib.sha256()
        for paragraph in self.paragraphs():
            state.update(paragraph.encode() + b"\xff")  # which no UTF-8 holds
        return state.hexdigest()

    def _heeded_by(self, path: Path) -> tuple[str, ...]:
        if (reader := reader_for(path)) is None:
            return ("encoding",)
        if reader is JsonTable and self.column_names:  # only its rows show whether they need names
            return ("text_column", *open_table(path, self._table_options()).heeded)
        return ("text_column", *reader.heeded)

    def _table_options(self) -> TableOptions:
        return TableOptions(**{option.name: getattr(self, option.name) for option in fields(TableOptions)})

    def _documents(self) -> Iterator[AbstractContextManager[TextIO]]:
        if files := self.files():
            yield from self._in_files(files)
        elif self.hub_id:
            for number, row in enumerate(self._hub_rows(), 1):
                yield _document(f"{self.name}, row {number}", row, self._column_among(row, self.name))
        else:
            rows = self.corpus
            if isinstance(rows, list | tuple):
                rows = [row if isinstance(row, Mapping) else {self.text_column: row} for row in rows]
            yield from self._in_table(open_table(rows, TableOptions(), "the corpus"))

    def _in_files(self, files: list[Path]) -> Iterator[AbstractContextManager[TextIO]]:
        options, readers = self._table_options(), list(map(reader_for, files))
        # JSON is UTF-8 by its standard, whatever the text files beside it are.
        for_json = replace(options, encoding=None) if None in readers else options
        for path, reader in zip(files, readers, strict=True):
            if reader is None:
                yield open_text(path, self.encoding)
            elif path.stat().st_size:
                yield from self._in_table(reader(path, for_json if reader is JsonTable else options))

    def _in_table(self, table: Table) -> Iterator[TextIO]:
        for place, row in table.all_rows():
            # The columns of JSON are known only after a pass through the file, which a row with the text saves.
            yield _document(
                place, row, self._column_among(row if self.text_column in row else table.columns, table.name)
            )

    def _column_among(self, columns: Collection[str], name: str) -> str:
        if self.text_column in columns:
            return self.text_column
        for column in columns:
            if column.strip().casefold() == self.text_column.casefold():
                return column
        raise ValueError(
            f"{name} has no column {self.text_column!r}, only {[column[:40] for column in columns][:20]}. Name it with "
            "--text_column. If that is not the header, pass --skip_rows, --delimiter or --column_names."
        )

    def _hub_rows(self) -> Iterator[Row]:
        options = {"split": self.dataset_split, "revision": self.dataset_revision, "streaming": self.streaming}
        try:
            yield from load_dataset(self.hub_id, self.dataset_config, **options)
        except (OSError, ValueError, RuntimeError, DatasetsError) as error:
            raise OSError(f"Could not read {self.name}, which is no file or folder, from the Hub: {error}") from error


def _document(place: str, row: Row, column: str) -> TextIO:
    return io.StringIO(read_text(place, column, row.get(column), limit=math.inf), newline=None)
