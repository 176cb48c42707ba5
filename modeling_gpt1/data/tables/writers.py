"""Streams rows into a file, in the format that the file's suffix names."""

import csv
import datetime
import functools
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell
from pyarrow.parquet import ParquetWriter

from ...support.files import replacing
from .cells import looks_like_formula, to_json, to_text
from .csv_files import CsvForm, CsvTable
from .excel_files import ExcelTable
from .table import Row, Table
from .text_files import format_suffix
from .workbooks import add_columns

logger = logging.getLogger(__name__)

_MOST_EXCEL_CHARACTERS = 32_767
_MOST_EXCEL_ROWS = 1_048_576
# These are the characters that XML cannot hold or would change, and a `_` that would read as the start of
# an escape.
_NEEDS_EXCEL_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")

_PLAIN_FORM = CsvForm()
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


def write_extended_table(path: Path, table: Table, new_columns: dict[str, pa.DataType], rows: Iterable[Row]) -> None:
    """Write all of a table's rows with further columns. In the table's own format, the file keeps its form.

    What the format cannot hold is refused before the first of `rows` is asked for.
    """
    check_writable(path)
    schema = pa.schema([*table.schema, *new_columns.items()])
    suffix = path.suffix.lower()
    is_same_format = table.path is not None and format_suffix(table.path) == suffix
    with replacing(path) as partial_path:
        if is_same_format and isinstance(table, ExcelTable) and not table.options.column_names:
            _extend_workbook(partial_path, table, list(new_columns), rows)
        elif is_same_format and isinstance(table, CsvTable):
            _write_csv(partial_path, schema, rows, "\t" if suffix == ".tsv" else ",", table.form, new_columns)
        else:
            if suffix == ".xlsx":
                _check_fits_excel(table)
            _WRITERS[suffix](partial_path, schema, rows)


def _write_csv(
    path: Path,
    schema: pa.Schema,
    rows: Iterable[Row],
    delimiter: str = ",",
    form: CsvForm = _PLAIN_FORM,
    new_columns: Collection[str] = (),
) -> None:
    names = schema.names
    delimiter = form.delimiter or delimiter
    guarded = []

    def cell(name: str, value: Any) -> str:
        text = to_text(value)
        if delimiter == ";" and name in new_columns and isinstance(value, float):
            text = text.replace(".", ",")  # Where Excel writes semicolons, it reads decimal commas.
        if not looks_like_formula(text):
            return text
        guarded.append(text[:30])
        return f"'{text}"

    with path.open("w", encoding=form.encoding, errors=_ESCAPE_SURROGATES, newline="") as file:
        file.write(form.preamble)
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow([cell(name, name) for name in names])
        for row in rows:
            writer.writerow([cell(name, row.get(name)) for name in names])
    if guarded and new_columns:
        logger.warning(
            f"{len(guarded):,} cell(s), such as {guarded[0]!r}, begin with an apostrophe in the new file, "
            "so that a spreadsheet does not run them as formulas."
        )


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
            sheet.append([_excel_cell(sheet, row.get(name), row_number) for name in names])
    finally:
        book.save(path)  # Only saving removes openpyxl's temporary file.


def _excel_cell(sheet: Any, value: Any, row_number: int) -> Any:
    """Keep a value that Excel has a type for, and make a text cell of any other."""
    if _excel_has_type_for(value):
        return value
    text = _excel_text(value, row_number)
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl would store `=1+1` as a formula.
    cell.quotePrefix = looks_like_formula(text)  # With this, it stays text when someone edits it.
    return cell


def _extend_workbook(path: Path, table: ExcelTable, names: list[str], rows: Iterable[Row]) -> None:
    def cells(values: list[Any], number: int) -> list[Any]:
        return [value if _excel_has_type_for(value) else _excel_text(value, number) for value in values]

    cells_by_row = {table.header_number: cells(names, table.header_number)}
    for number, row in zip(table.row_numbers(), rows, strict=True):
        cells_by_row[number] = cells([row[name] for name in names], number)
    add_columns(table.path, table.sheet_name, path, cells_by_row)


def _check_fits_excel(table: Table) -> None:
    for row_number, (_, row) in enumerate(table.all_rows(), start=2):
        for value in row.values():
            _excel_text(value, row_number)


def _excel_text(value: Any, row_number: int) -> str:
    if row_number > _MOST_EXCEL_ROWS:
        raise ValueError(f"Excel cannot hold more than {_MOST_EXCEL_ROWS:,} rows. Write .csv or .jsonl.")
    text = _NEEDS_EXCEL_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", to_text(value))
    if len(text) > _MOST_EXCEL_CHARACTERS:  # openpyxl would silently cut it.
        raise ValueError(
            f"Excel cannot hold row {row_number}: a cell takes at most {_MOST_EXCEL_CHARACTERS:,} characters. "
            "Write .csv or .jsonl."
        )
    return text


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
