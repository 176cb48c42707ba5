"""Writes rows as they come, in the format that the file's name asks for."""

import csv
import datetime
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

# A plain number is no formula, though it may start as one does.
_FORMULA = re.compile(r"(?![+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?\Z)(?:[\t\r]|\s*[=+\-@])")
_EXCEL_CHARACTERS, _EXCEL_ROWS = 32_767, 1_048_576
# What XML cannot hold or would change, and what would be taken for the escape that stands in for those.
_EXCEL_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def _defused(value: Any) -> str:
    text = to_text(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _write_delimited(path: Path, schema: pa.Schema, rows: Iterable[Row], delimiter: str = ",") -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(_defused, schema.names))
        writer.writerows([_defused(row.get(name)) for name in schema.names] for row in rows)


def _write_json_lines(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:  # which is JSON's escape too
        file.writelines(to_json(row) + "\n" for row in rows)


def _write_json(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write("[")
        file.writelines(("," if index else "") + "\n" + to_json(row) for index, row in enumerate(rows))
        file.write("\n]\n")


def _excel_has_a_type_for(value: Any) -> bool:
    if isinstance(value, int | float):
        return abs(value) < 10**15  # it keeps 15 digits, and has no NaN or infinity
    return value is None or (isinstance(value, datetime.date) and not getattr(value, "tzinfo", None))


def _write_excel(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any, number: int) -> Any:
        if _excel_has_a_type_for(value):
            return value
        text = _EXCEL_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", to_text(value))
        if len(text) > _EXCEL_CHARACTERS:
            raise ValueError(
                f"Excel cannot hold row {number}: a cell takes {_EXCEL_CHARACTERS:,} characters. Write .csv or .jsonl."
            )
        result = WriteOnlyCell(sheet, text)
        result.data_type, result.quotePrefix = "s", bool(_FORMULA.match(text))  # text, also once it is edited
        return result

    try:
        lines = itertools.chain([schema.names], ([row.get(name) for name in schema.names] for row in rows))
        for number, values in enumerate(lines, 1):
            if number > _EXCEL_ROWS:
                raise ValueError(f"Excel cannot hold more than {_EXCEL_ROWS:,} rows. Write .csv or .jsonl.")
            sheet.append([cell(value, number) for value in values])
    finally:
        book.save(path)  # which also removes openpyxl's temporary file


def _write_parquet(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    def utf8(value: Any) -> bytes:
        return to_text(value).encode(errors="backslashreplace")

    texts = [column.name for column in schema if column.type == pa.string()]
    rows = (row | {name: utf8(row[name]) for name in texts if row.get(name) is not None} for row in rows)
    with ParquetWriter(path, schema) as writer:
        while batch := list(itertools.islice(rows, 4096)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


_WRITERS: dict[str, Callable[[Path, pa.Schema, Iterable[Row]], None]] = {
    ".csv": _write_delimited,
    ".tsv": lambda path, schema, rows: _write_delimited(path, schema, rows, "\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
    ".xlsx": _write_excel,
    ".parquet": _write_parquet,
}


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"Cannot write {path}: its name must end in one of {', '.join(_WRITERS)}.")


def write_table(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    """The file appears only once it is whole. Only Parquet heeds the schema's types: elsewhere a list is JSON."""
    check_writable(path)
    with replacing(path) as partial:
        _WRITERS[path.suffix.lower()](partial, schema, rows)
