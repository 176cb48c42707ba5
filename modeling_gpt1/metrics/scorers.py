"""The metrics. A scorer takes the labels and the predictions, and returns a number."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

Scorer = Callable[[Any, Any], float]


def _correlation(measure: Callable[..., Any], labels: Any, predictions: Any) -> float:
    """Return 0 where a side is constant, as Matthews' does. No later epoch could beat a NaN."""
    if np.ptp(labels) > 0 and np.ptp(predictions) > 0:
        return measure(labels, predictions).statistic
    return 0.0


# The averaged F1 scores below equal scikit-learn's. They are counted here because a standard error resamples
# them hundreds of times, and scikit-learn's checks of its input would add seconds to every run.


def macro_f1(labels: Any, predictions: Any) -> float:
    """Return the mean F1 of the classes that occur in the labels or in the predictions."""
    labels = np.asarray(labels)
    predictions = np.asarray(predictions)
    occurrences = np.bincount(np.concatenate([labels, predictions]))
    true_positives = np.bincount(labels[labels == predictions], minlength=len(occurrences))
    return _mean_f1(true_positives, occurrences)


def multi_label_macro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the mean F1 of the labels that occur. Both arrays are (rows, labels), of 0 and 1."""
    true_positives = (labels * predictions).sum(axis=0)
    occurrences = (labels + predictions).sum(axis=0)
    return _mean_f1(true_positives, occurrences)


def multi_label_micro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the F1 of all labels taken as one."""
    return multi_label_macro_f1(labels.reshape(-1, 1), predictions.reshape(-1, 1))


def _mean_f1(true_positives: np.ndarray, occurrences: np.ndarray) -> float:
    """Average F1 over the classes that occur. `occurrences` counts labels plus predictions."""
    occurs = occurrences > 0
    if not occurs.any():
        return 0.0
    return float(np.mean(2 * true_positives[occurs] / occurrences[occurs]))


def expected_calibration_error(probabilities: np.ndarray, came_true: np.ndarray, bins: int = 10) -> float:
    """Return the mean gap between probability and frequency, over bins of equal width (Guo et al. 2017)."""
    bin_of_each = np.minimum((probabilities * bins).astype(int), bins - 1)
    gaps = np.bincount(bin_of_each, weights=probabilities - came_true)
    return float(np.abs(gaps).sum() / len(probabilities))


# For each metric that a task can be judged by, the scores that are reported. The names are GLUE's.
SCORERS: dict[str, dict[str, Scorer]] = {
    "accuracy": {"accuracy": accuracy_score},
    "matthews_correlation": {"matthews_correlation": matthews_corrcoef, "accuracy": accuracy_score},
    "f1": {"f1": partial(f1_score, zero_division=0), "accuracy": accuracy_score},
    "macro_f1": {"macro_f1": macro_f1, "accuracy": accuracy_score},
    "pearson": {
        "pearson": partial(_correlation, stats.pearsonr),
        "spearmanr": partial(_correlation, stats.spearmanr),
    },
}

MULTI_LABEL_SCORERS: dict[str, Scorer] = {
    "micro_f1": multi_label_micro_f1,
    "macro_f1": multi_label_macro_f1,
    "accuracy": accuracy_score,
}
