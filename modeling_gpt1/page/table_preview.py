"""Looks at an uploaded table: its sheets, its first rows, and the columns that the model would read."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from ..data.columns import ColumnOptions, Roles, find_text_columns
from ..data.tables import TableOptions, open_table
from ..data.tables.cells import to_text
from ..data.tables.excel_files import ExcelTable
from ..data.tables.readers import reader_for
from ..inference.head import Head

_SHOWN_ROWS = 5
_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Preview:
    """`roles` is empty if the columns' names do not show which of them the model should read."""

    columns: list[str]
    rows: list[list[str]]
    roles: Roles

    @classmethod
    def of(cls, path: Path, sheet: str | None, head: Head) -> "Preview":
        table = open_table(path, TableOptions(sheet=sheet))
        first_rows = [row for _, row in itertools.islice(table, _SHOWN_ROWS)]
        cells = [[to_text(row.get(name))[:_SHOWN_CHARACTERS] for name in table.columns] for row in first_rows]
        options = ColumnOptions()
        try:
            roles = find_text_columns(table, head.transformation(table, options), options, head.columns)
        except ValueError:
            roles = {}
        return cls(table.columns, cells, roles)

    @property
    def free_prefix(self) -> str:
        """Return a prefix with which no new column has the name of an old one, as in a file that is uploaded again."""
        prefix = ""
        while any(
            name.startswith((f"{prefix}prediction", f"{prefix}probability_", f"{prefix}score_"))
            for name in self.columns
        ):
            prefix += "new_"
        return prefix


def list_sheets(path: Path) -> list[str]:
    """Return a workbook's sheets that are not empty. Any other file has none."""
    return ExcelTable(path, TableOptions()).filled_sheets() if reader_for(path) is ExcelTable else []
