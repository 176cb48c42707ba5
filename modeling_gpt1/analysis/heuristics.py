"""The paper's four ways to solve a task with the language model alone (its section 5).

Each takes a model, its tokenizer, the rows to solve and the task's splits. It gives a score to each row and
class. The class with the highest score is the answer.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from datasets import Dataset
from transformers import EvalPrediction

from ..data.encoders import bare_ids
from ..data.tasks.dprd import load_dprd
from ..data.tasks.loading import load_task
from ..inference.scoring import score
from ..integration.models import GPT1ForCausalLM
from ..integration.tokenizer import GPT1Tokenizer
from ..metrics.paper import load_metric
from ..metrics.split_scores import prefix_of
from ..support.interface import PathLike

Splits = Mapping[str, Dataset]


def _sentiment(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, splits: Splits) -> np.ndarray:
    """Append "very" to the text, and compare "negative" with "positive" as the next word."""
    contexts = []
    words = []
    for text in rows["text"]:
        for word in ("negative", "positive"):
            contexts.append(f"{text} very")
            words.append(word)
    log_probabilities = score(model, tokenizer, words, contexts, progress=True)
    return np.reshape(log_probabilities, (len(rows), 2))


def _acceptability(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, splits: Splits) -> np.ndarray:
    """Compare a sentence's mean log-probability with a threshold that is chosen on the training split."""
    max_tokens = model.config.max_position_embeddings - 1

    def mean_log_probabilities(split: Dataset) -> np.ndarray:
        texts = [ids[:max_tokens] for ids in bare_ids(tokenizer, split["text"])]
        return np.array(score(model, tokenizer, texts, reduction="mean", batch_size=64, progress=True))

    train = splits["train"]
    threshold = best_threshold(mean_log_probabilities(train), np.array(train["label"]))
    unacceptable = np.full(len(rows), threshold)
    acceptable = mean_log_probabilities(rows)
    return np.stack([unacceptable, acceptable], axis=1)


def best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the threshold with the best Matthews correlation, where a score above it is positive."""
    order = scores.argsort()
    sorted_scores = scores[order]
    total = len(scores)

    # Each element stands for a threshold at one of the sorted scores.
    rows_below = np.arange(1.0, total + 1)
    positives_below = labels[order].cumsum()
    covariance = rows_below * labels.sum() - total * positives_below
    prediction_variance = np.maximum(rows_below * (total - rows_below), 1)
    # The labels' variance is left out, since it is the same for every threshold.
    correlation = covariance / np.sqrt(prediction_variance)

    # No threshold can separate equal scores.
    is_last_of_its_value = np.diff(sorted_scores, append=np.inf) > 0
    best = np.where(is_last_of_its_value, correlation, -np.inf).argmax()
    return float(sorted_scores[best])


def _reading(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, splits: Splits) -> np.ndarray:
    """Score each answer by its mean log-probability after the passage and the question."""
    max_length = model.config.max_position_embeddings
    passages = bare_ids(tokenizer, list(rows["text"]))
    questions = bare_ids(tokenizer, rows["question"])

    contexts = []
    answers = []
    for passage, question, choices in zip(passages, questions, rows["choices"], strict=True):
        choice_ids = [ids[: max_length // 2] for ids in bare_ids(tokenizer, choices)]
        # A long passage loses its end, as in fine-tuning, and the same amount for every answer.
        longest_choice = max(len(ids) for ids in choice_ids)
        room = max(0, max_length - len(question) - longest_choice)
        for ids in choice_ids:
            contexts.append(passage[:room] + question)
            answers.append(ids)

    # The mean is taken here so that an empty answer, which has none, can rank last.
    per_token = score(model, tokenizer, answers, contexts, reduction="none", batch_size=4, progress=True)
    means = [np.mean(values) if values else -np.inf for values in per_token]
    return np.reshape(means, (len(rows), -1))


def _winograd(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, splits: Splits) -> np.ndarray:
    """Put each candidate in the pronoun's place, and take the mean log-probability of what follows."""
    contexts = []
    endings = []
    for row in rows:
        for candidate in row["candidates"]:
            contexts.append(row["before"] + candidate)
            endings.append(row["after"].strip() or ".")
    means = score(model, tokenizer, endings, contexts, reduction="mean", progress=True)
    return np.reshape(means, (len(rows), 2))


@dataclass(frozen=True)
class Heuristic:
    """A way to solve one task, and how it is judged.

    Args:
        solve: One of the functions above.
        split: The split that is scored.
        metric: The task's metric.
        chance: The value of that metric for random guessing.
    """

    solve: Callable[[GPT1ForCausalLM, GPT1Tokenizer, Dataset, Splits], np.ndarray]
    split: str
    metric: str
    chance: float

    @property
    def metric_key(self) -> str:
        """The key of the task's metric in the results of `evaluate`."""
        return f"{prefix_of(self.split)}_{self.metric}"

    def evaluate(self, model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, splits: Splits) -> dict[str, float]:
        """Return the metrics under Trainer's names, for the split and for each group of its rows."""
        rows = splits[self.split]
        scores = self.solve(model, tokenizer, rows, splits)
        labels = np.array(rows["label"])

        split_prefix = prefix_of(self.split)
        subsets = defaultdict(list)
        subsets[split_prefix] = list(range(len(rows)))
        if "group" in rows.column_names:
            for index, group in enumerate(rows["group"]):
                subsets[f"{split_prefix}_{group}"].append(index)

        compute_metrics = load_metric(self.metric)
        results: dict[str, float] = {}
        for prefix, indices in subsets.items():
            for name, value in compute_metrics(EvalPrediction(scores[indices], labels[indices])).items():
                results[f"{prefix}_{name}"] = value
        results[f"{split_prefix}_samples"] = len(rows)
        return results

    def chance_standard_error(self, samples: int) -> float:
        """Return the standard error of the metric when this many rows are guessed at random."""
        if self.metric == "accuracy":
            return math.sqrt(self.chance * (1 - self.chance) / samples)
        return math.sqrt(1 / samples)  # The other metric is a correlation.


HEURISTICS = {
    "sst2": Heuristic(_sentiment, split="validation", metric="accuracy", chance=0.5),
    "cola": Heuristic(_acceptability, split="validation", metric="matthews_correlation", chance=0.0),
    "race": Heuristic(_reading, split="test", metric="accuracy", chance=0.25),
    "dprd": Heuristic(_winograd, split="test", metric="accuracy", chance=0.5),
}


def load_splits(task: str, data_dir: PathLike | None, max_samples: int | None = None) -> Splits:
    """Load the splits that a task's heuristic reads. `max_samples` takes the same random rows every time."""
    scored_split = HEURISTICS[task].split
    if task == "dprd":
        splits = {scored_split: load_dprd(None if data_dir is None else str(data_dir))}
    elif task == "cola":
        splits = load_task(task, data_dir, [scored_split, "train"])
    else:
        splits = load_task(task, data_dir, [scored_split])
    return {name: _sample(rows, max_samples) for name, rows in splits.items()}


def _sample(rows: Dataset, max_samples: int | None) -> Dataset:
    if max_samples is None or max_samples >= len(rows):
        return rows
    return rows.shuffle(seed=0).select(range(max_samples))
