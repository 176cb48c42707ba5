"""Names and writes the files of a scored split: its table of predictions and its plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ..data.tables import Row, write_table
from ..data.task_data import TaskData
from ..data.transformations import ONE_CLASS, SCORES, TEXT_ROLES
from ..support.outputs import LEDGER, LOCK, OutputFolder
from .losses import row_losses
from .plots import plot_confusion, plot_scores
from .problems import problem_of
from .split_scores import prefix_of
from .submissions import submission_name, write_submission

RESULTS = "all_results.json"
PREDICTIONS = "*_predictions.csv"

# With more classes than this, the table has only the predicted class's probability.
_MOST_PROBABILITY_COLUMNS = 200


def files_of(data: TaskData, split: str) -> list[str]:
    """Return the names of the files that `write_split` writes: a table, and then a plot if there is one."""
    if "label" not in data.splits[split].column_names:
        return [submission_name(data.task, split)]
    names = [f"{prefix_of(split)}_predictions.csv"]
    if data.problem_type == ONE_CLASS:
        names.append(f"{split}_confusion.png")
    elif data.problem_type == SCORES:
        names.append(f"{split}_scatter.png")
    return names


def write_split(data: TaskData, split: str, logits: np.ndarray, folder: OutputFolder) -> None:
    """Write a split's predictions and its plot or, if it has no labels, a GLUE submission."""
    rows = data.splits[split]
    guesses = problem_of(data).guesses(logits)
    table_name, *plot_names = files_of(data, split)
    if "label" not in rows.column_names:
        folder.write(table_name, lambda path: write_submission(path, data, guesses))
        return

    # The table holds the user's texts, so it must not go to the Hub. A project's .gitignore is left alone.
    is_users_project = folder.find(".gitignore") and not folder.find("config.json", "checkpoint-*")
    if not is_users_project:
        folder.keep_off_the_hub(PREDICTIONS, LEDGER, LOCK)
    folder.write(table_name, lambda path: _write_predictions(path, data, split, logits))

    labels = np.array(rows[:]["label"])
    for name in plot_names:
        if data.labels:
            figure = plot_confusion(labels, guesses, data.labels, title=split)
        else:
            figure = plot_scores(labels, guesses, title=split)
        folder.write(name, figure.savefig)


def _write_predictions(path: Path, data: TaskData, split: str, logits: np.ndarray) -> None:
    """Write each row's texts, label, prediction and probabilities, with the worst mistakes first."""
    problem = problem_of(data)
    columns = data.splits[split][:]
    labels = np.array(columns["label"])
    guesses = problem.guesses(logits)

    has_many_classes = data.problem_type == ONE_CLASS and len(problem.names) > _MOST_PROBABILITY_COLUMNS
    value_names = ["probability"] if has_many_classes else problem.value_names
    added_names = ["label", "prediction", *value_names]
    texts = _text_columns(data, columns, taken_names=added_names)

    def make_rows() -> Iterator[Row]:
        for index in _mistakes_first(data, labels, logits):
            (values,) = problem.values(logits[index : index + 1])
            if has_many_classes:
                values = values.max(keepdims=True)
            row = {name: cells[index] for name, cells in texts.items()}
            row["label"] = problem.answer(labels[index])
            row["prediction"] = problem.answer(guesses[index])
            row.update(zip(value_names, values.round(6).tolist(), strict=True))
            yield row

    schema = pa.schema([(name, pa.string()) for name in [*texts, *added_names]])
    write_table(path, schema, make_rows())


def _mistakes_first(data: TaskData, labels: np.ndarray, logits: np.ndarray) -> list[int]:
    """Order the rows: the wrong ones, most confident first, and then the right ones, highest loss first."""
    problem = problem_of(data)
    is_right = (labels == problem.guesses(logits)).reshape(len(labels), -1).all(axis=1)
    losses = row_losses(torch.tensor(logits), torch.tensor(labels)).numpy()
    # Scores and sets of labels have no single probability, so the loss measures their mistakes.
    confidences = problem.values(logits).max(axis=1) if data.problem_type == ONE_CLASS else losses
    priorities = np.where(is_right, losses, confidences)
    return np.lexsort((-priorities, is_right)).tolist()


def _text_columns(data: TaskData, columns: dict[str, Any], taken_names: list[str]) -> dict[str, Any]:
    """Return the texts under their names in the user's table. A taken name gets its role as a prefix."""
    texts = {}
    for role in TEXT_ROLES:
        original_names = data.columns.get(role, [])
        if role != "choices":
            original_names = original_names[-1:]  # A title has been joined to its text.
        for position, name in enumerate(original_names):
            cells = columns[role]
            if len(original_names) > 1:  # Each choice had a column of its own.
                cells = [choices[position] for choices in cells]
            if name in taken_names:
                name = f"{role}_{name}"
            texts[name] = cells
    return texts
