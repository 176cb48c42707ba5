"""Tiny models, and texts to feed them."""

import csv
import json
import random
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.gpu_setup import DATA_LIBRARIES
from modeling_gpt1 import (
    GPT1Config,
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForTokenClassification,
)

ROOT = Path(__file__).parents[1]
WORDS = """the a cat dog bird sat ran flew on under near mat tree house door very good bad old new and but
positive negative she he it was is said didn't rain sun""".split()  # noqa: SIM905
SHAPE = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "max_position_embeddings": 64,
}
NO_DROPOUT = dict.fromkeys(("embedding_dropout", "attention_dropout", "residual_dropout", "classifier_dropout"), 0.0)
VOCAB = 50  # of a model that needs no tokenizer
START, DELIM, EXTRACT, PAD = range(VOCAB - 4, VOCAB)


def needs(*libraries):
    """Mark a GPU test that can't run on a machine with only torch, transformers and accelerate."""
    missing = [name for name in libraries or DATA_LIBRARIES if find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"it needs {', '.join(missing)}")


def make(model_class, **settings):
    """With weights large enough for a fault to show in the outputs."""
    torch.manual_seed(0)
    return model_class(
        GPT1Config(**{"vocab_size": VOCAB, "initializer_range": 0.2} | SHAPE | NO_DROPOUT | settings)
    ).eval()


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(2, 8))).capitalize() + "." for _ in range(count)]


def pad(rows, side="right", width=None):
    width = width or max(map(len, rows))
    ids = torch.tensor(
        [row + [PAD] * (width - len(row)) if side == "right" else [PAD] * (width - len(row)) + row for row in rows]
    )
    return {"input_ids": ids, "attention_mask": (ids != PAD).long()}


def write_csv(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def tickets(count=60, seed=0):
    """Rows whose class a tiny model can learn: it is their last word."""
    labels = random.Random(seed).choices(["cat", "dog", "bird"], [6, 3, 1], k=count)
    return [
        {"text": f"{text} {label}", "label": label} for text, label in zip(sentences(count, seed), labels, strict=True)
    ]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_json(path):
    return json.loads(path.read_bytes())


def weights(folder):
    return load_file(Path(folder) / "model.safetensors")


def assert_same_weights(first, second, atol=0.0):
    torch.testing.assert_close(weights(first), weights(second), atol=atol, rtol=0)


def inputs(model_class, labelled=False):
    batch = pad([[START, 3, 4, EXTRACT], [START, 3, 5, 6, 7, EXTRACT]])
    labels = batch["input_ids"] if model_class is GPT1ForCausalLM else torch.tensor([1, 0])
    if model_class is GPT1ForTokenClassification:
        labels = batch["input_ids"] % 2
    if model_class is GPT1ForQuestionAnswering and labelled:
        return batch | {"start_positions": labels, "end_positions": labels + 2}
    if model_class is GPT1ForMultipleChoice:
        batch, labels = {name: values[None] for name, values in batch.items()}, labels[:1]
    return batch | ({"labels": labels} if labelled else {})
