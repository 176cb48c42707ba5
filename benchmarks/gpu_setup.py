"""What `benchmarks.gpu` runs on: the settings, and random examples with the tasks' lengths."""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer
from tokenizers.models import BPE
from torch import Tensor, nn

from modeling_gpt1 import (
    GPT1Config,
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForSequenceClassification,
    GPT1Tokenizer,
)
from modeling_gpt1.data import collate_blocks
from modeling_gpt1.data.collators import PaddingCollator
from modeling_gpt1.integration.text_rules import with_text_rules
from modeling_gpt1.model.tokenization_gpt1 import END_OF_WORD, TASK_TOKENS, UNKNOWN

Batch = dict[str, Any]
Example = dict[str, Any]
Result = dict[str, Any]

# `finetune` needs these, and the trainers do not.
DATA_LIBRARIES = ("chardet", "datasets", "docstring_parser", "matplotlib", "openpyxl", "pandas", "sklearn", "tabulate")
MISSING = [name for name in DATA_LIBRARIES if find_spec(name) is None]

FINETUNING_BATCH = 32  # as in the paper
_FIRST_LETTER = 0x20000  # From here, Unicode has over 42,000 letters that the text rules leave alone.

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
    "sst2": GPT1ForSequenceClassification,
    "race": GPT1ForMultipleChoice,
}


class Task(NamedTuple):
    """The texts' lengths are log-normal, and each is given by its median and its sigma."""

    choices: int
    first: tuple[int, float]
    second: tuple[int, float] | None = None


TASKS = {
    "story_cloze": Task(choices=2, first=(40, 0.2), second=(8, 0.3)),
    "rte": Task(choices=1, first=(45, 0.7), second=(11, 0.4)),
    "sst2": Task(choices=1, first=(8, 0.8)),
    "race": Task(choices=4, first=(330, 0.4), second=(5, 0.7)),
}


@dataclass(frozen=True)
class Setup:
    """The settings of one run.

    Args:
        size: A key of `SIZES`.
        precision: "bfloat16" or "float16".
        compiler: A backend of `torch.compile`, or "none".
        blocks: The size of a pre-training batch.
        steps: The number of updates in an epoch.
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


def random_examples(workload: str, config: GPT1Config, count: int, words: int | None = None) -> list[Example]:
    """Draw full blocks for pre-training, or a task's encoded examples. They use only the first `words` tokens."""
    rng = random.Random(0)
    context = config.max_position_embeddings
    start, delimiter, extract, _ = range(config.vocab_size - len(TASK_TOKENS), config.vocab_size)
    vocabulary = range(1, words or start)
    if workload == "pretraining":
        return [{"input_ids": torch.tensor(rng.choices(vocabulary, k=context))} for _ in range(count)]
    task = TASKS[workload]

    def random_text(median: int, sigma: float, max_length: int) -> list[int]:
        length = round(median * rng.lognormvariate(0, sigma))
        return rng.choices(vocabulary, k=min(max(1, length), max_length))

    def random_ending() -> list[int]:
        if task.second is None:
            return [extract]
        return [delimiter, *random_text(*task.second, max_length=context // 4), extract]

    def random_example() -> Example:
        endings = [random_ending() for _ in range(task.choices)]
        first = random_text(*task.first, max_length=context - 1 - max(map(len, endings)))
        rows = [[start, *first, *ending] for ending in endings]
        masks = [[1] * len(row) for row in rows]
        label = rng.randrange(2)
        if task.choices == 1:
            return {"input_ids": rows[0], "attention_mask": masks[0], "label": label}
        return {"input_ids": rows, "attention_mask": masks, "label": label}

    return [random_example() for _ in range(count)]


@functools.cache
def made_up_tokenizer(vocab_size: int) -> GPT1Tokenizer:
    """Return a tokenizer of this size in which each word is one letter."""
    letters = range(_FIRST_LETTER, _FIRST_LETTER + vocab_size - len(TASK_TOKENS) - 2)
    tokens = [UNKNOWN, *(chr(code) + END_OF_WORD for code in letters), "\n" + END_OF_WORD]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    bpe = BPE(vocabulary, [], unk_token=UNKNOWN, end_of_word_suffix=END_OF_WORD)
    return GPT1Tokenizer(tokenizer_object=with_text_rules(Tokenizer(bpe)))


def collator(workload: str, config: GPT1Config) -> Callable[[list[Example]], Batch]:
    """Return the collator that `pretrain` or `finetune` would use."""
    if workload == "pretraining":
        return collate_blocks
    return PaddingCollator(made_up_tokenizer(config.vocab_size), has_choices=TASKS[workload].choices > 1)


def random_batch(workload: str, config: GPT1Config, count: int, device: str) -> Batch:
    batch = collator(workload, config)(random_examples(workload, config, count))
    return {name: value.to(device) if isinstance(value, Tensor) else value for name, value in batch.items()}
