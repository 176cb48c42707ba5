"""What every table offers, whatever holds it. No type is guessed, so text stays as it was typed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from datasets import ClassLabel

from .cells import is_blank
from .text_files import check_encoding

Row = dict[str, Any]
NumberedRows = Iterator[tuple[int, Row]]

UNNAMED_INDEX = "Unnamed: 0"  # what pandas calls it too


def flag(help: str, default: Any = None, **more: Any) -> Any:
    return field(default=default, metadata={"help": help, **more})


@dataclass(frozen=True)
class TableOptions:
    """What settles an ambiguous file. The fields are flags."""

    encoding: str | None = flag("such as cp1251; default: UTF-8, UTF-16 or cp1252, as the bytes show")
    delimiter: str | None = flag("default: the comma, semicolon, tab or | in the header")
    quoting: str | None = flag("none if quotes are plain text", choices=["csv", "none"])
    skip_rows: int = flag("rows above the header; default: a title, if there is one", 0)
    column_names: list[str] | None = flag("for a file with no header")
    sheet: str | None = flag("in a workbook with several")
    dataset_config: str | None = flag("a Hub data set's config")

    def __post_init__(self) -> None:
        if self.encoding is not None:
            check_encoding(self.encoding)
        if self.delimiter not in (None, "tab", "\\t") and (len(self.delimiter or "") != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"--delimiter takes 'tab' or one character that separates cells, not {self.delimiter!r}.")
        if self.quoting not in (None, "csv", "none"):
            raise ValueError(f"--quoting takes csv or none, not {self.quoting!r}.")
        if self.skip_rows < 0:
            raise ValueError("--skip_rows must be 0 or more.")
        names = self.column_names
        if names is not None and (isinstance(names, str) or not names or len(set(names)) < len(names)):
            raise ValueError(f"--column_names takes a list of different names, not {names!r}.")


class Table:
    """Named columns, and rows that can be read again and again. Each row comes with its place, for error messages."""

    heeded: tuple[str, ...] = ()  # the `TableOptions` that apply to it
    name: str
    path: Path | None = None

    @cached_property
    def columns(self) -> list[str]:
        names = list(self._names())
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{self.name} has more than one column named {repeated[0]!r}. Rename one.")
        return names

    @property
    def schema(self) -> pa.Schema:
        """The types to write the columns back with."""
        return pa.schema([(name, pa.string()) for name in self.columns])

    def class_names(self, column: str) -> list[str] | None:
        """The names of a column's integer labels, or of those in its lists, where `datasets` has stored them."""
        feature = self._features().get(column)
        feature = getattr(feature, "feature", feature)
        return feature.names if isinstance(feature, ClassLabel) else None

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        """The rows that hold something."""
        return ((place, row) for place, row in self.all_rows() if not all(map(is_blank, row.values())))

    def all_rows(self) -> Iterator[tuple[str, Row]]:
        """The empty rows too, so that results line up with them."""
        return ((self._place(number), row) for number, row in self._rows())

    def _place(self, number: int) -> str:
        return f"{self.name}, row {number}"

    def _features(self) -> dict[str, Any]:
        return {}

    def _names(self) -> Iterable[str]:
        return {name: None for _, row in self._rows() for name in row}

    def _rows(self) -> NumberedRows:
        raise NotImplementedError


class FileTable(Table):
    path: Path

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.name, self.path, self.options = str(path), path, options
