"""Reads a sheet of an Excel workbook."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from .cells import Formula, to_text
from .grids import GridTable, Records
from .titles import ROWS_TO_SEARCH


class ExcelTable(GridTable):
    heeded = ("skip_rows", "column_names", "sheet")
    is_ragged = True

    @contextmanager
    def _sheets(self, data_only: bool = False) -> Iterator[dict[str, Any]]:
        with self.path.open("rb") as file:
            try:
                with closing(openpyxl.load_workbook(file, read_only=True, data_only=data_only)) as book:
                    for sheet in book.worksheets:
                        sheet.reset_dimensions()  # some programs store a wrong size, which would hide rows
                    yield {sheet.title: sheet for sheet in book.worksheets}
            except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
                raise ValueError(f"{self.name} is not a valid {self.path.suffix} file: {error}") from error

    @cached_property
    def _title(self) -> str:
        with self._sheets() as sheets:
            filled = [name for name, sheet in sheets.items() if any(map(any, sheet.iter_rows(values_only=True)))]
        chosen = [self.options.sheet] if self.options.sheet is not None else filled or list(sheets)[:1]
        if len(chosen) != 1 or chosen[0] not in sheets:
            raise ValueError(f"{self.name} has the sheets {list(sheets)}. Choose one with --sheet.")
        return chosen[0]

    def _first_rows(self) -> list[list[str]]:
        title = self._title
        with self._sheets() as sheets:
            rows = sheets[title].iter_rows(max_row=ROWS_TO_SEARCH, values_only=True)
            return [[to_text(cell) for cell in row] for row in rows]

    def _cells(self, data_only: bool) -> Records:
        title, first = self._title, self._rows_above_header + 1
        with self._sheets(data_only) as sheets:
            yield from enumerate(sheets[title].iter_rows(first), first)

    def _records(self) -> Records:
        # openpyxl gives the formulas or their stored values. The second reading starts only if there is a formula.
        stored = self._cells(data_only=True)
        for number, cells in self._cells(data_only=False):
            has_formula = any(cell.data_type == "f" for cell in cells)
            results = next(row for other, row in stored if other == number) if has_formula else cells
            values = list(map(_value, cells, results))
            yield number, values if any(value is not None for value in values) else []


def _value(cell: Any, result: Any) -> Any:
    if result.data_type in ("s", "str", "inlineStr"):
        # `_x000D_` is a carriage return. Such escapes stand for UTF-16 units, so two may make one character.
        return unescape(result.value or "").encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if cell.data_type == "f" and result.value is None:
        return Formula(str(getattr(cell.value, "text", cell.value)))
    return result.value
