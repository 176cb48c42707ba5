"""What `benchmarks.gpu` runs on: the settings, and random batches with the tasks' lengths."""

import random
from dataclasses import dataclass
from typing import Any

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
MODELS = {"pretraining": GPT1ForCausalLM, "story_cloze": GPT1ForMultipleChoice, "rte": GPT1ForSequenceClassification}
# The choices, then the log-normal median and sigma of the two texts' lengths.
_TASKS = {"story_cloze": (2, (40, 0.2), (8, 0.3)), "rte": (1, (45, 0.7), (11, 0.4))}


@dataclass(frozen=True)
class Setup:
    device: str
    size: str
    precision: str  # "bfloat16" or "float16"
    compiler: str  # a backend of `torch.compile`, or "none"
    blocks: int  # in a pre-training batch
    steps: int

    def config(self, **settings: Any) -> GPT1Config:
        return GPT1Config(**SIZES[self.size] | settings)

    def autocast(self, enabled: bool = True) -> torch.autocast:
        return torch.autocast(self.device, getattr(torch, self.precision), enabled)

    def compile(self, model: nn.Module) -> Any:
        return model if self.compiler == "none" else torch.compile(model, backend=self.compiler)


def random_batch(workload: str, config: GPT1Config, examples: int, seed: int, device: str) -> Batch:
    """Full blocks, or a task's rows, padded on the right."""
    rng, context = random.Random(seed), config.max_position_embeddings
    start, delimiter, extract, pad = range(config.vocab_size - 4, config.vocab_size)
    if workload == "pretraining":
        ids = torch.tensor([rng.choices(range(start), k=context) for _ in range(examples)], device=device)
        return {"input_ids": ids, "labels": ids}

    def text(median: int, sigma: float) -> list[int]:
        return rng.choices(range(start), k=min(context // 3, max(1, round(median * rng.lognormvariate(0, sigma)))))

    choices, first, second = _TASKS[workload]
    beginnings = [[start, *text(*first), delimiter] for _ in range(examples)]
    rows = [torch.tensor([*beginning, *text(*second), extract]) for beginning in beginnings for _ in range(choices)]
    ids = pad_sequence(rows, batch_first=True, padding_value=pad).unflatten(0, (examples, choices)).squeeze(1)
    batch = {"input_ids": ids, "attention_mask": (ids != pad).long(), "labels": torch.arange(examples) % 2}
    return {name: x.to(device) for name, x in batch.items()}


def our_loss(model: nn.Module, workload: str, batch: Batch) -> Tensor:
    return model(**batch, **({"skip_logits": True} if workload == "pretraining" else {})).loss
