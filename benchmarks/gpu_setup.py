"""What `benchmarks.gpu` runs on: the settings, and random batches with the tasks' lengths."""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from modeling_gpt1 import GPT1Config, GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification

Batch = dict[str, Tensor]

SIZES: dict[str, dict[str, int]] = {
    "paper": {},
    "tiny": {
        "vocab_size": 200,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 128,
        "max_position_embeddings": 32,
    },
}
MODELS = {
    "pretraining": GPT1ForCausalLM,
    "story_cloze": GPT1ForMultipleChoice,
    "rte": GPT1ForSequenceClassification,
}


class _Task(NamedTuple):
    """The texts' lengths are log-normal, and each is given by its median and its sigma."""

    choices: int
    first: tuple[int, float]
    second: tuple[int, float]


_TASKS = {
    "story_cloze": _Task(choices=2, first=(40, 0.2), second=(8, 0.3)),
    "rte": _Task(choices=1, first=(45, 0.7), second=(11, 0.4)),
}


@dataclass(frozen=True)
class Setup:
    """The settings of one run.

    Args:
        size: A key of `SIZES`.
        precision: "bfloat16" or "float16".
        compiler: A backend of `torch.compile`, or "none".
        blocks: The size of a pre-training batch.
        steps: The number of updates that are timed.
    """

    device: str
    size: str
    precision: str
    compiler: str
    blocks: int
    steps: int

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def config(self, **settings: Any) -> GPT1Config:
        return GPT1Config(**(SIZES[self.size] | settings))

    def autocast(self, enabled: bool = True) -> torch.autocast:
        return torch.autocast(self.device, self.dtype, enabled)

    def compile(self, model: nn.Module) -> Any:
        return model if self.compiler == "none" else torch.compile(model, backend=self.compiler)


def random_batch(workload: str, config: GPT1Config, examples: int, seed: int, device: str) -> Batch:
    """Draw full blocks for pre-training, or a task's rows, which are padded on the right."""
    rng = random.Random(seed)
    context = config.max_position_embeddings
    start, delimiter, extract, pad = range(config.vocab_size - 4, config.vocab_size)
    words = range(start)
    if workload == "pretraining":
        ids = torch.tensor([rng.choices(words, k=context) for _ in range(examples)], device=device)
        return {"input_ids": ids, "labels": ids}

    def random_text(median: int, sigma: float) -> list[int]:
        length = round(median * rng.lognormvariate(0, sigma))
        return rng.choices(words, k=min(max(1, length), context // 3))

    task = _TASKS[workload]
    first_texts = [random_text(*task.first) for _ in range(examples)]
    rows = []
    for first in first_texts:
        for _ in range(task.choices):
            rows.append(torch.tensor([start, *first, delimiter, *random_text(*task.second), extract]))

    ids = pad_sequence(rows, batch_first=True, padding_value=pad)
    if task.choices > 1:
        ids = ids.unflatten(0, (examples, task.choices))
    batch = {"input_ids": ids, "attention_mask": (ids != pad).long(), "labels": torch.arange(examples) % 2}
    return {name: tensor.to(device) for name, tensor in batch.items()}


def our_loss(model: nn.Module, workload: str, batch: Batch) -> Tensor:
    """Compute the loss as the recipes do. Pre-training skips the logits, which nothing reads."""
    if workload == "pretraining":
        return model(**batch, skip_logits=True).loss
    return model(**batch).loss
