"""Reads Parquet, a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from datasets import Features
from pyarrow.parquet import ParquetFile

from .table import FileTable, NumberedRows


class ParquetTable(FileTable):
    @contextmanager
    def _open(self) -> Iterator[ParquetFile]:
        with self.path.open("rb") as file:
            try:
                yield ParquetFile(file, buffer_size=2**20, pre_buffer=False)  # else a whole row group is held
            except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
                raise ValueError(f"{self.name} is not a valid .parquet file: {error}") from error

    @property
    def schema(self) -> pa.Schema:
        with self._open() as file:
            return file.schema_arrow

    def _names(self) -> list[str]:
        return self.schema.names

    def _features(self) -> dict[str, Any]:
        return Features.from_arrow_schema(self.schema) if b"huggingface" in (self.schema.metadata or ()) else {}

    def _rows(self) -> NumberedRows:
        with self._open() as file:
            yield from enumerate((row for batch in file.iter_batches(64) for row in batch.to_pylist()), 1)
