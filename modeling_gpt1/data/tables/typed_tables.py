"""Reads the tables that need no parsing: a list of dicts, a DataFrame, a `Dataset` and a Parquet file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from datasets import Dataset, Features
from pyarrow.parquet import ParquetFile

from .cells import MOST_LEVELS, TOO_DEEP
from .table import FileTable, NumberedRows, Table

_ROWS_PER_BATCH = 64


class ListTable(Table):
    def __init__(self, rows: Sequence[Mapping[Any, Any]], name: str) -> None:
        self.rows = rows
        self.name = name

    def _numbered_rows(self) -> NumberedRows:
        for number, row in enumerate(self.rows, start=1):
            place = self._place(number)
            if not isinstance(row, Mapping):
                raise TypeError(f"{place} is a {type(row).__name__}, not a dict of named columns.")
            yield number, _to_python(place, row)


class FrameTable(Table):
    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        # A named index is a column, as in the files that pandas writes.
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self.frame = frame.reset_index(levels) if levels else frame
        self.name = name

    def _column_names(self) -> Iterable[str]:
        return map(str, self.frame.columns)

    def _numbered_rows(self) -> NumberedRows:
        for number, (_index, *cells) in enumerate(self.frame.itertuples(name=None), start=1):
            row = dict(zip(self.columns, cells, strict=True))
            yield number, _to_python(self._place(number), row)


class DatasetTable(Table):
    def __init__(self, dataset: Dataset, name: str) -> None:
        self.dataset = dataset
        self.name = name

    def _column_names(self) -> list[str]:
        return self.dataset.column_names

    def _features(self) -> dict[str, Any]:
        return self.dataset.features

    def _numbered_rows(self) -> NumberedRows:
        # Whatever format the user has set, Arrow's gives no tensors and decodes no images.
        return _number_arrow_rows(self.dataset.with_format("arrow").iter(_ROWS_PER_BATCH))


class HubTable(DatasetTable):
    option_names = ("dataset_config",)


class ParquetTable(FileTable):
    @property
    def schema(self) -> pa.Schema:
        with self._open() as file:
            return file.schema_arrow

    def _column_names(self) -> list[str]:
        return self.schema.names

    def _features(self) -> dict[str, Any]:
        schema = self.schema
        is_from_datasets = b"huggingface" in (schema.metadata or ())
        return Features.from_arrow_schema(schema) if is_from_datasets else {}

    def _numbered_rows(self) -> NumberedRows:
        with self._open() as file:
            yield from _number_arrow_rows(file.iter_batches(_ROWS_PER_BATCH))

    @contextmanager
    def _open(self) -> Iterator[ParquetFile]:
        with self.path.open("rb") as file:
            try:
                # By default, pyarrow would hold a whole row group in memory.
                yield ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
                raise ValueError(f"{self.name} is not a valid .parquet file: {error}") from error


def _number_arrow_rows(batches: Iterable[Any]) -> NumberedRows:
    rows = (row for batch in batches for row in batch.to_pylist())
    return enumerate(rows, start=1)


def _to_python(place: str, value: Any, level: int = 1) -> Any:
    """Replace numpy's types by Python's, and each of pandas' missing values by `None`."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.array([value])[0]  # `tolist` would give a number of nanoseconds.
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if not isinstance(value, Mapping | list | tuple):
        return None if pd.isna(value) is True else value

    if level > MOST_LEVELS:
        raise ValueError(f"{place}: {TOO_DEEP}.")
    if isinstance(value, Mapping):
        return {str(key): _to_python(place, item, level + 1) for key, item in value.items()}
    return [_to_python(place, item, level + 1) for item in value]
