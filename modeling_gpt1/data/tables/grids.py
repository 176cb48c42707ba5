"""Finds the header of a CSV file or an Excel sheet, and names the cells under it."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from .cells import is_blank, to_text
from .table import UNNAMED_INDEX, FileTable, NumberedRows
from .usual_names import is_usual_name

logger = logging.getLogger(__name__)

GridRows = Iterator[tuple[int, list[Any]]]  # Each row has the number that a spreadsheet would show.

TITLE_SEARCH_ROWS = 20


class GridTable(FileTable):
    """A format defines `_grid_rows` and `_top_rows`."""

    # In a sheet, a cell beyond the header is a further column. In a CSV file, it is the sign of a broken
    # row.
    allows_cells_beyond_header = False

    def _grid_rows(self) -> GridRows:
        """Yield the rows that follow `_rows_above_header`. A blank line has no cells."""
        raise NotImplementedError

    def _top_rows(self) -> list[list[str]]:
        """Return the first `TITLE_SEARCH_ROWS` rows of the file."""
        raise NotImplementedError

    def _column_names(self) -> list[str]:
        return list(self._names_by_position.values())

    def _numbered_rows(self) -> NumberedRows:
        header, body = self._header_and_body()
        header_names = set(header) - {""}
        width = max(self._names_by_position, default=-1) + 1
        blank_lines = []
        for number, cells in body:
            if not cells:
                blank_lines.append(number)
                continue
            # Blank lines are rows only if another row follows them.
            for blank_line in blank_lines:
                yield blank_line, dict.fromkeys(self.columns)
            blank_lines = []

            # Files that were joined repeat their header.
            if len(header_names) > 1 and set(_as_names(cells)) - {""} == header_names:
                self._check_same_header(number, header, _as_names(cells))
                continue
            if not all(map(is_blank, cells[width:])):
                raise ValueError(
                    f"{self._place(number)}: {len(cells)} fields under a header of {width}. "
                    "Put quotes around a text that holds the delimiter, or pass --delimiter or --skip_rows."
                )
            padded = cells + [None] * (width - len(cells))
            yield number, {name: padded[position] for position, name in self._names_by_position.items()}

    def _check_same_header(self, number: int, header: list[str], second_header: list[str]) -> None:
        for name, second_name in itertools.zip_longest(header, second_header, fillvalue=""):
            if name != second_name:
                raise ValueError(
                    f"{self._place(number)} is a second header, with the columns in other places. "
                    "Give the joined tables the same layout."
                )

    def _header_and_body(self) -> tuple[list[str], GridRows]:
        rows = self._grid_rows()
        if self.options.column_names:
            return list(self.options.column_names), rows
        for _, cells in rows:
            if not all(map(is_blank, cells)):
                return _as_names(cells), rows
        return [], rows

    @cached_property
    def _names_by_position(self) -> dict[int, str]:
        """Name the columns. One that has no name in the header gets one, unless it is empty too."""
        header, body = self._header_and_body()
        names = {position: name for position, name in enumerate(header) if name}
        if all(header) and not self.allows_cells_beyond_header:
            return names

        width = None if self.allows_cells_beyond_header else len(header)
        filled: set[int] = set()
        for _, cells in body:
            filled.update(position for position, cell in enumerate(cells[:width]) if not is_blank(cell))
        for position in filled - names.keys():
            is_index = position == 0 and UNNAMED_INDEX not in header
            names[position] = UNNAMED_INDEX if is_index else f"column_{position + 1}"
        return dict(sorted(names.items()))

    @cached_property
    def _rows_above_header(self) -> int:
        if self.options.skip_rows or self.options.column_names:
            return self.options.skip_rows
        count = _count_title_rows(self._top_rows())
        if count:
            logger.info(f"{self.name}: the header is row {count + 1}, and the rows above it are taken for a title.")
        return count


def _as_names(cells: list[Any]) -> list[str]:
    return [to_text(cell).strip() for cell in cells]


def _count_title_rows(rows: Sequence[Sequence[str]]) -> int:
    """Count the rows above the header, given the first rows of a file.

    The header is the first row that is not empty, unless that has no usual column name and a later row
    shows two of three signs: it has a usual name, it follows an empty row, and the table becomes wider
    there. Becoming three or more cells wide for three rows is enough by itself.
    """
    widths = [len([cell for cell in row if cell.strip()]) for row in rows]
    has_usual_name = [any(map(is_usual_name, row)) for row in rows]
    filled = [index for index, width in enumerate(widths) if width]
    if not filled or has_usual_name[filled[0]]:
        return 0

    for index in filled[1:]:
        follows_empty_row = widths[index - 1] == 0
        is_first_wide_row = widths[index] > 1 and max(widths[:index]) == 1
        next_row_is_as_wide = index + 1 < len(rows) and widths[index + 1] >= widths[index]
        widens = is_first_wide_row and (next_row_is_as_wide or has_usual_name[index])
        signs = [has_usual_name[index], follows_empty_row, widens]
        first_widths = [width for width in widths[index:] if width][:3]
        is_plainly_a_table = widths[index] > 2 and min(first_widths) > 2 and max(first_widths) == widths[index]
        if signs.count(True) >= 2 or (is_first_wide_row and len(first_widths) > 1 and is_plainly_a_table):
            return index
    return 0
