"""The work that is timed, and its batches: a task's real rows, or generated ones of the same lengths."""

import random
from dataclasses import dataclass

from modeling_gpt1 import GPT1Config, GPT1Tokenizer
from modeling_gpt1.data import load_task
from modeling_gpt1.data.encoders import bare_ids, count_tokens
from modeling_gpt1.data.task_data import TaskData

Example = list[list[int]]  # one row of ids, or one for each choice
Lengths = tuple[int, float]  # a log-normal distribution's median and sigma


@dataclass(frozen=True)
class Workload:
    """`first` and `second` are the lengths of an example's two texts, fitted to the task's training split."""

    title: str
    kind: str  # a transformation, "pretraining" or "generation"
    cpu_batch: int
    gpu_batch: int = 32
    outputs: int = 1  # of the head's linear layer
    choices: int = 1
    first: Lengths | None = None
    second: Lengths | None = None


# On a CPU, RACE, RTE and pre-training take as many examples in a pass as the peers can hold in 16 GB.
WORKLOADS = {
    "story_cloze": Workload("Story Cloze", "multiple_choice", 32, choices=2, first=(40, 0.2), second=(8, 0.3)),
    "race": Workload("RACE", "multiple_choice", 2, 8, choices=4, first=(330, 0.4), second=(5, 0.7)),
    "cola": Workload("CoLA", "classification", 32, outputs=2, first=(8, 0.4)),
    "rte": Workload("RTE", "entailment", 16, outputs=2, first=(45, 0.7), second=(11, 0.4)),
    "stsb": Workload("STS-B", "similarity", 32, first=(11, 0.5), second=(11, 0.5)),
    "pretraining": Workload("Pre-training", "pretraining", 4, 64),
    "generation": Workload("Generation", "generation", 1, 1),
}


def row_length(workload: Workload, config: GPT1Config) -> int:
    """A pre-training block fills the context. A prompt fills a quarter, and as many tokens are generated."""
    return config.max_position_embeddings // (4 if workload.kind == "generation" else 1)


def real_examples(name: str, count: int, config: GPT1Config, tokenizer: GPT1Tokenizer, data_dir: str) -> list[Example]:
    workload = WORKLOADS[name]
    if workload.first is None:  # running text
        stories = bare_ids(tokenizer, load_task("story_cloze", data_dir, ["train"])["train"]["text"])
        ids, length = [token for story in stories for token in story], row_length(workload, config)
        return [[[ids[(i * length + j) % len(ids)] for j in range(length)]] for i in range(count)]
    data = TaskData.from_task(name, data_dir, ["train"]).sample(count, None, seed=0)
    rows = data.encode(tokenizer, config.max_position_embeddings)["train"]["input_ids"]
    return [row if workload.choices > 1 else [row] for row in rows]


def generated_examples(name: str, count: int, config: GPT1Config) -> list[Example]:
    workload, rng, context = WORKLOADS[name], random.Random(0), config.max_position_embeddings
    start, delimiter, extract, _ = range(config.vocab_size - 4, config.vocab_size)

    def words(length: int) -> list[int]:
        return rng.choices(range(start), k=length)

    def text(lengths: Lengths, most: int) -> list[int]:
        return words(min(most, max(1, round(lengths[0] * rng.lognormvariate(0, lengths[1])))))

    def example() -> Example:
        if workload.first is None:
            return [words(row_length(workload, config))]
        endings = [
            [delimiter, *text(workload.second, context // 4)] if workload.second else []
            for _ in range(workload.choices)
        ]
        first = text(workload.first, context - 2 - max(map(len, endings)))
        return [[start, *first, *ending, extract] for ending in endings]

    return [example() for _ in range(count)]


def distinct_tokens(workload: Workload, batch: list[Example]) -> int:
    """What any implementation must compute: no padding, and a shared context once."""
    return sum(map(count_tokens, batch)) * (2 if workload.kind == "similarity" else 1)
