"""Streams rows into a file, in the format that the file's suffix names."""

import csv
import datetime
import functools
import itertools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell
from pyarrow.parquet import ParquetWriter

from ...support.files import replacing
from .cells import to_json, to_text
from .table import Row

_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")

_MOST_EXCEL_CHARACTERS = 32_767
_MOST_EXCEL_ROWS = 1_048_576
# These are the characters that XML cannot hold or would change, and a `_` that would read as the start of
# an escape.
_NEEDS_EXCEL_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")

_PARQUET_ROWS_PER_BATCH = 4096
_ESCAPE_SURROGATES = "backslashreplace"  # UTF-8 cannot hold a lone surrogate. This escape is also JSON's.


def write_table(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    """Write rows to a file, which appears only once it is complete.

    Only Parquet keeps the schema's types. In CSV and Excel, a list is written as JSON.
    """
    check_writable(path)
    write = _WRITERS[path.suffix.lower()]
    with replacing(path) as partial_path:
        write(partial_path, schema, rows)


def check_writable(path: Path) -> None:
    """Refuse a path whose suffix names no format that we write."""
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"Cannot write {path}: its name must end in one of {', '.join(_WRITERS)}.")


def _write_csv(path: Path, schema: pa.Schema, rows: Iterable[Row], delimiter: str = ",") -> None:
    names = schema.names
    with path.open("w", encoding="utf-8", errors=_ESCAPE_SURROGATES, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow([_csv_cell(name) for name in names])
        for row in rows:
            writer.writerow([_csv_cell(row.get(name)) for name in names])


def _csv_cell(value: Any) -> str:
    """Convert a value to text that a spreadsheet will not run as a formula."""
    text = to_text(value)
    return f"'{text}" if _looks_like_formula(text) else text


def _looks_like_formula(text: str) -> bool:
    return bool(_FORMULA_START.match(text)) and not _NUMBER.fullmatch(text)


def _write_json_lines(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", errors=_ESCAPE_SURROGATES) as file:
        for row in rows:
            file.write(to_json(row) + "\n")


def _write_json(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", errors=_ESCAPE_SURROGATES) as file:
        file.write("[")
        separator = "\n"
        for row in rows:
            file.write(separator + to_json(row))
            separator = ",\n"
        file.write("\n]\n")


def _write_excel(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    names = schema.names
    try:
        sheet.append([_excel_cell(sheet, name, row_number=1) for name in names])
        for row_number, row in enumerate(rows, start=2):
            if row_number > _MOST_EXCEL_ROWS:
                raise ValueError(f"Excel cannot hold more than {_MOST_EXCEL_ROWS:,} rows. Write .csv or .jsonl.")
            sheet.append([_excel_cell(sheet, row.get(name), row_number) for name in names])
    finally:
        book.save(path)  # Only saving removes openpyxl's temporary file.


def _excel_cell(sheet: Any, value: Any, row_number: int) -> Any:
    """Keep a value that Excel has a type for, and make a text cell of any other."""
    if _excel_has_type_for(value):
        return value
    text = _NEEDS_EXCEL_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", to_text(value))
    if len(text) > _MOST_EXCEL_CHARACTERS:  # openpyxl would silently cut it.
        raise ValueError(
            f"Excel cannot hold row {row_number}: a cell takes at most {_MOST_EXCEL_CHARACTERS:,} characters. "
            "Write .csv or .jsonl."
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl would store `=1+1` as a formula.
    cell.quotePrefix = _looks_like_formula(text)  # With this, it stays text when someone edits it.
    return cell


def _excel_has_type_for(value: Any) -> bool:
    if isinstance(value, int | float):
        return abs(value) < 10**15  # Excel keeps 15 digits, and has no NaN or infinity.
    if isinstance(value, datetime.date):
        return not getattr(value, "tzinfo", None)
    return value is None


def _write_parquet(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    text_columns = [column.name for column in schema if column.type == pa.string()]

    def with_text_as_utf8(row: Row) -> Row:
        row = dict(row)
        for name in text_columns:
            if row.get(name) is not None:
                row[name] = to_text(row[name]).encode(errors=_ESCAPE_SURROGATES)
        return row

    remaining_rows = map(with_text_as_utf8, rows)
    with ParquetWriter(path, schema) as writer:
        while batch := list(itertools.islice(remaining_rows, _PARQUET_ROWS_PER_BATCH)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


_WRITERS: dict[str, Callable[[Path, pa.Schema, Iterable[Row]], None]] = {
    ".csv": _write_csv,
    ".tsv": functools.partial(_write_csv, delimiter="\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
    ".xlsx": _write_excel,
    ".parquet": _write_parquet,
}
