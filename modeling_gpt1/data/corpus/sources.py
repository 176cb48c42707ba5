"""Reads a corpus as paragraphs, from files, a Python object or the Hub."""

import hashlib
import io
import itertools
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

import pandas as pd
from datasets import Dataset, load_dataset
from huggingface_hub import HfApi

from ..tables.cells import read_text
from ..tables.json_files import JsonTable
from ..tables.readers import HUB_ERRORS, HUB_ID, READERS, open_table, reader_for
from ..tables.table import Row, Table, TableOptions, flag
from ..tables.text_files import format_suffix, is_compressed, open_text
from .folders import CORPUS_SUFFIXES, find_corpus_files
from .paragraphs import read_paragraphs

if TYPE_CHECKING:
    Documents: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Dataset | Sequence[str | Mapping[str, Any]]
else:
    Documents = str  # HfArgumentParser cannot make a flag of the union.

_OPTIONS_OF_ANY_CORPUS = ("keep_newlines", "max_documents")
_OPTIONS_OF_THE_HUB = ("text_column", "dataset_config", "dataset_split", "dataset_revision", "streaming")


@dataclass(frozen=True)
class CorpusSource(TableOptions):
    """Where a corpus is and how to read it. The fields are flags of `gpt1 pretrain`.

    In Python, `corpus` may also be a DataFrame, a `Dataset`, or a list of documents as strings or dicts.
    """

    corpus: Documents = field(
        metadata={
            "help": "a text file, a table, a folder of them, or a dataset on the Hub",
            "aliases": ["--input_file"],
        }
    )
    _: KW_ONLY
    text_column: str = flag("the column of a table or dataset that holds a document in each row", "text")
    keep_newlines: bool = flag("end a paragraph at every newline; default: only at an empty line", False)
    max_documents: int | None = flag("stop after this many files or rows")
    dataset_split: str = flag("the split to read, for a dataset on the Hub", "train")
    dataset_revision: str | None = flag("the branch or commit to read, for a dataset on the Hub")
    streaming: bool = flag("read a dataset from the Hub without storing its files", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.corpus, str | os.PathLike | pd.DataFrame | Dataset | list | tuple):
            raise TypeError(
                "A corpus is a path, a Hub id, a DataFrame, a Dataset, or a list of strings or dicts, "
                f"not a {type(self.corpus).__name__}."
            )
        if self.max_documents is not None and self.max_documents < 1:
            raise ValueError(f"--max_documents must be at least 1, not {self.max_documents}.")

    @property
    def name(self) -> str:
        """Return what follows the words "the corpus" in a message."""
        return os.fspath(self.corpus) if isinstance(self.corpus, str | os.PathLike) else "in memory"

    @property
    def hub_id(self) -> str | None:
        """Return the corpus if it has the form `user/name` and does not look like a path."""
        if not isinstance(self.corpus, str) or not HUB_ID.fullmatch(self.corpus):
            return None
        path = Path(self.corpus)
        has_file_suffix = is_compressed(path) or format_suffix(path) in CORPUS_SUFFIXES
        return None if has_file_suffix or path.exists() else self.corpus

    def paragraphs(self, marks_documents: bool = False) -> Iterator[str]:
        """Yield the paragraphs of all documents, as `read_paragraphs` cuts them.

        With `marks_documents`, an empty string comes between two documents.
        """
        has_begun = False
        for document in itertools.islice(self._documents(), self.max_documents):
            with document as file:
                for index, paragraph in enumerate(read_paragraphs(file, self.keep_newlines)):
                    if marks_documents and has_begun and index == 0:
                        yield ""
                    has_begun = True
                    yield paragraph

    def files(self) -> list[Path]:
        """Return the corpus's files, of which the Hub and a Python object have none.

        It refuses a corpus that does not exist, and an option that would have no effect.
        """
        files = self._find_files()
        readers = [reader_for(path) for path in files]
        tables = [reader(path, self) for path, reader in zip(files, readers, strict=True) if reader]
        for option in self.given():
            if not self._takes(option, tables, has_text_files=None in readers):
                raise ValueError(f"--{option} does not apply to the corpus {self.name}. Leave it out.")
        return files

    def fingerprint(self) -> dict[str, Any]:
        """Return a key for the cache, which changes whenever the paragraphs may have changed."""
        file_states = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in self.files()]
        fingerprint = {option.name: getattr(self, option.name) for option in fields(self)}
        fingerprint["corpus"] = file_states or self._hub_commit() or self._hash_paragraphs()
        del fingerprint["streaming"]  # It does not change the paragraphs.
        return fingerprint

    def _find_files(self) -> list[Path]:
        if self.hub_id or not isinstance(self.corpus, str | os.PathLike):
            return []
        path = Path(self.corpus).expanduser()
        if not self.name or not path.exists():
            raise FileNotFoundError(f"The corpus {self.name} does not exist.")
        if path.is_dir():
            return find_corpus_files(path, self._holds_documents)
        if not path.is_file():
            raise ValueError(f"The corpus {self.name} is neither a file nor a folder. Save it as a file.")
        return [path.resolve()]

    def _holds_documents(self, path: Path) -> bool:
        reader = READERS.get(format_suffix(path))
        with suppress(ValueError):
            return reader is not None and self.text_column.casefold() in map(str.casefold, reader(path, self).columns)
        return False

    def _takes(self, option: str, tables: Sequence[Table], has_text_files: bool) -> bool:
        """Tell whether an option has an effect on this corpus. `tables` are those among its files."""
        if option in _OPTIONS_OF_ANY_CORPUS:
            return True
        if self.hub_id:
            return option in _OPTIONS_OF_THE_HUB
        if option == "text_column":
            if isinstance(self.corpus, list | tuple):
                return not all(isinstance(document, str) for document in self.corpus)
            return bool(tables) or isinstance(self.corpus, pd.DataFrame | Dataset)
        if option == "encoding" and has_text_files:
            return True
        return any(table.takes(option) for table in tables)

    def _hub_commit(self) -> str | None:
        if self.hub_id is None:
            return None
        try:
            commit = HfApi().dataset_info(self.hub_id, revision=self.dataset_revision).sha
        except Exception:  # The type of the error depends on the HTTP client.
            return None  # Offline, `datasets` reads its own cache.
        return f"{self.hub_id}@{commit}"

    def _hash_paragraphs(self) -> str:
        digest = hashlib.sha256()
        for paragraph in self.paragraphs():
            # UTF-8 never has this byte, so it marks the boundaries.
            digest.update(paragraph.encode() + b"\xff")
        return digest.hexdigest()

    def _documents(self) -> Iterator[AbstractContextManager[TextIO]]:
        """Yield each document, which is a text file or a table's row, as a file to read."""
        files = self.files()
        if files:
            return self._documents_in_files(files)
        if self.hub_id:
            return self._documents_on_hub()
        rows = self.corpus
        if isinstance(rows, list | tuple):
            rows = [row if isinstance(row, Mapping) else {self.text_column: row} for row in rows]
        return self._documents_in_table(open_table(rows, TableOptions(), name="the corpus"))

    def _documents_in_files(self, files: list[Path]) -> Iterator[AbstractContextManager[TextIO]]:
        has_text_files = any(reader_for(path) is None for path in files)
        for path in files:
            reader = reader_for(path)
            if reader is None:
                yield open_text(path, self.encoding)
            elif path.stat().st_size > 0:
                # JSON is UTF-8 by its standard, whatever the encoding of the text files beside it.
                options = replace(self, encoding=None) if reader is JsonTable and has_text_files else self
                yield from self._documents_in_table(reader(path, options))

    def _documents_in_table(self, table: Table) -> Iterator[TextIO]:
        for place, row in table.all_rows():
            # Listing a JSON file's columns means reading all of it, so the row's own keys are tried first.
            columns = row if self.text_column in row else table.columns
            yield _as_document(place, row, self._find_text_column(columns, table.name))

    def _documents_on_hub(self) -> Iterator[TextIO]:
        for number, row in enumerate(self._hub_rows(), start=1):
            yield _as_document(f"{self.name}, row {number}", row, self._find_text_column(row, self.name))

    def _hub_rows(self) -> Iterator[Row]:
        try:
            yield from load_dataset(
                self.hub_id,
                self.dataset_config,
                split=self.dataset_split,
                revision=self.dataset_revision,
                streaming=self.streaming,
            )
        except HUB_ERRORS as error:
            raise OSError(
                f"{self.name} is not a file or a folder, and could not be read from the Hub: {error}"
            ) from error

    def _find_text_column(self, columns: Collection[str], table_name: str) -> str:
        if self.text_column in columns:
            return self.text_column
        for column in columns:
            if column.strip().casefold() == self.text_column.casefold():
                return column
        header = [column[:40] for column in columns][:20]
        raise ValueError(
            f"{table_name} has no column {self.text_column!r}, only {header}. Name it with --text_column. "
            "If that is not the header, pass --skip_rows, --delimiter or --column_names."
        )


def _as_document(place: str, row: Row, column: str) -> TextIO:
    text = read_text(place, column, row.get(column), limit=math.inf)
    return io.StringIO(text, newline=None)  # As in a file, every kind of line ending becomes "\n".
