"""Scores a split from its logits."""

import logging
from typing import Any

import numpy as np
import torch

from ..data.task_data import TaskData
from .losses import row_losses
from .problems import Problem, problem_of

logger = logging.getLogger(__name__)


def prefix_of(split: str) -> str:
    """Return what a split's scores start with. As in `Trainer`, it is `eval` for `validation`."""
    return split.replace("validation", "eval")


def score_split(data: TaskData, split: str, logits: np.ndarray, judged_by: str) -> dict[str, Any]:
    """Return a labelled split's loss and metrics, with standard errors, and the majority baseline's metrics.

    It warns if the model is no better than that baseline in the metric `judged_by`.
    """
    problem = problem_of(data)
    columns = data.splits[split][:]
    labels = np.array(columns["label"])
    guesses = problem.guesses(logits)

    losses = row_losses(torch.tensor(logits), torch.tensor(labels))
    results: dict[str, Any] = {"loss": losses.double().mean().item(), "samples": len(labels)}
    results.update(problem.by_class(labels, guesses))
    calibration_error = problem.calibration_error(labels, logits)
    if calibration_error is not None:
        results["calibration_error"] = calibration_error
    results.update(_scores_with_errors(problem, labels, guesses))

    # Some tasks are also reported in parts, such as RACE's middle-school and high-school exams.
    groups = np.array(columns.get("group", []))
    for group in np.unique(groups):
        in_group = groups == group
        results.update(prefixed(group, _scores_with_errors(problem, labels[in_group], guesses[in_group])))

    baseline = problem.baseline(labels)
    if baseline is not None:
        baseline_scores = problem.scores(labels, baseline)
        results.update(prefixed("majority", baseline_scores))
        metric = judged_by if judged_by in baseline_scores else data.metric
        if results[metric] <= baseline_scores[metric]:
            logger.warning(
                f"The model does not beat always guessing the commonest class of the {split} rows, "
                f"{problem.answer(baseline[0])!r}: its {metric} is {results[metric]:.3f}, "
                f"and that guess's {baseline_scores[metric]:.3f}."
            )
    return prefixed(prefix_of(split), results)


def prefixed(prefix: str, scores: dict[str, Any]) -> dict[str, Any]:
    """Put a prefix and an underscore before each score's name."""
    return {f"{prefix}_{name}": value for name, value in scores.items()}


def _scores_with_errors(problem: Problem, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
    scores = problem.scores(labels, guesses)
    for name, error in problem.standard_errors(labels, guesses).items():
        scores[f"{name}_stderr"] = error
    return scores
