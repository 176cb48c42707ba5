"""Defines what every table offers, whatever its format, and the options for reading one."""

import heapq
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from datasets import ClassLabel

from .cells import is_blank
from .text_files import codec_for

Row = dict[str, Any]
NumberedRows = Iterator[tuple[int, Row]]
PlacedRows = Iterator[tuple[str, Row]]  # A row's place, such as "train.csv, row 7", is for error messages.
Quoting = Literal["csv", "none"]

UNNAMED_INDEX = "Unnamed: 0"  # pandas gives this name to an index that it reads back as a column.
NAMES_OF_TAB = ("tab", "\\t")
_SAMPLE_ROWS = 1000


def flag(help: str, default: Any = None) -> Any:
    """Declare a dataclass field that is also a flag of the command."""
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a file whose layout is unusual or ambiguous."""

    encoding: str | None = flag("the text encoding, such as cp1251; default: detect it")
    delimiter: str | None = flag("the character between cells; default: detect a comma, semicolon, tab or |")
    quoting: Quoting | None = flag("csv if quotes enclose cells, none if they are text; default: detect")
    skip_rows: int = flag("the number of rows above the header; default: skip a title if there is one", 0)
    column_names: list[str] | None = flag("the names of the columns, for a file with no header")
    sheet: str | None = flag("the sheet to read, in a workbook with several")
    dataset_config: str | None = flag("the configuration to load, for a dataset on the Hub")

    def __post_init__(self) -> None:
        if self.encoding is not None:
            codec_for(self.encoding)  # This refuses an unknown encoding.
        if self.delimiter is not None and not _is_delimiter(self.delimiter):
            raise ValueError(f"--delimiter takes 'tab' or one character that separates cells, not {self.delimiter!r}.")
        if self.quoting not in (None, "csv", "none"):
            raise ValueError(f"--quoting takes csv or none, not {self.quoting!r}.")
        if self.skip_rows < 0:
            raise ValueError("--skip_rows must be 0 or more.")
        names = self.column_names
        if names is not None and (isinstance(names, str) or not names or len(set(names)) < len(names)):
            raise ValueError(f"--column_names takes a list of different names, not {names!r}.")

    def given(self) -> list[str]:
        """Return the names of the options that differ from their defaults."""
        options = [option for option in fields(self) if option.default is not MISSING]
        return [option.name for option in options if getattr(self, option.name) != option.default]


def _is_delimiter(text: str) -> bool:
    return text in NAMES_OF_TAB or (len(text) == 1 and text not in '"\r\n')


class Table:
    """Named columns, and rows that can be iterated many times. A format defines `_numbered_rows`."""

    name: str
    path: Path | None = None
    option_names: tuple[str, ...] = ()  # These `TableOptions` apply to the format.

    @cached_property
    def columns(self) -> list[str]:
        names = list(self._column_names())
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"{self.name} has more than one column named {name!r}. Rename one.")
        return names

    @property
    def schema(self) -> pa.Schema:
        """Return the types with which to write the columns back."""
        return pa.schema([(name, pa.string()) for name in self.columns])

    def __iter__(self) -> PlacedRows:
        """Yield the place and the cells of each row that is not empty."""
        for place, row in self.all_rows():
            if not all(map(is_blank, row.values())):
                yield place, row

    def all_rows(self) -> PlacedRows:
        """Yield the empty rows too, so that results line up with the input."""
        for number, row in self._numbered_rows():
            yield self._place(number), row

    @cached_property
    def sample(self) -> list[Row]:
        """Return rows from all over the table. In a sorted one, the first rows would mislead."""
        generator = random.Random(0)
        return heapq.nsmallest(_SAMPLE_ROWS, (row for _, row in self), key=lambda _: generator.random())

    def class_names(self, column: str) -> list[str] | None:
        """Return the names that `datasets` has stored for a column's integer labels."""
        feature = self._features().get(column)
        feature = getattr(feature, "feature", feature)  # A list has the feature of its items.
        return feature.names if isinstance(feature, ClassLabel) else None

    def takes(self, option: str) -> bool:
        """Tell whether one of the `TableOptions` has an effect on this table."""
        return option in self.option_names

    def _numbered_rows(self) -> NumberedRows:
        raise NotImplementedError

    def _column_names(self) -> Iterable[str]:
        """Collect the rows' keys, in the order in which they first appear."""
        return dict.fromkeys(name for _, row in self._numbered_rows() for name in row)

    def _features(self) -> dict[str, Any]:
        return {}

    def _place(self, number: int) -> str:
        return f"{self.name}, row {number}"


class FileTable(Table):
    """A table in a file, which is not opened until its columns or rows are needed."""

    path: Path

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.name = str(path)
        self.path = path
        self.options = options
