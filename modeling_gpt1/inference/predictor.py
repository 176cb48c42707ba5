"""Runs a head over a table a chunk at a time, so that the table may be larger than memory."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
from tqdm.auto import tqdm

from ..data.columns import (
    ColumnOptions,
    RowTexts,
    find_empty_column,
    find_label_columns,
    find_text_columns,
    read_texts,
)
from ..data.labels import choice_names
from ..data.tables import Row, Table
from ..data.vocabulary_check import check_readable
from ..metrics.problems import make_problem
from .head import Head

logger = logging.getLogger(__name__)

# A chunk ends at the first of these limits. Its rows are sorted by length before they are batched.
_ROWS_PER_CHUNK = 2048
_CHARACTERS_PER_CHUNK = 2**24
_NEW_CELLS_PER_CHUNK = 2**21


class _Example(NamedTuple):
    row: Row
    texts: RowTexts
    is_empty: bool


class Predictor:
    """Adds `new_columns` to each row of a table: the prediction, and the probabilities or scores."""

    def __init__(
        self,
        head: Head,
        table: Table,
        options: ColumnOptions,
        batch_size: int,
        prefix: str,
        on_rows: Callable[[int, int], Any] | None = None,
    ) -> None:
        self.head = head
        self.table = table
        self.batch_size = batch_size
        self.on_rows = on_rows
        self.num_done = 0
        self.transformation = head.transformation(table, options)
        label_columns = find_label_columns(table, options, {}) if options.label_column else []
        self.roles = find_text_columns(table, self.transformation, options, head.columns, label_columns)

        # Reading the table once beforehand also finds a broken row before the model does any work.
        self.num_rows = 0
        self.num_choices = 0
        self.num_empty = 0
        self.num_truncated = 0
        check_readable(head.tokenizer, self._count_and_read(), table.name)

        names = choice_names(head.names[0], self.num_choices) if head.has_choices else head.names
        self.problem = make_problem(head.problem_type, names, head.has_choices)
        self.prediction_column = f"{prefix}prediction"
        self.new_columns = {self.prediction_column: self.problem.answer_type}
        for name in self.problem.value_names:
            self.new_columns[prefix + name] = pa.float64()
        self._check_new_columns()

    def rows(self) -> Iterator[Row]:
        """Yield the table's rows with the new columns, in order. A row with no text has None in them."""
        with tqdm(desc="Predicting", total=self.num_rows, unit=" rows", delay=1, disable=None) as progress:

            def count(rows: int) -> None:
                progress.update(rows)
                self.num_done += rows
                if self.on_rows:
                    self.on_rows(self.num_done, self.num_rows)

            for chunk in self._chunks():
                texts = [example.texts for example in chunk if not example.is_empty]
                count(len(chunk) - len(texts))
                predictions = self._predict(texts, on_batch=count)
                for example in chunk:
                    new_cells = dict.fromkeys(self.new_columns) if example.is_empty else next(predictions)
                    yield example.row | new_cells

        if self.num_truncated:
            limit = self.head.max_length
            logger.warning(f"Cut {self.num_truncated:,} of {self.num_rows:,} texts to fit {limit} tokens.")
        if self.num_empty:
            logger.warning(f"{self.num_empty:,} row(s) have an empty text, and got no prediction.")

    def _count_and_read(self) -> Iterator[Any]:
        for example in self._examples():
            self.num_rows += 1
            self.num_choices = max(self.num_choices, len(example.texts.get("choices", [])))
            self.num_empty += example.is_empty
            yield from example.texts.values()

    def _check_new_columns(self) -> None:
        if len(set(self.problem.value_names)) < len(self.problem.value_names):
            raise ValueError("Two of the model's labels have the same name. Rename one in its id2label.")
        for name in self.new_columns:
            if name in self.table.columns:
                raise ValueError(f"{self.table.name} already has a column {name!r}. Pass --output_prefix.")

    def _examples(self) -> Iterator[_Example]:
        for place, row in self.table.all_rows():
            texts = read_texts(place, row, self.roles)
            is_empty = find_empty_column(texts, self.roles, self.transformation) is not None
            yield _Example(row, texts, is_empty)

    def _chunks(self) -> Iterator[list[_Example]]:
        most_rows = min(_ROWS_PER_CHUNK, _NEW_CELLS_PER_CHUNK // len(self.new_columns))
        chunk = []
        characters = 0
        for example in self._examples():
            chunk.append(example)
            characters += sum(len(cell) for cell in example.row.values() if isinstance(cell, str))
            if len(chunk) == most_rows or characters > _CHARACTERS_PER_CHUNK:
                yield chunk
                chunk = []
                characters = 0
        yield chunk

    def _predict(self, texts: list[RowTexts], on_batch: Callable[[int], Any]) -> Iterator[Row]:
        """Encode some rows' texts, run the model, and yield each row's new cells."""
        if not texts:
            return
        by_role = {role: [each[role] for each in texts] for role in texts[0]}
        encoded = self.transformation.encode(
            self.head.tokenizer, by_role, max_length=self.head.max_length, num_choices=self.num_choices
        )
        self.num_truncated += sum(encoded.truncated)

        logits = self.head.logits(encoded, self.batch_size, on_batch)
        guesses = self.problem.guesses(logits)
        values = self.problem.values(logits).round(6)
        for guess, row_values in zip(guesses, values, strict=True):
            cells = [self.problem.answer(guess), *row_values.tolist()]
            yield dict(zip(self.new_columns, cells, strict=True))
