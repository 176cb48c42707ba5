"""Adds a head's predictions to a table, a chunk of rows at a time."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..data.tables.columns import ColumnOptions, empty_column, find_texts, read_texts
from ..data.tables.labels import choice_names
from ..data.tables.readers import Row, Table
from ..data.tables.writers import write_table
from ..data.transformations import count_tokens, encode
from ..training.trained import TrainedHead

logger = logging.getLogger(__name__)

_ROWS_PER_CHUNK, _CHARACTERS_PER_CHUNK = 2048, 2**24  # sorted by length within a chunk


class _Predictor:
    def __init__(self, head: TrainedHead, table: Table, options: ColumnOptions, batch_size: int, prefix: str) -> None:
        self.head, self.table, self.batch_size = head, table, batch_size
        self.transform = head.transform(table, options)
        self.roles = find_texts(table, self.transform, options, head.columns)
        # A first pass finds a broken row before any work is done, and counts the rows and choices.
        self.rows = choices = self.empty = self.cut = 0
        for place, row in table:
            self.rows, choices = self.rows + 1, max(choices, len(read_texts(place, row, self.roles).get("choices", ())))
        self.names = choice_names(head.labels[0], choices) if head.labels and head.is_multiple_choice else head.labels
        self.added = {f"{prefix}prediction": pa.float64() if self.names is None else pa.string()}
        self.added |= {f"{prefix}probability_{name}": pa.float64() for name in self.names or ()}
        if taken := [name for name in self.added if name in table.columns]:
            raise ValueError(f"{table.name} already has a column {taken[0]!r}. Name the new ones with --output_prefix.")

    def __iter__(self) -> Iterator[Row]:
        chunk, size = [], 0
        for place, row in tqdm(self.table, "Predicting", self.rows, unit=" rows", disable=None):
            chunk.append((row, read_texts(place, row, self.roles)))
            size += sum(len(value) for value in row.values() if isinstance(value, str))
            if len(chunk) == _ROWS_PER_CHUNK or size > _CHARACTERS_PER_CHUNK:
                yield from self._predict(chunk)
                chunk, size = [], 0
        yield from self._predict(chunk)

    def _predict(self, chunk: list[tuple[Row, dict[str, Any]]]) -> Iterator[Row]:
        filled = {i: texts for i, (_, texts) in enumerate(chunk) if empty_column(texts, self.roles) is None}
        self.empty += len(chunk) - len(filled)
        logits = dict(zip(filled, self._logits(list(filled.values())), strict=True))
        for index, (row, _) in enumerate(chunk):
            values: list[Any] = [None] * len(self.added)
            if index in logits and self.names is None:
                values = [round(logits[index].item(), 6)]
            elif index in logits and self.names:
                values = [
                    self.names[int(logits[index].argmax())],
                    *(round(p, 6) for p in logits[index].softmax(0).tolist()),
                ]
            yield row | dict(zip(self.added, values, strict=True))

    def _logits(self, texts: list[dict[str, Any]]) -> list[Tensor]:
        if not texts:
            return []
        model, tokenizer = self.head.model, self.head.tokenizer
        options = {"max_length": model.config.max_position_embeddings}
        if self.head.is_multiple_choice:
            options["num_choices"] = len(self.names or ())
        encoded = encode(self.transform, tokenizer, {name: [x[name] for x in texts] for name in texts[0]}, **options)
        self.cut += sum(encoded.truncated)
        examples = encoded["input_ids"]
        logits: dict[int, Any] = {}
        order = iter(sorted(range(len(examples)), key=lambda index: -count_tokens(examples[index])))
        while batch := list(itertools.islice(order, self.batch_size)):
            rows = [row for i in batch for row in (examples[i] if self.head.is_multiple_choice else [examples[i]])]
            padded = tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(model.device)
            shape = (len(batch), -1) if self.head.is_multiple_choice else (len(batch),)
            with torch.inference_mode():
                inputs = {name: values.unflatten(0, shape) for name, values in padded.items()}
                output = model(**inputs, packing=model.config.packing is not False)
            logits.update(zip(batch, output.logits.float().cpu(), strict=True))
        return [logits[index] for index in range(len(examples))]


def predict_file(
    head: TrainedHead, table: Table, output: Path, options: ColumnOptions, batch_size: int = 32, prefix: str = ""
) -> int:
    """Write every row and column of `table`, then `prediction` and the probabilities. Return the number of rows."""
    if table.path and output.exists() and output.samefile(table.path):
        raise ValueError(f"{output} is the input file. Write the predictions to another.")
    predictor = _Predictor(head, table, options, batch_size, prefix)
    write_table(output, pa.schema([*table.schema, *predictor.added.items()]), predictor)
    if predictor.cut:
        logger.warning(f"Cut {predictor.cut:,} of {predictor.rows:,} texts to fit the model's context.")
    if predictor.empty:
        logger.warning(f"{predictor.empty:,} row(s) have an empty text, and got no prediction.")
    return predictor.rows
