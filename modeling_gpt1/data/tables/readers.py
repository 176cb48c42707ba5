"""Opens a user's table, from a file, a Python object or the Hub, with the reader for its kind."""

import os
import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
from datasets import Dataset, load_dataset
from datasets.exceptions import DatasetsError

from .delimited import DelimitedTable
from .excel import ExcelTable
from .in_memory import DatasetTable, FrameTable, ListTable
from .json_files import JsonTable
from .parquet import ParquetTable
from .table import FileTable, Row, Table, TableOptions
from .text_files import format_suffix, is_compressed

__all__ = ["Row", "Table", "TableOptions", "check_heeded", "hub_tables", "is_hub_id", "open_table"]

READERS: dict[str, type[FileTable]] = {
    **dict.fromkeys([".csv", ".tsv"], DelimitedTable),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], JsonTable),
    **dict.fromkeys([".xlsx", ".xlsm"], ExcelTable),
    ".parquet": ParquetTable,
}
_UNREADABLE = ".xls .xlsb .ods .numbers .doc .docx .pdf .epub .arrow .feather .pkl .zip .tar .tgz .7z .rar .zst .lz4"


def reader_for(path: Path) -> type[FileTable] | None:
    """`None` for plain text. A file that can only be misread is refused."""
    suffix = format_suffix(path)
    if suffix in _UNREADABLE.split() or (is_compressed(path) and READERS.get(suffix) in (ExcelTable, ParquetTable)):
        kind = suffix + path.suffix * is_compressed(path)
        raise ValueError(f"{path} is a {kind} file. Unpack it, or save it as .txt, .csv, .jsonl, .xlsx or .parquet.")
    return READERS.get(suffix)


def open_table(source: Any, options: TableOptions, name: str = "the table") -> Table:
    """`source` is a path, a DataFrame, a `Dataset` or a list of dicts. Messages call all but a path `name`."""
    table: Table
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            raise IsADirectoryError(f"{source} is a folder. Name a file in it.")
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {source}.")
        table = (reader_for(path) or DelimitedTable)(path, options)
    elif isinstance(source, pd.DataFrame):
        table = FrameTable(source, name)
    elif isinstance(source, Dataset):
        table = DatasetTable(source, name)
    elif isinstance(source, list | tuple):
        table = ListTable(source, name)
    else:
        raise TypeError(
            f"Expected a path, a DataFrame, a Dataset or a list of dicts as {name}, not a {type(source).__name__}."
        )
    if not table.columns and table.path:
        raise ValueError(f"{table.name} is empty{' below --skip_rows' if options.skip_rows else ''}.")
    return table


def is_hub_id(name: str) -> bool:
    """Of the form `user/name`, and not what a mistyped file would be."""
    path = Path(name).expanduser()
    is_file = path.exists() or is_compressed(path) or re.search(r"\.[a-z]{3,7}$", name)
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not is_file


def hub_tables(name: str, options: TableOptions) -> dict[str, Table]:
    """A data set's splits."""
    try:
        splits = load_dataset(name, options.dataset_config)
    except (OSError, ValueError, RuntimeError, DatasetsError) as error:
        raise OSError(f"{name} is no file, and could not be loaded from the Hub: {error}") from error
    return {split: DatasetTable(rows, f"{name}, {split}", ("dataset_config",)) for split, rows in splits.items()}


def check_heeded(options: TableOptions, tables: Iterable[Table]) -> None:
    """Refuse an option that applies to none of the tables."""
    tables = list(tables)
    for option in fields(options):
        if getattr(options, option.name) != option.default and not any(option.name in t.heeded for t in tables):
            names = " or ".join(dict.fromkeys(table.name for table in tables)) or "a run that reads no table of yours"
            raise ValueError(f"--{option.name} does not apply to {names}. Leave it out.")
