from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import modeling_gpt1 as gpt1

from ..tiny import make

KINDS = {
    "language model": (gpt1.GPT1ForCausalLM, {}),
    "classifier": (gpt1.GPT1ForSequenceClassification, {"num_labels": 3}),
    "symmetric": (gpt1.GPT1ForSequenceClassification, {"num_labels": 1, "symmetric": True}),
    "multiple choice": (gpt1.GPT1ForMultipleChoice, {}),
    "tagger": (gpt1.GPT1ForTokenClassification, {}),
    "span finder": (gpt1.GPT1ForQuestionAnswering, {}),
}


class Export(NamedTuple):
    model: torch.nn.Module
    folder: Path
    notes: list[str]


@pytest.fixture(scope="session")
def exported(base, tmp_path_factory):
    """Return a function that exports a random model of a kind. The tests share each export, and must not change it."""

    @cache
    def export(kind, format, quantization):
        tokenizer = gpt1.GPT1Tokenizer.from_pretrained(base, task_tokens=kind != "language model")
        model_class, settings = KINDS[kind]
        model = make(model_class, vocab_size=len(tokenizer), **settings).requires_grad_(False)
        # With biases of 0 and gains of 1, an export could forget one unnoticed.
        for parameter in model.parameters():
            noise = 0.3 * torch.randn_like(parameter)
            if parameter.ndim == 1:
                parameter += noise

        folder = tmp_path_factory.mktemp("export")
        notes = gpt1.export((model, tokenizer), output_dir=folder, format=format, quantization=quantization)
        return Export(model, folder, notes)

    return export
