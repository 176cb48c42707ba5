"""Scores a table that has no rows to spare, from each row's logits by a head that did not see it."""

from typing import Any

import numpy as np

from ..data.task_data import TaskData
from ..support.outputs import OutputFolder
from .problems import problem_of
from .results import write_split
from .split_scores import prefixed, score_split
from .tfidf import cross_validate_tfidf, log_comparison


def score_folds(
    data: TaskData, logits: np.ndarray, metric: str, folder: OutputFolder, precedes_training: bool
) -> dict[str, Any]:
    """Return the scores of the training rows as those of validation, and write every row's prediction."""
    rows = data.splits["train"]
    if folder.is_writer:
        write_split(data.with_splits(validation=rows), "validation", logits, folder)

    distinct = data.distinct_rows()
    results = score_split(data.with_splits(validation=rows.select(distinct)), "validation", logits[distinct], metric)
    results["eval_method"] = "cross-validation of the head" + (
        ", before the blocks trained" if precedes_training else ""
    )

    tfidf_guesses = cross_validate_tfidf(data)
    if tfidf_guesses is not None:
        labels = np.array(rows["label"][:])
        results |= prefixed("eval_tfidf", problem_of(data).scores(labels[distinct], tfidf_guesses[distinct]))
    log_comparison(["validation"], results, metric)
    return results
