"""The work that is timed, and its batches: a task's real rows, or generated rows of the same lengths."""

import random
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

from modeling_gpt1 import GPT1Config, GPT1Tokenizer
from modeling_gpt1.data import load_task
from modeling_gpt1.data.encoders import bare_ids, count_tokens
from modeling_gpt1.data.task_data import TaskData

Example = list[list[int]]  # An example has one row of ids, or one for each choice.


class Lengths(NamedTuple):
    """A log-normal distribution of the number of tokens in a text."""

    median: int
    sigma: float


@dataclass(frozen=True)
class Workload:
    """One kind of work to time.

    Args:
        kind: The name of an input transformation, or "pretraining" or "generation".
        outputs: The size of the head's linear layer.
        first: The lengths of an example's first text, fitted to the task's training split.
        second: The lengths of its second text, or of each choice.
    """

    title: str
    kind: str
    cpu_batch: int
    gpu_batch: int = 32
    outputs: int = 1
    choices: int = 1
    first: Lengths | None = None
    second: Lengths | None = None

    @property
    def has_head(self) -> bool:
        return self.kind not in ("pretraining", "generation")


# On a CPU, the batches of RACE, RTE and pre-training are as large as the peers can hold in 16 GB.
WORKLOADS = {
    "story_cloze": Workload(
        "Story Cloze",
        "multiple_choice",
        cpu_batch=32,
        choices=2,
        first=Lengths(40, 0.2),
        second=Lengths(8, 0.3),
    ),
    "race": Workload(
        "RACE",
        "multiple_choice",
        cpu_batch=2,
        gpu_batch=8,
        choices=4,
        first=Lengths(330, 0.4),
        second=Lengths(5, 0.7),
    ),
    "cola": Workload("CoLA", "classification", cpu_batch=32, outputs=2, first=Lengths(8, 0.4)),
    "rte": Workload(
        "RTE",
        "entailment",
        cpu_batch=16,
        outputs=2,
        first=Lengths(45, 0.7),
        second=Lengths(11, 0.4),
    ),
    "stsb": Workload("STS-B", "similarity", cpu_batch=32, first=Lengths(11, 0.5), second=Lengths(11, 0.5)),
    "pretraining": Workload("Pre-training", "pretraining", cpu_batch=4, gpu_batch=64),
    "generation": Workload("Generation", "generation", cpu_batch=1, gpu_batch=1),
}


def real_examples(
    name: str,
    count: int,
    config: GPT1Config,
    tokenizer: GPT1Tokenizer,
    data_dir: str,
) -> list[Example]:
    """Sample a task's training split. Pre-training and generation read Story Cloze as running text."""
    workload = WORKLOADS[name]
    if not workload.has_head:
        stories = load_task("story_cloze", data_dir, ["train"])["train"]["text"]
        tokens = cycle(token for story in bare_ids(tokenizer, stories) for token in story)
        length = _running_text_length(workload, config)
        return [[list(islice(tokens, length))] for _ in range(count)]

    data = TaskData.from_task(name, data_dir, ["train"]).sample(count, None, seed=0)
    rows = data.encode(tokenizer, config.max_position_embeddings)["train"]["input_ids"]
    return [row if workload.choices > 1 else [row] for row in rows]


def generated_examples(name: str, count: int, config: GPT1Config) -> list[Example]:
    """Draw examples of random tokens, with the lengths of the task's real ones."""
    workload = WORKLOADS[name]
    rng = random.Random(0)
    context = config.max_position_embeddings
    start, delimiter, extract, _ = range(config.vocab_size - 4, config.vocab_size)

    def random_tokens(length: int) -> list[int]:
        return rng.choices(range(start), k=length)

    def random_text(lengths: Lengths, max_length: int) -> list[int]:
        length = round(lengths.median * rng.lognormvariate(0, lengths.sigma))
        return random_tokens(min(max(1, length), max_length))

    def random_ending() -> list[int]:
        if workload.second is None:
            return []
        return [delimiter, *random_text(workload.second, max_length=context // 4)]

    def random_example() -> Example:
        if workload.first is None:
            return [random_tokens(_running_text_length(workload, config))]
        endings = [random_ending() for _ in range(workload.choices)]
        room = context - 2 - max(len(ending) for ending in endings)  # The start and extract tokens take 2.
        first = random_text(workload.first, max_length=room)
        return [[start, *first, *ending, extract] for ending in endings]

    return [random_example() for _ in range(count)]


def _running_text_length(workload: Workload, config: GPT1Config) -> int:
    """A pre-training block fills the context. A prompt fills a quarter, and as many tokens are generated."""
    if workload.kind == "generation":
        return config.max_position_embeddings // 4
    return config.max_position_embeddings


def distinct_tokens(workload: Workload, batch: list[Example]) -> int:
    """Count the tokens that any implementation must compute: no padding, and a shared context once."""
    orders = 2 if workload.kind == "similarity" else 1
    return orders * sum(count_tokens(example) for example in batch)
