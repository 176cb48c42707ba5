"""Adds a head's predictions to rows, a chunk of them at a time."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa
from datasets import Dataset
from tqdm.auto import tqdm

from ..data.keywords import ColumnKeywords
from ..data.tables.columns import ColumnOptions, empty_column, find_label, find_texts, read_texts
from ..data.tables.labelled import PROBLEM_TYPES, Rows, is_texts
from ..data.tables.labels import choice_names
from ..data.tables.readers import Row, Table, TableOptions, check_heeded, open_table
from ..data.tables.writers import check_writable, write_table
from ..data.transformations import Transform
from ..loading.models import Model
from ..metrics.problems import make_problem
from ..support.interface import PathLike, Positive, pick, refuse, subcommand
from ..support.outputs import check_output_file, is_first_process, note_output_file
from .head import Head

logger = logging.getLogger(__name__)

_ROWS_PER_CHUNK, _CHARACTERS_PER_CHUNK = 2048, 2**24  # sorted by length within a chunk
_VALUES_PER_CHUNK = 2**21


@subcommand(ColumnOptions, TableOptions, batch_size="per_device_eval_batch_size")
def predict(
    model: Model,
    input_file: Rows | Sequence[str] | Sequence[tuple[str, str]],
    output_file: PathLike | None = None,
    *,
    output_prefix: str = "",
    per_device_eval_batch_size: Positive = 32,
    transform: Transform | None = None,
    **options: Unpack[ColumnKeywords],
) -> pd.DataFrame:
    """Add a fine-tuned model's prediction and its probabilities to every row.

    It returns a DataFrame with a row for each that it was given: their columns, then `prediction` and `probability_*`.
    With `output_file` the rows stream into that file, and the DataFrame has `prediction` alone.

    Args:
        model: a folder, a Hub id or a PEFT adapter
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        input_file: CSV, TSV, JSON, JSON Lines, Parquet or Excel
            Or a DataFrame, a Dataset, or a list of rows, of texts or of pairs.
        output_file: in any of those formats; the command's default: INPUT_predictions
        output_prefix: goes before the new columns' names
        per_device_eval_batch_size: rows in one pass
        transform: for a checkpoint that does not record its transformation
        label_column: a column that is none of the texts
        problem_type: stop unless the model is for classification, multi_label or regression
    """
    columns = pick(ColumnOptions, options)
    how = pick(TableOptions, options)
    output = None if output_file is None else Path(output_file).expanduser()
    if output:
        check_writable(output)
        check_output_file(output, [input_file])
    table = None if is_texts(input_file) else open_table(input_file, how, "the input")
    check_heeded(how, [table] if table else [])
    head = Head.load(model, transform)
    if PROBLEM_TYPES.get(columns.problem_type or "", head.problem_type) != head.problem_type:
        raise ValueError(f"The model is for {head.problem_type}. Leave out --problem_type.")
    if table is None:
        refuse("is for tables, and these are plain texts", **vars(columns) | {"problem_type": None})
        table, columns = _table_of_texts(list(input_file), head)  # type: ignore[arg-type]

    predictor = _Predictor(head, table, columns, per_device_eval_batch_size, output_prefix)
    if output is None:
        return _as_frame(input_file, predictor)
    answers = []

    def rows() -> Iterator[Row]:
        for row in predictor:
            answers.append(row[f"{output_prefix}prediction"])
            yield row

    if is_first_process():
        write_table(output, pa.schema([*table.schema, *predictor.added.items()]), rows())
        note_output_file(output)
    return pd.DataFrame({f"{output_prefix}prediction": answers})


def _table_of_texts(items: list[Any], head: Head) -> tuple[Table, ColumnOptions]:
    """Texts or pairs or, for multiple choice, contexts that each have a list of choices."""
    takes_two = head.has_choices or head.reads_pairs
    has_two = [isinstance(item, list | tuple) for item in items]
    roles = ["text", "choices" if head.has_choices else "text_pair"][: 1 + (takes_two or any(has_two))]
    rows = [list(item) if two else [item] for item, two in zip(items, has_two, strict=True)]
    if any(len(row) != len(roles) for row in rows) or (len(roles) == 2 and head.transform and not takes_two):
        wanted = "a context with a list of choices" if head.has_choices else "a pair of texts"
        raise ValueError(f"For this model each item is {wanted if takes_two else 'one text'}.")
    table = open_table(pd.DataFrame(rows, columns=roles, dtype=object), TableOptions(), "the input")
    pair, choices = "text_pair" if "text_pair" in roles else None, ["choices"] if head.has_choices else None
    return table, ColumnOptions(text_column="text", text_pair_column=pair, choice_columns=choices)


def _as_frame(source: Any, predictor: "_Predictor") -> pd.DataFrame:
    """A DataFrame keeps its index and its types."""
    if isinstance(source, pd.DataFrame | Dataset):
        frame = source if isinstance(source, pd.DataFrame) else source.to_pandas()
        added = pd.DataFrame(predictor, columns=list(predictor.added))
        return pd.concat([frame.reset_index(drop=True), added], axis=1).set_axis(frame.index)
    frame = pd.DataFrame(predictor, columns=[*predictor.table.columns, *predictor.added])
    return frame.set_axis(source.index) if isinstance(source, pd.Series) else frame


class _Predictor:
    """Yields each row of a table with the `added` columns. A row with no text has nothing in them."""

    def __init__(self, head: Head, table: Table, options: ColumnOptions, batch_size: int, prefix: str) -> None:
        self.head, self.table, self.batch_size = head, table, batch_size
        self.transformation = head.transformation(table, options)
        label = find_label(table, options, {}) if options.label_column else None
        self.roles = find_texts(table, self.transformation, options, head.columns, label)
        # A first pass finds a broken row before any work is done, and counts the rows and choices.
        self.rows = self.choices = self.empty = self.cut = 0
        for place, row in table.all_rows():
            self.rows += 1
            self.choices = max(self.choices, len(read_texts(place, row, self.roles).get("choices", ())))
        names = choice_names(head.names[0], self.choices) if head.has_choices else head.names
        self.problem = make_problem(head.problem_type, names, head.has_choices)
        self.added = {f"{prefix}prediction": self.problem.answer_type}
        self.added |= {prefix + name: pa.float64() for name in self.problem.value_names}
        if len(self.added) <= len(self.problem.value_names):
            raise ValueError("Two of the model's labels have the same name. Rename one in its config's id2label.")
        if taken := [name for name in self.added if name in table.columns]:
            raise ValueError(f"{table.name} already has a column {taken[0]!r}. Name the new ones with --output_prefix.")

    def __iter__(self) -> Iterator[Row]:
        chunk, size, most = [], 0, min(_ROWS_PER_CHUNK, _VALUES_PER_CHUNK // len(self.added))
        with tqdm(desc="Predicting", total=self.rows, unit=" rows", delay=1, disable=None) as self.progress:
            for place, row in self.table.all_rows():
                chunk.append((row, read_texts(place, row, self.roles)))
                size += sum(len(value) for value in row.values() if isinstance(value, str))
                if len(chunk) == most or size > _CHARACTERS_PER_CHUNK:
                    yield from self._predict(chunk)
                    chunk, size = [], 0
            yield from self._predict(chunk)
        if self.cut:
            logger.warning(f"Cut {self.cut:,} of {self.rows:,} texts to fit {self.head.max_length} tokens.")
        if self.empty:
            logger.warning(f"{self.empty:,} row(s) have an empty text, and got no prediction.")

    def _predict(self, chunk: list[tuple[Row, dict[str, Any]]]) -> Iterator[Row]:
        filled = {i: x for i, (_, x) in enumerate(chunk) if empty_column(x, self.roles, self.transformation) is None}
        self.empty += len(chunk) - len(filled)
        self.progress.update(len(chunk) - len(filled))
        results = dict(zip(filled, self._results(list(filled.values())) if filled else (), strict=True))
        for index, (row, _) in enumerate(chunk):
            yield row | dict(zip(self.added, results.get(index, [None] * len(self.added)), strict=True))

    def _results(self, texts: list[dict[str, Any]]) -> Iterator[list[Any]]:
        by_role = {role: [each[role] for each in texts] for role in texts[0]}
        encoded = self.transformation.encode(self.head.tokenizer, by_role, self.head.max_length, self.choices)
        self.cut += sum(encoded.truncated)
        logits = self.head.logits(encoded, self.batch_size, self.progress.update)
        for guess, values in zip(self.problem.guesses(logits), self.problem.values(logits).round(6), strict=True):
            yield [self.problem.answer(guess), *values.tolist()]
