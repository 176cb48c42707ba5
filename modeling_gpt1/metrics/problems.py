"""What a head's outputs mean: one class, several labels, or scores. Each has its loss, its answers and its metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from torch import Tensor
from torch.nn import functional as F

from ..data.transformations import ONE_CLASS, SCORES, SEVERAL_LABELS
from .paper import SCORERS, expected_calibration_error

Scorer = Callable[[Any, Any], float]  # of the labels and the guesses
_RESAMPLES = 200


@dataclass(frozen=True)
class Problem:
    """Logits are (rows, names). `metric` is the task's main one."""

    names: tuple[str, ...]
    metric: str

    answer_type = pa.string()
    value_prefix = "probability_"

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """One for each row, with no weights and no smoothing."""
        raise NotImplementedError

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        """In the form of the labels."""
        raise NotImplementedError

    def answer(self, guess: Any) -> Any:
        """A guess or a label, as a person reads it."""
        raise NotImplementedError

    def values(self, logits: np.ndarray) -> np.ndarray:
        """What stands beside an answer, for each of `value_names`."""
        raise NotImplementedError

    @property
    def value_names(self) -> list[str]:
        return [self.value_prefix + name for name in self.names]

    @property
    def scorers(self) -> dict[str, Scorer]:
        return SCORERS[self.metric]

    def baseline(self, labels: np.ndarray) -> np.ndarray | None:
        """The guesses of someone who knows only how common each label is."""
        return None

    def by_class(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        return {}

    def calibration_error(self, labels: np.ndarray, logits: np.ndarray) -> float | None:
        """How far the probabilities are from how often they come true, if there are any."""
        return None

    def scores(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        return {name: float(score(labels, guesses)) for name, score in self.scorers.items()}

    def standard_errors(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        """Of each score, over other samples of this size: accuracy's by its formula, the others' by the bootstrap."""
        errors = {}
        for name, score in self.scorers.items():
            if name == "accuracy":
                errors[name] = float(np.sqrt((share := score(labels, guesses)) * (1 - share) / len(labels)))
            else:
                samples = (np.random.default_rng(n).integers(len(labels), size=len(labels)) for n in range(_RESAMPLES))
                errors[name] = float(np.std([score(labels[rows], guesses[rows]) for rows in samples]))
        return errors


class Choices(Problem):
    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.float(), labels, reduction="none")

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def answer(self, guess: Any) -> str:
        return self.names[guess]

    def values(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits.astype(np.float64), axis=1)

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return np.full_like(labels, np.bincount(labels).argmax())

    def calibration_error(self, labels: np.ndarray, logits: np.ndarray) -> float:
        return expected_calibration_error(self.values(logits).max(axis=1), self.guesses(logits) == labels)


def _by_class(problem: Problem, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
    every = range(len(problem.names))
    precision, recall, _, support = precision_recall_fscore_support(labels, guesses, labels=every, zero_division=0)
    columns = {"precision": precision, "recall": recall, "support": support.astype(int)}
    return {f"{kind}_{problem.names[i]}": values[i].item() for i in every for kind, values in columns.items()}


class Classes(Choices):
    """Choices that mean the same in every row, and so have scores of their own."""

    @property
    def scorers(self) -> dict[str, Scorer]:
        return SCORERS[self.metric] | SCORERS["macro_f1"]

    def by_class(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        return _by_class(self, labels, guesses)


def _f1_of_sets(labels: np.ndarray, guesses: np.ndarray, axis: int | None) -> float:
    """Over all labels together, or the mean of each one's. A label that is neither there nor guessed has none."""
    hits, either = 2 * (labels * guesses).sum(axis, keepdims=True), (labels + guesses).sum(axis, keepdims=True)
    return float((hits[either > 0] / either[either > 0]).mean()) if either.any() else 0.0


class LabelSets(Problem):
    """Each label is there if its sigmoid is above a half. `accuracy` counts the rows that are right in all."""

    answer_type = pa.list_(pa.string())

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits.float(), labels.float(), reduction="none").mean(dim=1)

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        return (logits > 0).astype(np.float64)

    def answer(self, guess: Any) -> list[str]:
        return [name for name, has in zip(self.names, guess, strict=True) if has]

    def values(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits.astype(np.float64))

    @property
    def scorers(self) -> dict[str, Scorer]:
        averages = {"micro_f1": partial(_f1_of_sets, axis=None), "macro_f1": partial(_f1_of_sets, axis=0)}
        return {**averages, "accuracy": accuracy_score}

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        sets, counts = np.unique(labels, axis=0, return_counts=True)
        return np.broadcast_to(sets[counts.argmax()], labels.shape)

    def by_class(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        return _by_class(self, labels, guesses) if len(self.names) > 1 else {}

    def calibration_error(self, labels: np.ndarray, logits: np.ndarray) -> float:
        return expected_calibration_error(self.values(logits).ravel(), labels.ravel())


class Scores(Problem):
    """The outputs as they are. A head that users trained may have several."""

    value_prefix = "score_"

    @property
    def answer_type(self) -> pa.DataType:
        return pa.float64() if len(self.names) == 1 else pa.list_(pa.float64())

    @property
    def value_names(self) -> list[str]:
        return super().value_names if len(self.names) > 1 else []

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.square(logits[:, 0].float() - labels)

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0] if len(self.names) == 1 else logits

    def answer(self, guess: Any) -> float | list[float]:
        return np.round(np.asarray(guess, np.float64), 6).tolist()

    def values(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, : len(self.value_names)].astype(np.float64)


def make_problem(problem_type: str, names: tuple[str, ...] | None, has_choices: bool, metric: str = "") -> Problem:
    kind = Choices if has_choices else {ONE_CLASS: Classes, SEVERAL_LABELS: LabelSets, SCORES: Scores}[problem_type]
    return kind(names or ("score",), metric)
