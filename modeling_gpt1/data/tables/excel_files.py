"""Reads a sheet of an Excel workbook with openpyxl."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from .cells import Formula, is_blank, to_text
from .grids import TITLE_SEARCH_ROWS, GridRows, GridTable
from .usual_names import is_usual_name

logger = logging.getLogger(__name__)

_FORMULA_TYPE = "f"
_TEXT_TYPES = ("s", "str", "inlineStr")


class ExcelTable(GridTable):
    option_names = ("skip_rows", "column_names", "sheet")
    allows_cells_beyond_header = True

    def _grid_rows(self) -> GridRows:
        # openpyxl gives either the formulas or their stored results. The first shows which cells should
        # have a result. The second reading is lazy, so it starts only if the sheet has a formula.
        rows_of_results = self._rows_of_cells(data_only=True)
        for number, cells in self._rows_of_cells(data_only=False):
            results = cells
            if any(cell.data_type == _FORMULA_TYPE for cell in cells):
                results = next(row for other_number, row in rows_of_results if other_number == number)
            values = list(map(_cell_value, cells, results))
            is_blank_line = all(value is None for value in values)
            yield number, [] if is_blank_line else values

    @property
    def header_number(self) -> int:
        return next(number for number, cells in self._grid_rows() if not all(map(is_blank, cells)))

    def row_numbers(self) -> list[int]:
        """Return the place in the sheet of each of `all_rows`."""
        return [number for number, _ in self._numbered_rows()]

    def filled_sheets(self) -> list[str]:
        with self._open_sheets() as sheets:
            return [name for name, sheet in sheets.items() if _has_values(sheet)]

    def _top_rows(self) -> list[list[str]]:
        sheet_name = self.sheet_name
        with self._open_sheets() as sheets:
            return _top_rows(sheets[sheet_name])

    def _rows_of_cells(self, data_only: bool) -> GridRows:
        sheet_name = self.sheet_name
        first_row = self._rows_above_header + 1
        with self._open_sheets(data_only) as sheets:
            yield from enumerate(sheets[sheet_name].iter_rows(min_row=first_row), start=first_row)

    @cached_property
    def sheet_name(self) -> str:
        """Choose the sheet that the options name, or else the only one that is plainly the table."""
        with self._open_sheets() as sheets:
            names = list(sheets)
        if self.options.sheet in names:
            return self.options.sheet
        candidates = self.filled_sheets() or names[:1]
        if self.options.sheet is None and len(candidates) == 1:
            return candidates[0]
        if self.options.sheet is None and (name := self._sheet_beside_notes()):
            logger.info(f"{self.name}: reading the sheet {name!r}, the only one with a usual name in its header.")
            return name
        raise ValueError(f"{self.name} has the sheets {names}. Choose one with --sheet.")

    def _sheet_beside_notes(self) -> str | None:
        """Return the longest sheet, if it alone has a usual name near its top. A legend may have one too."""
        with self._open_sheets() as sheets:
            named = [name for name, sheet in sheets.items() if any(map(is_usual_name, chain(*_top_rows(sheet))))]
            if len(named) != 1:
                return None
            lengths = {name: sum(map(any, sheet.iter_rows(values_only=True))) for name, sheet in sheets.items()}
        return named[0] if lengths[named[0]] == max(lengths.values()) else None

    @contextmanager
    def _open_sheets(self, data_only: bool = False) -> Iterator[dict[str, Any]]:
        with self.path.open("rb") as file:
            try:
                with closing(openpyxl.load_workbook(file, read_only=True, data_only=data_only)) as book:
                    for sheet in book.worksheets:
                        sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
                    yield {sheet.title: sheet for sheet in book.worksheets}
            except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise.
                raise ValueError(f"{self.name} is not a valid {self.path.suffix} file: {error}") from error


def _top_rows(sheet: Any) -> list[list[str]]:
    return [[to_text(value) for value in row] for row in sheet.iter_rows(max_row=TITLE_SEARCH_ROWS, values_only=True)]


def _has_values(sheet: Any) -> bool:
    return any(any(row) for row in sheet.iter_rows(values_only=True))


def _cell_value(cell: Any, result: Any) -> Any:
    """Return a cell's value. `result` is the same cell, read with stored results in place of formulas."""
    if result.data_type in _TEXT_TYPES:
        # openpyxl leaves in escapes such as `_x000D_`. Each is a UTF-16 unit, so two may make one character.
        units = unescape(result.value or "").encode("utf-16", "surrogatepass")
        return units.decode("utf-16", "surrogatepass")
    if cell.data_type == _FORMULA_TYPE and result.value is None:
        # An array formula is an object that holds its text.
        formula = getattr(cell.value, "text", cell.value)
        return Formula(str(formula))
    return result.value
