"""What a head's outputs mean: one class, several labels, or scores. Each has its answers and metrics.

A result has three forms. The *logits* are the head's outputs. A *guess* is a prediction in the form of a
label, such as a class's index. An *answer* is a guess as a person reads it, such as the class's name.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax
from sklearn.metrics import precision_recall_fscore_support

from ..data.task_data import TaskData
from ..data.transformations import ONE_CLASS, SCORES, SEVERAL_LABELS
from .scorers import MULTI_LABEL_SCORERS, SCORERS, Scorer, expected_calibration_error

_BOOTSTRAP_SAMPLES = 200


@dataclass(frozen=True)
class Problem:
    """The meaning of logits of the shape (rows, names). `metric` is the one that the task is judged by."""

    names: tuple[str, ...]
    metric: str

    answer_type = pa.string()
    value_prefix = "probability_"

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        """Return each row's prediction, in the form of the labels."""
        raise NotImplementedError

    def answer(self, guess: Any) -> Any:
        """Return a guess or a label as a person reads it."""
        raise NotImplementedError

    def values(self, logits: np.ndarray) -> np.ndarray:
        """Return the probabilities or scores that are shown beside the answers, as (rows, value_names)."""
        raise NotImplementedError

    @property
    def value_names(self) -> list[str]:
        return [self.value_prefix + name for name in self.names]

    @property
    def scorers(self) -> dict[str, Scorer]:
        return SCORERS[self.metric]

    def baseline(self, labels: np.ndarray) -> np.ndarray | None:
        """Guess the commonest label for every row. Return None where that has no meaning."""
        return None

    def by_class(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        """Return each class's precision, recall and support, if there are classes."""
        return {}

    def calibration_error(self, labels: np.ndarray, logits: np.ndarray) -> float | None:
        """Return the expected calibration error, if there are probabilities."""
        return None

    def scores(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        """Return the value of each of `scorers`."""
        return {name: float(scorer(labels, guesses)) for name, scorer in self.scorers.items()}

    def standard_errors(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        """Return each score's standard error: binomial for accuracy, and bootstrapped for the others."""
        errors = {}
        for name, scorer in self.scorers.items():
            if name == "accuracy":
                accuracy = scorer(labels, guesses)
                errors[name] = float(np.sqrt(accuracy * (1 - accuracy) / len(labels)))
            else:
                errors[name] = _bootstrap_error(scorer, labels, guesses)
        return errors


class Choices(Problem):
    """One of several options is right."""

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def answer(self, guess: Any) -> str:
        return self.names[guess]

    def values(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits.astype(np.float64), axis=1)

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        return np.full_like(labels, np.bincount(labels).argmax())

    def calibration_error(self, labels: np.ndarray, logits: np.ndarray) -> float:
        confidences = self.values(logits).max(axis=1)
        return expected_calibration_error(confidences, self.guesses(logits) == labels)


class Classes(Choices):
    """The options mean the same in every row, so each has scores of its own."""

    @property
    def scorers(self) -> dict[str, Scorer]:
        return SCORERS[self.metric] | SCORERS["macro_f1"]

    def by_class(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        return _class_report(self.names, labels, guesses)


class LabelSets(Problem):
    """A row has each label whose sigmoid is above a half. `accuracy` needs all of a row's labels right."""

    answer_type = pa.list_(pa.string())

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        return (logits > 0).astype(np.float64)

    def answer(self, guess: Any) -> list[str]:
        return [name for name, is_present in zip(self.names, guess, strict=True) if is_present]

    def values(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits.astype(np.float64))

    @property
    def scorers(self) -> dict[str, Scorer]:
        return MULTI_LABEL_SCORERS

    def baseline(self, labels: np.ndarray) -> np.ndarray:
        label_sets, counts = np.unique(labels, axis=0, return_counts=True)
        return np.broadcast_to(label_sets[counts.argmax()], labels.shape)

    def by_class(self, labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
        if len(self.names) == 1:  # scikit-learn would read a single column as two classes.
            return {}
        return _class_report(self.names, labels, guesses)

    def calibration_error(self, labels: np.ndarray, logits: np.ndarray) -> float:
        return expected_calibration_error(self.values(logits).ravel(), labels.ravel())


class Scores(Problem):
    """Regression: the outputs are the answer. A head that a user trained may have several."""

    value_prefix = "score_"

    @property
    def answer_type(self) -> pa.DataType:
        return pa.float64() if len(self.names) == 1 else pa.list_(pa.float64())

    @property
    def value_names(self) -> list[str]:
        return super().value_names if len(self.names) > 1 else []

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0] if len(self.names) == 1 else logits

    def answer(self, guess: Any) -> float | list[float]:
        # Seven digits are all that the model's float32 holds, whatever the units.
        return np.char.mod("%.7g", guess).astype(np.float64).tolist()

    def values(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, : len(self.value_names)].astype(np.float64)


_PROBLEMS = {ONE_CLASS: Classes, SEVERAL_LABELS: LabelSets, SCORES: Scores}


def make_problem(
    problem_type: str,
    names: tuple[str, ...] | None,
    has_choices: bool,
    metric: str = "",
) -> Problem:
    """Return the problem of a head with these labels. A head without labels gives one score."""
    problem_class = Choices if has_choices else _PROBLEMS[problem_type]
    return problem_class(names or ("score",), metric)


def problem_of(data: TaskData) -> Problem:
    """Return the problem that a task poses."""
    return make_problem(data.problem_type, data.labels, data.transformation.has_choices, data.metric)


def _class_report(names: tuple[str, ...], labels: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
    precision, recall, _, support = precision_recall_fscore_support(
        labels, guesses, labels=range(len(names)), zero_division=0
    )
    report = {}
    for index, name in enumerate(names):
        report[f"precision_{name}"] = float(precision[index])
        report[f"recall_{name}"] = float(recall[index])
        report[f"support_{name}"] = int(support[index])
    return report


def _bootstrap_error(scorer: Scorer, labels: np.ndarray, guesses: np.ndarray) -> float:
    """Return a score's standard deviation over resamples of the rows, which are always the same."""
    scores = []
    for seed in range(_BOOTSTRAP_SAMPLES):
        rows = np.random.default_rng(seed).integers(len(labels), size=len(labels))
        scores.append(scorer(labels[rows], guesses[rows]))
    return float(np.std(scores))
