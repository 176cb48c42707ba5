"""Reads a user's table row by row, from a file or the Hub. No type is guessed, so text stays as it was typed."""

import codecs
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from datasets import ClassLabel, Features, load_dataset
from datasets.exceptions import DatasetsError
from pyarrow.parquet import ParquetFile, read_schema

from .cells import from_json, to_text
from .delimited import MOST_CHARACTERS_IN_A_CELL, TOO_LONG, DelimitedFile, Records

Row = dict[str, Any]
_NumberedRows = Iterator[tuple[int, Row]]
_UNREADABLE = (".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip")


@dataclass(frozen=True)
class TableOptions:
    """What settles an ambiguous file. The fields are flags."""

    encoding: str = field(default="utf-8", metadata={"help": "such as cp1252 or utf-16"})
    delimiter: str | None = field(
        default=None, metadata={"help": "default: the comma, semicolon, tab or | in the header"}
    )
    quoting: str | None = field(
        default=None, metadata={"help": "default: what fits the rows", "choices": ["csv", "none"]}
    )
    skip_rows: int = field(default=0, metadata={"help": "rows above the header, such as a title"})
    column_names: list[str] | None = field(default=None, metadata={"help": "for a file with no header"})
    sheet: str | None = field(default=None, metadata={"help": "in a workbook with several"})
    dataset_config: str | None = field(default=None, metadata={"help": "a Hub data set's config"})

    def __post_init__(self) -> None:
        if self.skip_rows < 0:
            raise ValueError("--skip_rows must be 0 or more.")


def check_encoding(name: str) -> str:
    """The codec to open a file with: for UTF-8, the one that skips a BOM."""
    try:
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
    except LookupError as error:
        raise ValueError(f"There is no encoding {name!r}. Common ones are utf-8, cp1252 and utf-16.") from error


class Table:
    """`columns`, and on each iteration the rows that are not empty, with their places for error messages."""

    def __init__(self, path: str | Path, options: TableOptions) -> None:
        self.path, self.options = Path(path).expanduser(), options
        self.name, self.suffix, self.encoding = str(path), self.path.suffix.lower(), check_encoding(options.encoding)
        if not self.path.is_file():
            raise FileNotFoundError(f"There is no file {path}.")
        if self.suffix in _UNREADABLE:
            raise ValueError(f"{path} is a {self.suffix} file. Save it as .xlsx, .csv, .tsv, .jsonl or .parquet.")
        self.columns: list[str] = []
        self._grid: Iterable[tuple[int, list[Any]]] | None = None
        with self._explained():
            if self.suffix == ".parquet":
                self.columns = read_schema(self.path).names
            elif self.suffix in (".json", ".jsonl", ".ndjson"):
                self.columns = list({name: None for _, row in self._objects() for name in row})
            else:
                if self.suffix not in (".xlsx", ".xlsm"):
                    self._grid = DelimitedFile(
                        self.path, self.encoding, options.skip_rows, options.delimiter, options.quoting
                    )
                self.columns = self._read_header()
        if not self.columns:
            raise ValueError(f"{path} is empty.")

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        with self._explained():
            for number, row in self._rows():
                place = f"{self.name}, row {number}"
                if any(isinstance(value, str) and len(value) > MOST_CHARACTERS_IN_A_CELL for value in row.values()):
                    raise ValueError(f"{place}: {TOO_LONG}.")
                yield place, row

    def class_names(self, column: str) -> list[str] | None:
        """The names of a column's integer labels, where `datasets` has stored them."""
        feature = self._features().get(column)
        return feature.names if isinstance(feature, ClassLabel) else None

    def _features(self) -> Features:
        return Features.from_arrow_schema(read_schema(self.path)) if self.suffix == ".parquet" else {}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ValueError(
                f"{self.name} is not {self.options.encoding} text ({error}). "
                "Name its encoding with --encoding: Excel saves cp1252 or utf-16."
            ) from error
        except (zipfile.BadZipFile, pa.ArrowException) as error:
            raise ValueError(f"{self.name} is not a valid {self.suffix} file: {error}") from error

    def _rows(self) -> _NumberedRows:
        if self.suffix == ".parquet":
            with ParquetFile(self.path) as file:
                yield from enumerate((row for batch in file.iter_batches(256) for row in batch.to_pylist()), 1)
        elif self.suffix in (".json", ".jsonl", ".ndjson"):
            yield from self._objects()
        else:
            yield from self._under_header()

    def _objects(self) -> _NumberedRows:
        """JSON Lines under either name, or one array, which may be an object's only array."""
        with self.path.open(encoding=self.encoding) as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            first = next(lines, (0, "{}"))[1].strip()
            is_lines = first.startswith("{") and first.endswith("}") and (self.suffix != ".json" or next(lines, None))
            file.seek(0)
            if is_lines:
                values = ((n, self._parse(line, f", row {n}")) for n, line in enumerate(file, 1) if line.strip())
            else:
                values = ((n, value) for n, value in enumerate(_rows_of(self._parse(file.read(), "")), 1))
            for number, value in values:
                if not isinstance(value, dict):
                    raise ValueError(f"{self.name}, row {number}: expected an object with named columns.")
                yield number, value

    def _parse(self, text: str, where: str) -> Any:
        try:
            return from_json(text)
        except ValueError as error:
            raise ValueError(f"{self.name}{where}: not valid JSON ({error}).") from error

    def _records(self) -> Records:
        for number, fields in self._grid or self._sheet():
            if any(to_text(value).strip() for value in fields):
                yield number, fields

    def _sheet(self) -> Records:
        with closing(openpyxl.load_workbook(self.path, read_only=True, data_only=True)) as book:
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            for sheet in sheets.values():
                sheet.reset_dimensions()  # some programs store a wrong size, which would hide rows
            filled = [name for name, sheet in sheets.items() if any(map(any, sheet.iter_rows(values_only=True)))]
            chosen = [self.options.sheet] if self.options.sheet else filled
            if len(chosen) > 1 or not set(chosen) <= set(sheets):
                raise ValueError(f"{self.name} has the sheets {list(sheets)}. Choose one with --sheet.")
            first = self.options.skip_rows + 1
            for name in chosen:
                yield from enumerate(map(list, sheets[name].iter_rows(first, values_only=True)), first)

    def _read_header(self) -> list[str]:
        """A column with no name gets one, unless it is empty too."""
        records = self._records()
        names = self.options.column_names or [to_text(name).strip() for name in next(records, (0, []))[1]]
        used = {index for index, name in enumerate(names) if name}
        if len(used) < len(names) or self._grid is None:  # in a sheet, a further cell is no sign of a broken row
            used |= {index for _, fields in records for index, value in enumerate(fields) if to_text(value).strip()}
            used = {index for index in used if self._grid is None or index < len(names)}
        self._places = sorted(used)
        names = [
            names[index] if index < len(names) and names[index] else f"column_{index + 1}" for index in self._places
        ]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"{self.name} has more than one column named {repeated[0]!r}. Rename one.")
        return names

    def _under_header(self) -> _NumberedRows:
        records = self._records()
        if not self.options.column_names:
            next(records)
        for number, fields in records:
            if any(to_text(value).strip() for value in fields[self._places[-1] + 1 :]):
                raise ValueError(
                    f"{self.name}, row {number}: {len(fields)} fields under a header of {self._places[-1] + 1}. "
                    "Put a text that holds the separator in quotes, or pass --delimiter or --skip_rows."
                )
            places = zip(self.columns, self._places, strict=True)
            yield number, {name: fields[index] if index < len(fields) else None for name, index in places}


def _rows_of(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    arrays = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    return arrays[0] if len(arrays) == 1 else [value]


class HubTable(Table):
    """One split of a data set on the Hub."""

    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self.dataset, self.columns = name, dataset, dataset.column_names

    def _features(self) -> Features:
        return self.dataset.features

    def _rows(self) -> _NumberedRows:
        return enumerate(self.dataset, 1)


def hub_tables(name: str, options: TableOptions) -> dict[str, Table]:
    try:
        splits = load_dataset(name, options.dataset_config)
    except (OSError, DatasetsError) as error:
        raise OSError(f"{name} is no file, and could not be loaded from the Hub: {error}") from error
    return {split: HubTable(f"{name}, {split}", rows) for split, rows in splits.items()}
