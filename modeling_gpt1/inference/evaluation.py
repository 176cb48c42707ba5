"""Runs a task head over encoded examples, and scores it."""

from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from scipy.special import log_softmax
from transformers import DataCollatorForMultipleChoice, EvalPrediction, PreTrainedModel, Trainer, TrainingArguments

from ..data.task_data import TaskData
from ..data.transformations import count_tokens
from ..files import replacing
from ..model.architecture_gpt1 import GPT1ForMultipleChoice
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..training.plots import plot_confusion, plot_scores
from ..training.trainer import GPT1Trainer
from .metrics import load_metric, to_predictions

# GLUE's names for submitted files. It wants class names for the entailment tasks, and numbers for the others.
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


def task_trainer(
    model: PreTrainedModel, tokenizer: GPT1Tokenizer, args: TrainingArguments, metric: str, **datasets: Dataset
) -> Trainer:
    return GPT1Trainer(
        model,
        args,
        data_collator=DataCollatorForMultipleChoice(tokenizer) if isinstance(model, GPT1ForMultipleChoice) else None,
        processing_class=tokenizer,
        compute_metrics=load_metric(metric),
        **datasets,
    )


def length_order(rows: Dataset) -> np.ndarray:
    """Longest first, so that a batch holds similar lengths and too large a batch fails at once."""
    return np.argsort([-count_tokens(ids) for ids in rows["input_ids"]], kind="stable")


def predict_logits(trainer: Trainer, rows: Dataset, prefix: str = "test") -> tuple[np.ndarray, dict[str, float]]:
    """The logits in the rows' order and, where they have labels, the metrics."""
    order = length_order(rows)
    output = trainer.predict(rows.select(order), metric_key_prefix=prefix)
    return np.asarray(output.predictions)[order.argsort()], output.metrics


def score_split(trainer: Trainer, data: TaskData, split: str, rows: Dataset, folder: Path | None) -> dict[str, Any]:
    """A split's metrics, also for each `group`. `folder` gets a picture of them or, with no labels, the predictions."""
    prefix = split.replace("validation", "eval")
    logits, metrics = predict_logits(trainer, rows, prefix)
    predictions, folder = to_predictions(logits), folder if trainer.args.should_save else None
    if "label" not in rows.column_names:
        if folder:
            _write_submission(folder / f"{_SUBMISSIONS.get((data.task or '', split), split)}.tsv", data, predictions)
        return {}

    labels = np.array(rows["label"])
    # Trainer's loss also counts the examples that it repeats to even out the processes' last batches.
    losses = -log_softmax(logits, axis=1)[range(len(rows)), labels] if data.labels else (predictions - labels) ** 2
    metrics[f"{prefix}_loss"] = float(losses.mean())
    if "group" in rows.column_names:
        groups = np.array(rows["group"])
        for group in np.unique(groups):
            scores = load_metric(data.metric)(EvalPrediction(logits[groups == group], labels[groups == group]))
            metrics |= {f"{prefix}_{group}_{name}": score for name, score in scores.items()}
    if folder and data.labels:
        plot_confusion(labels, predictions, data.labels, split).savefig(folder / f"{split}_confusion.png")
    elif folder:
        plot_scores(labels, predictions, split).savefig(folder / f"{split}_scatter.png")
    return metrics | {f"{prefix}_samples": len(rows)}


def _write_submission(path: Path, data: TaskData, predictions: np.ndarray) -> None:
    if data.labels is None:
        values = [f"{score:.3f}" for score in predictions.clip(0, 5)]  # STS-B's range
    else:
        values = [data.labels[index] if data.transform == "entailment" else str(index) for index in predictions]
    with replacing(path) as partial:
        partial.write_text("index\tprediction\n" + "".join(f"{i}\t{value}\n" for i, value in enumerate(values)))
