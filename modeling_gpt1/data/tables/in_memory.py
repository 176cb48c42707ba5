"""Tables that are already Python objects: a `Dataset`, a DataFrame, or a list of rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset

from .cells import MOST_LEVELS, TOO_DEEP
from .table import NumberedRows, Table


def _plain(place: str, value: Any, level: int = 1) -> Any:
    """Python's own types for numpy's, and `None` for each of pandas' missing values."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.array([value])[0]
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if not isinstance(value, Mapping | list | tuple):
        return None if pd.isna(value) is True else value
    if level > MOST_LEVELS:
        raise ValueError(f"{place}: {TOO_DEEP}.")
    if isinstance(value, Mapping):
        return {str(key): _plain(place, item, level + 1) for key, item in value.items()}
    return [_plain(place, item, level + 1) for item in value]


class ListTable(Table):
    def __init__(self, rows: Sequence[Mapping[Any, Any]], name: str) -> None:
        self.name, self.rows = name, rows

    def _rows(self) -> NumberedRows:
        for number, row in enumerate(self.rows, 1):
            if not isinstance(row, Mapping):
                raise TypeError(f"{self._place(number)} is a {type(row).__name__}, not a dict of named columns.")
            yield number, _plain(self._place(number), row)


class FrameTable(Table):
    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        # A named index is a column, as in the files that pandas writes.
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self.name, self.frame = name, frame.reset_index(levels) if levels else frame

    def _names(self) -> Iterable[str]:
        return map(str, self.frame.columns)

    def _rows(self) -> NumberedRows:
        for number, (_, *cells) in enumerate(self.frame.itertuples(name=None), 1):
            yield number, _plain(self._place(number), dict(zip(self.columns, cells, strict=True)))


class DatasetTable(Table):
    def __init__(self, dataset: Dataset, name: str, heeded: tuple[str, ...] = ()) -> None:
        self.name, self.dataset, self.heeded = name, dataset, heeded

    def _names(self) -> list[str]:
        return self.dataset.column_names

    def _features(self) -> dict[str, Any]:
        return self.dataset.features

    def _rows(self) -> NumberedRows:
        batches = self.dataset.with_format("arrow").iter(64)  # which gives no tensors, and decodes no images
        return enumerate((row for batch in batches for row in batch.to_pylist()), 1)
