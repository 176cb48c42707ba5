"""Offers the paper's metrics to the `evaluate` library and to `Trainer`, with no download."""

from collections.abc import Callable

import evaluate
import numpy as np
from datasets import Features, Value
from transformers import EvalPrediction

from .scorers import SCORERS


class PaperMetric(evaluate.Metric):
    """An `evaluate.Metric` for `accuracy`, `matthews_correlation`, `f1`, `macro_f1` or `pearson`.

    It works wherever the result of `evaluate.load` does, and needs no connection to the Hub.
    """

    def __init__(self, name: str) -> None:
        if name not in SCORERS:
            raise ValueError(f"There is no metric {name!r}. The metrics are {', '.join(SCORERS)}.")
        super().__init__(config_name=name, keep_in_memory=True)

    def _info(self) -> evaluate.MetricInfo:
        value = Value("float64" if self.config_name == "pearson" else "int64")
        features = Features({"predictions": value, "references": value})
        return evaluate.MetricInfo(description="GPT-1's task metrics", citation="", features=features)

    def _compute(self, predictions: list[float], references: list[float]) -> dict[str, float]:
        scorers = SCORERS[self.config_name]
        return {name: float(scorer(references, predictions)) for name, scorer in scorers.items()}


def load_metric(name: str) -> Callable[[EvalPrediction], dict[str, float]]:
    """Return a `compute_metrics` for Trainer.

    Args:
        name: `accuracy`, `matthews_correlation`, `f1`, `macro_f1` or `pearson`.
    """
    metric = PaperMetric(name)

    def compute_metrics(outputs: EvalPrediction) -> dict[str, float]:
        logits = np.asarray(outputs.predictions)
        is_regression = logits.shape[1] == 1
        predictions = logits[:, 0] if is_regression else logits.argmax(axis=1)
        return metric.compute(predictions=predictions, references=outputs.label_ids)

    return compute_metrics
