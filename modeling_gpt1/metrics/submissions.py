"""Writes the predictions for an unlabelled test split as the GLUE leaderboard takes them."""

from pathlib import Path

import numpy as np

from ..data.task_data import TaskData
from ..support.files import replacing

_GLUE_NAMES = {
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
_TASKS_WITH_NAMED_CLASSES = ("mnli", "qnli", "rte")  # For the others, GLUE wants a class's index.
_STSB_RANGE = (0, 5)


def submission_name(task: str | None, split: str) -> str:
    """Return the name that GLUE gives to a split's file."""
    stem = _GLUE_NAMES.get((task or "", split), split)
    return f"{stem}.tsv"


def write_submission(path: Path, data: TaskData, guesses: np.ndarray) -> None:
    """Write a line with an index and a prediction for each row."""
    if data.labels is None:
        predictions = [f"{score:.3f}" for score in np.clip(guesses, *_STSB_RANGE)]
    elif data.task in _TASKS_WITH_NAMED_CLASSES:
        predictions = [data.labels[guess] for guess in guesses]
    else:
        predictions = [str(guess) for guess in guesses]
    lines = [f"{index}\t{prediction}\n" for index, prediction in enumerate(predictions)]
    with replacing(path) as temporary:
        temporary.write_text("index\tprediction\n" + "".join(lines))
