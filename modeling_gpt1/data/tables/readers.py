"""Opens a table from a file, a Python object or the Hub, with the reader for its format."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from datasets import Dataset, load_dataset
from datasets.exceptions import DatasetsError

from .class_folders import ClassFolders
from .csv_files import CsvTable
from .excel_files import ExcelTable
from .json_files import JsonTable
from .table import FileTable, Table, TableOptions
from .text_files import format_suffix, full_suffix, is_compressed
from .typed_tables import DatasetTable, FrameTable, HubTable, ListTable, ParquetTable

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Dataset | Sequence[Mapping[str, Any]]

READERS: dict[str, type[FileTable]] = {
    ".csv": CsvTable,
    ".tsv": CsvTable,
    ".json": JsonTable,
    ".jsonl": JsonTable,
    ".ndjson": JsonTable,
    ".xlsx": ExcelTable,
    ".xlsm": ExcelTable,
    ".parquet": ParquetTable,
}
_SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
_DOCUMENT_SUFFIXES = (".doc", ".docx", ".pdf", ".epub")
_BINARY_SUFFIXES = (".arrow", ".feather", ".pkl", ".zip", ".tar", ".tgz", ".7z", ".rar", ".zst", ".lz4")

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
HUB_ERRORS = (OSError, ValueError, RuntimeError, DatasetsError)


def open_table(source: Any, options: TableOptions, name: str = "the table") -> Table:
    """Open a path, a DataFrame, a `Dataset` or a list of dicts. Messages call a Python object `name`."""
    table: Table
    if isinstance(source, str | os.PathLike):
        table = _open_file(source, options)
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

    columns = table.columns  # Reading them now finds a broken table before any other work is done.
    if table.path and not columns:
        where = " below --skip_rows" if options.skip_rows else ""
        raise ValueError(f"{table.name} is empty{where}.")
    return table


def _open_file(source: str | os.PathLike[str], options: TableOptions) -> Table:
    path = Path(source).expanduser()
    if path.is_dir():
        return ClassFolders(path, options)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {source}.")
    reader = reader_for(path) or CsvTable
    return reader(path, options)


def reader_for(path: Path) -> type[FileTable] | None:
    """Return the reader for a file's suffix, or `None` for plain text. Refuse other formats."""
    suffix = format_suffix(path)
    reader = READERS.get(suffix)
    is_compressed_binary = is_compressed(path) and reader in (ExcelTable, ParquetTable)
    if suffix in _SPREADSHEET_SUFFIXES:
        raise ValueError(f"{path} is a {suffix} file. Open it in a spreadsheet program, and save it as .xlsx.")
    if suffix in _DOCUMENT_SUFFIXES or suffix in _BINARY_SUFFIXES or is_compressed_binary:
        raise ValueError(
            f"{path} is a {full_suffix(path)} file. Unpack it, or save it as .txt, .csv, .jsonl, .xlsx or .parquet."
        )
    return reader


def is_hub_id(source: Any) -> bool:
    """Tell whether a source has the form `user/name`, and is neither a file nor a mistyped file name."""
    if not isinstance(source, str) or not HUB_ID.fullmatch(source):
        return False
    path = Path(source)
    has_file_suffix = is_compressed(path) or re.search(r"\.[a-z]{3,7}$", source)
    return not has_file_suffix and not path.exists()


def open_hub_tables(hub_id: str, options: TableOptions) -> dict[str, Table]:
    """Open each split of a dataset on the Hub."""
    try:
        splits = load_dataset(hub_id, options.dataset_config)
    except HUB_ERRORS as error:
        raise OSError(f"{hub_id} is not a file, and could not be loaded from the Hub: {error}") from error
    return {split: HubTable(rows, f"{hub_id}, {split}") for split, rows in splits.items()}


def is_list_of_texts(source: Any) -> bool:
    """Tell a list, an array or a Series of texts from a table. Refuse a string that names no file."""
    # Unlike `Path.exists`, this one accepts a string that is too long for a path.
    if isinstance(source, str) and not os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111
        raise FileNotFoundError(f"There is no file {source[:200]}. In Python, a text goes in a list.")
    if isinstance(source, pd.DataFrame | Dataset | Mapping | Iterator):
        return False
    if not pd.api.types.is_list_like(source, allow_sets=False):
        return False
    return not any(isinstance(item, Mapping) for item in source)


def check_options_apply(options: TableOptions, tables: Iterable[Table]) -> None:
    """Refuse an option that has an effect on none of the tables."""
    tables = list(tables)
    for option in options.given():
        if not any(table.takes(option) for table in tables):
            names = " or ".join(dict.fromkeys(table.name for table in tables))
            raise ValueError(f"--{option} does not apply to {names or 'a run that reads no table'}. Leave it out.")
