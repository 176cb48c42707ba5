"""Turns a split's logits into its scores, its picture and its table of predictions."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ..data.tables.readers import Row
from ..data.tables.writers import write_table
from ..data.task_data import TEXT_ROLES, TaskData
from ..data.transformations import ONE_CLASS, SCORES
from ..support.files import replacing
from ..support.outputs import LEDGER, LOCK, OutputFolder
from .plots import plot_confusion, plot_scores
from .problems import Problem, make_problem

logger = logging.getLogger(__name__)

RESULTS = "all_results.json"
PREDICTIONS = "*_predictions.csv"
_MOST_PROBABILITY_COLUMNS = 200

# GLUE's names for submitted files, and the tasks for which it wants the classes' names and not their numbers.
_SUBMISSIONS = {
    ("cola", "test"): "CoLA",
    ("sst2", "test"): "SST-2",
    ("mrpc", "test"): "MRPC",
    ("qqp", "test"): "QQP",
    ("stsb", "test"): "STS-B",
    ("mnli", "test"): "MNLI-m",
    ("mnli", "test_mismatched"): "MNLI-mm",
    ("qnli", "test"): "QNLI",
    ("rte", "test"): "RTE",
}
_SUBMITS_NAMES = ("mnli", "qnli", "rte")


def problem_of(data: TaskData) -> Problem:
    return make_problem(data.problem_type, data.labels, data.transformation.has_choices, data.metric)


def prefix_of(split: str) -> str:
    """Of its results, as in `Trainer`."""
    return split.replace("validation", "eval")


def files_of(data: TaskData, split: str) -> list[str]:
    """The names of a split's table and, if it has one, its picture."""
    if "label" not in data.splits[split].column_names:
        return [f"{_SUBMISSIONS.get((data.task or '', split), split)}.tsv"]
    picture = {ONE_CLASS: [f"{split}_confusion.png"], SCORES: [f"{split}_scatter.png"]}.get(data.problem_type, [])
    return [f"{prefix_of(split)}_predictions.csv", *picture]


def score_split(data: TaskData, split: str, logits: np.ndarray, judged_by: str) -> dict[str, Any]:
    """The metrics with their standard errors, also for each class and `group`. A split with no labels has none."""
    rows, problem = data.splits[split], problem_of(data)
    if "label" not in rows.column_names:
        return {}
    labels, guesses = np.array(rows[:]["label"]), problem.guesses(logits)
    loss = problem.losses(torch.tensor(logits), torch.tensor(labels)).double().mean().item()
    results: dict[str, Any] = {"loss": loss, "samples": len(rows)} | problem.by_class(labels, guesses)
    if (calibration_error := problem.calibration_error(labels, logits)) is not None:
        results["calibration_error"] = calibration_error
    groups = np.array(rows[:]["group"] if "group" in rows.column_names else [])
    for start, chosen in {"": slice(None), **{f"{name}_": groups == name for name in np.unique(groups)}}.items():
        part = labels[chosen], guesses[chosen]
        results |= {f"{start}{name}": score for name, score in problem.scores(*part).items()}
        results |= {f"{start}{name}_stderr": error for name, error in problem.standard_errors(*part).items()}

    if (baseline := problem.baseline(labels)) is not None:
        results |= {f"majority_{name}": score for name, score in problem.scores(labels, baseline).items()}
        metric = judged_by if judged_by in problem.scorers else data.metric
        if results[metric] <= results[f"majority_{metric}"]:
            logger.warning(
                f"The model does not beat always guessing the commonest class, {problem.answer(baseline[0])!r}: its "
                f"{split} {metric} is {results[metric]:.3f}, and that guess's {results[f'majority_{metric}']:.3f}."
            )
    return {f"{prefix_of(split)}_{name}": value for name, value in results.items()}


def write_split(data: TaskData, split: str, logits: np.ndarray, folder: OutputFolder) -> None:
    rows, problem, (table, *pictures) = data.splits[split], problem_of(data), files_of(data, split)
    guesses = problem.guesses(logits)
    if "label" not in rows.column_names:
        folder.write(table, lambda path: _write_submission(path, data, guesses))
        return
    if folder.find("config.json", "checkpoint-*") or not folder.find(".gitignore"):  # else it is the user's project
        folder.keep_off_the_hub(PREDICTIONS, LEDGER, LOCK)
    folder.write(table, lambda path: _write_predictions(path, data, split, logits))
    labels = np.array(rows[:]["label"])
    for name in pictures:
        figure = (
            plot_confusion(labels, guesses, data.labels, split) if data.labels else plot_scores(labels, guesses, split)
        )
        folder.write(name, figure.savefig)


def _write_predictions(path: Path, data: TaskData, split: str, logits: np.ndarray) -> None:
    """Mistakes come first, and of those the ones that cost most. The texts keep their columns' names."""
    rows, problem = data.splits[split][:], problem_of(data)
    labels, guesses = np.array(rows["label"]), problem.guesses(logits)
    losses = problem.losses(torch.tensor(logits), torch.tensor(labels)).numpy()
    is_right = (labels == guesses).reshape(len(labels), -1).all(axis=1)
    sureness = problem.values(logits).max(axis=1) if data.problem_type == ONE_CLASS else losses
    order = np.lexsort((np.where(is_right, -losses, -sureness), is_right))

    is_wide = len(problem.names) > _MOST_PROBABILITY_COLUMNS and data.problem_type == ONE_CLASS
    added = ["label", "prediction", *(["probability"] if is_wide else problem.value_names)]
    texts = {}
    for role in filter(data.columns.__contains__, TEXT_ROLES):
        columns = data.columns[role]
        for place, column in enumerate(columns):
            cells = rows[role] if len(columns) == 1 else [choices[place] for choices in rows[role]]
            texts[f"{role}_{column}" if column in added else column] = cells

    def lines() -> Iterator[Row]:
        for index in order.tolist():
            values = sureness[index, None] if is_wide else problem.values(logits[index, None])[0]
            cells = [problem.answer(labels[index]), problem.answer(guesses[index]), *values.round(6).tolist()]
            yield {name: column[index] for name, column in texts.items()} | dict(zip(added, cells, strict=True))

    write_table(path, pa.schema([(name, pa.string()) for name in (*texts, *added)]), lines())


def _write_submission(path: Path, data: TaskData, guesses: np.ndarray) -> None:
    if data.labels is None:
        values = [f"{score:.3f}" for score in guesses.clip(0, 5)]  # STS-B's range
    else:
        values = [data.labels[index] if data.task in _SUBMITS_NAMES else str(index) for index in guesses]
    with replacing(path) as partial:
        partial.write_text("index\tprediction\n" + "".join(f"{i}\t{value}\n" for i, value in enumerate(values)))
