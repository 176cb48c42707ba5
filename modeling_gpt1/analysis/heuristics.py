"""The paper's four ways to solve a task with the language model alone (section 5)."""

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
from ..metrics.paper import load_metric
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.interface import PathLike

Splits = Mapping[str, Dataset]


def _sentiment(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, _: Splits) -> np.ndarray:
    """After the text and `very`: `negative` or `positive`?"""
    contexts = [f"{text} very" for text in rows["text"] for _ in range(2)]
    return np.reshape(score(model, tokenizer, ["negative", "positive"] * len(rows), contexts, progress=True), (-1, 2))


def _acceptability(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, splits: Splits) -> np.ndarray:
    """Is the mean log-probability above a threshold, chosen on the training split?"""
    room = model.config.max_position_embeddings - 1

    def means(part: Dataset) -> np.ndarray:
        texts = [ids[:room] for ids in bare_ids(tokenizer, part["text"])]
        return np.array(score(model, tokenizer, texts, reduction="mean", batch_size=64, progress=True))

    threshold = best_threshold(means(splits["train"]), np.array(splits["train"]["label"]))
    return np.stack([np.full(len(rows), threshold), means(rows)], axis=1)


def best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """The score above which calling all positive gives the best Matthews correlation."""
    order = scores.argsort()
    scores, count, positives = scores[order], len(scores), labels.sum()
    below = np.arange(1.0, count + 1)
    covariance = below * positives - count * labels[order].cumsum()
    matthews = covariance / np.sqrt(np.maximum(below * (count - below), 1))  # up to a factor that no threshold changes
    return float(scores[np.where(np.diff(scores, append=np.inf) > 0, matthews, -np.inf).argmax()])


def _reading(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, _: Splits) -> np.ndarray:
    """Which answer has the highest mean log-probability after the passage and the question?"""
    limit, passages = model.config.max_position_embeddings, list(rows["text"])
    questions = bare_ids(tokenizer, rows["question"])
    answers = [[ids[: limit // 2] for ids in bare_ids(tokenizer, choices)] for choices in rows["choices"]]
    contexts = []
    for passage, question, options in zip(bare_ids(tokenizer, passages), questions, answers, strict=True):
        # The passage loses its end, as in fine-tuning, and equally for all four answers.
        room = max(0, limit - len(question) - max(map(len, options)))
        contexts += [passage[:room] + question] * len(options)
    values = score(
        model,
        tokenizer,
        [ids for options in answers for ids in options],
        contexts,
        reduction="none",
        batch_size=4,
        progress=True,
    )
    return np.reshape([np.mean(tokens) if tokens else -np.inf for tokens in values], (len(rows), -1))


def _winograd(model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, rows: Dataset, _: Splits) -> np.ndarray:
    """With which referent in the pronoun's place is the rest of the sentence likelier?"""
    contexts = [row["before"] + name for row in rows for name in row["candidates"]]
    rests = [row["after"].strip() or "." for row in rows for _ in row["candidates"]]
    return np.reshape(score(model, tokenizer, rests, contexts, reduction="mean", progress=True), (-1, 2))


@dataclass(frozen=True)
class Heuristic:
    """`solve` gives a score for each row and class. `chance` is random guessing's value of `metric` on `split`."""

    solve: Callable[[GPT1ForCausalLM, GPT1Tokenizer, Dataset, Splits], np.ndarray]
    split: str
    metric: str
    chance: float

    @property
    def prefix(self) -> str:
        return self.split.replace("validation", "eval")

    def standard_error(self, samples: int) -> float:
        """Of random guessing."""
        return float(np.sqrt((self.chance * (1 - self.chance) if self.metric == "accuracy" else 1) / samples))

    def run(self, model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, splits: Splits) -> dict[str, float]:
        rows = splits[self.split]
        scores, labels = self.solve(model, tokenizer, rows, splits), np.array(rows["label"])
        members = defaultdict(list, {self.prefix: list(range(len(rows)))})
        for index, group in enumerate(rows["group"] if "group" in rows.column_names else []):
            members[f"{self.prefix}_{group}"].append(index)
        results: dict[str, float] = {}
        for prefix, chosen in members.items():
            metrics = load_metric(self.metric)(EvalPrediction(scores[chosen], labels[chosen]))
            results |= {f"{prefix}_{name}": value for name, value in metrics.items()}
        return results | {f"{self.prefix}_samples": len(rows)}


HEURISTICS = {
    "sst2": Heuristic(_sentiment, "validation", "accuracy", 0.5),
    "cola": Heuristic(_acceptability, "validation", "matthews_correlation", 0.0),
    "race": Heuristic(_reading, "test", "accuracy", 0.25),
    "dprd": Heuristic(_winograd, "test", "accuracy", 0.5),
}


def load_splits(task: str, data_dir: PathLike | None, max_samples: int | None = None) -> Splits:
    """What a task's heuristic reads, or the same random part of it every time."""
    if task == "dprd":
        splits = {"test": load_dprd(None if data_dir is None else str(data_dir))}
    else:
        splits = load_task(task, data_dir, [HEURISTICS[task].split, *["train"] * (task == "cola")])
    return {
        split: rows.shuffle(seed=0).select(range(max_samples)) if max_samples and max_samples < len(rows) else rows
        for split, rows in splits.items()
    }
