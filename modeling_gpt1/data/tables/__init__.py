"""Reads and writes tables as rows, which are dicts of cells. Nothing here knows of labels or models.

The `csv` and `json` modules, openpyxl and pyarrow do the parsing. pandas' readers are not used: they guess
types, so that `007` and `NA` would change, and they find neither a file's encoding nor a title above its
header.
"""

from .readers import TableSource, check_options_apply, is_list_of_texts, open_table
from .table import Row, Table, TableOptions
from .writers import check_writable, write_extended_table, write_table

__all__ = [
    "Row",
    "Table",
    "TableOptions",
    "TableSource",
    "check_options_apply",
    "check_writable",
    "is_list_of_texts",
    "open_table",
    "write_extended_table",
    "write_table",
]
