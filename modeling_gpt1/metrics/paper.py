"""The paper's metrics, under GLUE's names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import evaluate
import numpy as np
from datasets import Features, Value
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef
from transformers import EvalPrediction


def _correlation(measure: Callable[..., Any]) -> Callable[[Any, Any], float]:
    """Zero where it is undefined, as Matthews' is: a NaN could never be beaten as the best epoch."""
    return lambda a, b: measure(a, b).statistic if np.ptp(a) > 0 and np.ptp(b) > 0 else 0.0


def _macro_f1(labels: Any, guesses: Any) -> float:
    """Over the classes that occur or are guessed, as scikit-learn's, which is too slow to be resampled."""
    labels, guesses = np.asarray(labels), np.asarray(guesses)
    either = np.bincount(np.concatenate([labels, guesses]))
    hits = np.bincount(labels[labels == guesses], minlength=len(either))
    return float(np.mean(2 * hits[either > 0] / either[either > 0]))


def expected_calibration_error(probabilities: np.ndarray, came_true: np.ndarray, bins: int = 10) -> float:
    """Return the mean gap between probability and frequency, over bins of equal width (Guo et al. 2017)."""
    bin_of_each = np.minimum((probabilities * bins).astype(int), bins - 1)
    gaps = np.bincount(bin_of_each, weights=probabilities - came_true)
    return float(np.abs(gaps).sum() / len(probabilities))


# By the metric that chooses the best epoch: it and its companions.
SCORERS: dict[str, dict[str, Callable[[Any, Any], float]]] = {
    "accuracy": {"accuracy": accuracy_score},
    "matthews_correlation": {"matthews_correlation": matthews_corrcoef, "accuracy": accuracy_score},
    "f1": {"f1": partial(f1_score, zero_division=0), "accuracy": accuracy_score},
    "macro_f1": {"macro_f1": _macro_f1, "accuracy": accuracy_score},
    "pearson": {"pearson": _correlation(stats.pearsonr), "spearmanr": _correlation(stats.spearmanr)},
}


class _PaperMetric(evaluate.Metric):
    """Defined here because `evaluate.load` needs the Hub."""

    def _info(self) -> evaluate.MetricInfo:
        value = Value("float64" if self.config_name == "pearson" else "int64")
        features = Features({"predictions": value, "references": value})
        return evaluate.MetricInfo(description="GPT-1's task metrics", citation="", features=features)

    def _compute(self, predictions: list[float], references: list[float]) -> dict[str, float]:
        return {name: float(score(references, predictions)) for name, score in SCORERS[self.config_name].items()}


def to_predictions(logits: np.ndarray) -> np.ndarray:
    """Scores from one column, classes from several."""
    return logits[:, 0] if logits.shape[1] == 1 else logits.argmax(axis=1)


def load_metric(name: str) -> Callable[[EvalPrediction], dict[str, float]]:
    """Trainer's `compute_metrics` for `accuracy`, `matthews_correlation`, `f1`, `macro_f1` or `pearson`."""
    if name not in SCORERS:
        raise ValueError(f"There is no metric {name!r}. The metrics are {', '.join(SCORERS)}.")
    metric = _PaperMetric(config_name=name, keep_in_memory=True)

    def compute_metrics(outputs: EvalPrediction) -> dict[str, float]:
        return metric.compute(predictions=to_predictions(np.asarray(outputs.predictions)), references=outputs.label_ids)

    return compute_metrics
