"""Adds a fine-tuned model's predictions to texts or to the rows of a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
from datasets import Dataset

from ..data.columns import ColumnOptions
from ..data.keywords import ColumnKeywords
from ..data.labels import PROBLEM_TYPES
from ..data.tables import (
    Row,
    Table,
    TableOptions,
    TableSource,
    check_options_apply,
    check_writable,
    is_list_of_texts,
    open_table,
    write_extended_table,
)
from ..data.transformations import Transform
from ..loading.models import Model, kind_of, load_head
from ..support.interface import PathLike, Positive, pick, refuse, subcommand
from ..support.outputs import check_output_file, is_first_process, note_output_file
from .head import Head
from .predictor import Predictor
from .tagger import Tagger


@subcommand(ColumnOptions, TableOptions, batch_size="per_device_eval_batch_size")
def predict(
    model: Model,
    input_file: TableSource | Sequence[str] | Sequence[tuple[str, str]],
    output_file: PathLike | None = None,
    *,
    output_prefix: str = "",
    per_device_eval_batch_size: Positive = 32,
    transform: Transform | None = None,
    on_rows: Callable[[int, int], Any] | None = None,
    **options: Unpack[ColumnKeywords],
) -> pd.DataFrame:
    """Add a fine-tuned model's prediction and its probabilities to every row.

    It returns a DataFrame with the input's rows and columns, followed by `prediction` and `probability_*`.
    With `output_file`, the rows stream into that file, and the DataFrame has only `prediction`. For a
    token-classification model, `prediction` is the list of the labelled spans.

    Args:
        model: a folder, a Hub id or a PEFT adapter
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        input_file: the rows, as CSV, TSV, JSON, JSON Lines, Parquet or Excel
            Or a DataFrame, a Dataset, or a list of rows, of texts or of pairs.
        output_file: where to write the rows; the command's default: INPUT_predictions
        output_prefix: a prefix for the names of the new columns
        per_device_eval_batch_size: rows in a batch
        transform: the input transformation, if the checkpoint does not record it
        on_rows: A function that is called after each batch, with the number of rows that are done and of all rows.
        label_column: a column of labels, so that it is not taken for the text
        problem_type: stop unless the model is for this kind of problem
    """
    column_options = pick(ColumnOptions, options)
    table_options = pick(TableOptions, options)
    output = None if output_file is None else Path(output_file).expanduser()
    if output:
        check_writable(output)
        check_output_file(output, [input_file])

    table = None
    if is_list_of_texts(input_file):
        _refuse_table_options(column_options, table_options)
    else:
        table = open_table(input_file, table_options, "the input")
        check_options_apply(table_options, [table])

    predictor: Predictor | Tagger
    if kind_of(model) == "tagger":
        other_columns = asdict(replace(column_options, text_column=None))
        refuse("does not apply to a model that labels tokens", transform=transform, on_rows=on_rows, **other_columns)
        table = table or _open_single_texts(input_file)
        predictor = Tagger(
            *load_head(model), table, column_options.text_column, per_device_eval_batch_size, output_prefix
        )
    else:
        head = Head.load(model, transform)
        if column_options.problem_type and PROBLEM_TYPES[column_options.problem_type] != head.problem_type:
            raise ValueError(f"The model is for {head.problem_type}. Leave out --problem_type.")
        if table is None:
            table, column_options = _open_texts(input_file, head)
        predictor = Predictor(head, table, column_options, per_device_eval_batch_size, output_prefix, on_rows)

    if output:
        return _write_file(predictor, output)
    return _make_frame(predictor, input_file)


def _refuse_table_options(column_options: ColumnOptions, table_options: TableOptions) -> None:
    check_options_apply(table_options, [])
    about_columns = replace(column_options, problem_type=None)
    refuse("is for tables, and these are plain texts", **asdict(about_columns))


def _open_texts(items: Any, head: Head) -> tuple[Table, ColumnOptions]:
    """Open texts, pairs, or contexts with their choices as a table, and say which column is which."""
    rows = [head.name_texts(item) for item in items]
    roles = ["text", "choices"] if head.has_choices else head.roles
    if rows:
        roles = list(rows[0])
    if any(len(row) != len(roles) for row in rows):
        raise ValueError(
            "Some items are pairs and some are not. For this model each item is a pair of texts, or none is."
        )
    return _rows_as_table(rows, roles), ColumnOptions.for_columns_named_as(roles)


def _open_single_texts(items: Any) -> Table:
    if any(isinstance(item, list | tuple) for item in items):
        raise ValueError("For this model each item is one text.")
    return _rows_as_table([{"text": item} for item in items], ["text"])


def _rows_as_table(rows: list[Row], columns: list[str]) -> Table:
    source = rows or pd.DataFrame(columns=columns)  # An empty list could not name its columns.
    return open_table(source, TableOptions(), "the input")


def _write_file(predictor: Predictor | Tagger, path: Path) -> pd.DataFrame:
    """Stream the rows into a file, and return only their predictions."""
    predictions = []

    def remember_predictions() -> Iterator[Row]:
        for row in predictor.rows():
            predictions.append(row[predictor.prediction_column])
            yield row

    if is_first_process():
        write_extended_table(path, predictor.table, predictor.new_columns, remember_predictions())
        note_output_file(path)
    return pd.DataFrame({predictor.prediction_column: predictions})


def _make_frame(predictor: Predictor | Tagger, source: Any) -> pd.DataFrame:
    """Return the rows as a DataFrame. An input that had an index and column types keeps them."""
    if isinstance(source, Dataset):
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        added = pd.DataFrame(predictor.rows(), columns=list(predictor.new_columns))
        frame = pd.concat([source.reset_index(drop=True), added], axis=1)  # The index may have duplicates.
    else:
        frame = pd.DataFrame(predictor.rows(), columns=[*predictor.table.columns, *predictor.new_columns])
    if isinstance(source, pd.DataFrame | pd.Series):
        frame.index = source.index
    return frame
