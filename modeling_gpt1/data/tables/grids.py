"""Makes a table of a grid of cells under a header, as CSV files and sheets are."""

import itertools
import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from .cells import is_blank, to_text
from .table import UNNAMED_INDEX, FileTable, NumberedRows
from .titles import count_title_rows

logger = logging.getLogger(__name__)

Records = Iterator[tuple[int, list[Any]]]  # a row's number, as a spreadsheet shows it, and its cells


def _as_names(cells: list[Any]) -> list[str]:
    return [to_text(cell).strip() for cell in cells]


class GridTable(FileTable):
    is_ragged = False  # whether a cell beyond the header is a further column, rather than the sign of a broken row

    def _records(self) -> Records:
        """Everything from the header on. A blank line has no cells."""
        raise NotImplementedError

    def _first_rows(self) -> list[list[str]]:
        """Return the rows among which a title may be."""
        raise NotImplementedError

    @cached_property
    def _rows_above_header(self) -> int:
        if self.options.skip_rows or self.options.column_names:
            return self.options.skip_rows
        if count := count_title_rows(self._first_rows()):
            logger.info(f"{self.name}: the header is row {count + 1}, and the rows above it are taken for a title.")
        return count

    def _split(self) -> tuple[list[str], Records]:
        """The header, and what is under it."""
        records = self._records()
        if self.options.column_names:
            return list(self.options.column_names), records
        return next((_as_names(cells) for _, cells in records if not all(map(is_blank, cells))), []), records

    @cached_property
    def _layout(self) -> dict[int, str]:
        """The columns' names by position. One with no name gets one, unless it is empty too."""
        header, records = self._split()
        names = {index: name for index, name in enumerate(header) if name}
        if len(names) < len(header) or self.is_ragged:
            width = None if self.is_ragged else len(header)
            used = {i for _, cells in records for i, cell in enumerate(cells[:width]) if not is_blank(cell)}
            names |= {index: f"column_{index + 1}" for index in used - set(names)}
            if 0 in used and not header[0] and UNNAMED_INDEX not in header:
                names[0] = UNNAMED_INDEX
        return dict(sorted(names.items()))

    def _names(self) -> list[str]:
        return list(self._layout.values())

    def _rows(self) -> NumberedRows:
        header, records = self._split()
        names, width = set(header) - {""}, max(self._layout, default=-1) + 1
        blank_lines = 0
        for number, cells in records:
            if not cells:  # a row only if another follows
                blank_lines += 1
                continue
            for blank in range(number - blank_lines, number):
                yield blank, dict.fromkeys(self.columns)
            blank_lines = 0
            if len(names) > 1 and set(texts := _as_names(cells)) - {""} == names:  # where two files were joined
                if any(ours != theirs for ours, theirs in itertools.zip_longest(header, texts, fillvalue="")):
                    raise ValueError(
                        f"{self._place(number)} is a second header, with the columns in other places. "
                        "Give the joined tables the same layout."
                    )
            elif not all(map(is_blank, cells[width:])):
                raise ValueError(
                    f"{self._place(number)}: {len(cells)} fields under a header of {width}. "
                    "Put a text that holds the separator in quotes, or pass --delimiter or --skip_rows."
                )
            else:
                yield number, {name: cells[i] if i < len(cells) else None for i, name in self._layout.items()}
