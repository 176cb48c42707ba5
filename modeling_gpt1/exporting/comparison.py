"""Runs an export beside its source on the same inputs, and says how far they differ."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.columns import ColumnOptions, find_empty_column, find_sentence_column, find_text_columns, read_texts
from ..data.tables import TableOptions, open_table
from ..data.tables.text_files import format_suffix, open_text
from ..data.transformations import SCORES, TRANSFORMATIONS
from ..inference.head import Head, default_transform
from ..integration.models import GPT1TaskModel
from ..integration.tokenizer import GPT1Tokenizer
from ..metrics.problems import make_problem
from .samples import MAX_TOKENS, sample_sentences, token_blocks

_MAX_ROWS = 1024
_MAX_CHARACTERS = 32 * MAX_TOKENS
_BATCH_SIZE = 32
_NO_TEXT = "--input_file has no text."


def prepare_comparison(
    model: Any, tokenizer: GPT1Tokenizer, input_file: Any, text_column: str | None
) -> Callable[[nn.Module], str]:
    """Read the inputs, and return a function that compares an export with `model` on them, in a sentence.

    Reading comes first so that a fault in the user's file stops the export before anything is written.
    """
    if isinstance(model, GPT1TaskModel):
        head = Head.load((model, tokenizer))
        examples = _sample_examples(head) if input_file is None else _read_examples(head, input_file, text_column)
        return partial(_compare_answers, head, examples)

    texts = _read_plain_texts(input_file, text_column)
    blocks = token_blocks(tokenizer, texts, model.config.max_position_embeddings)
    if not blocks:
        raise ValueError(_NO_TEXT)
    return partial(_compare_tokens, model, blocks)


# A task head gives an answer for each example.


def _read_examples(head: Head, input_file: Any, text_column: str | None) -> dict[str, Any]:
    """Encode the first rows of a table as `predict` would, but for those that lack a text."""
    table = open_table(input_file, TableOptions(), "the input")
    options = ColumnOptions(text_column=text_column)
    transformation = head.transformation(table, options)
    roles = find_text_columns(table, transformation, options, head.columns)

    examples = []
    for place, row in islice(table, _MAX_ROWS):
        texts = read_texts(place, row, roles)
        if find_empty_column(texts, roles, transformation) is None:
            examples.append(texts)
    if not examples:
        raise ValueError(_NO_TEXT)
    columns = {role: [example[role] for example in examples] for role in examples[0]}
    return transformation.encode(head.tokenizer, columns, head.max_length)


def _sample_examples(head: Head) -> dict[str, Any]:
    """Encode the sample sentences, with another sentence in each role that the head reads."""
    transformation = TRANSFORMATIONS[head.transform or default_transform("text_pair" in head.roles)]
    # An optional question would only continue the context, and is never cut to fit a small model.
    roles = transformation.roles if transformation.has_choices else head.roles
    sentences = sample_sentences("validation")
    texts: dict[str, list[Any]] = {}
    for offset, role in enumerate(roles):
        texts[role] = sentences[offset:] + sentences[:offset]
    if transformation.has_choices:
        texts["choices"] = [[sentences[0], other] for other in texts["choices"]]
    return transformation.encode(head.tokenizer, texts, head.max_length)


def _compare_answers(head: Head, examples: dict[str, Any], engine: nn.Module) -> str:
    exported_head = replace(head, model=engine)
    source_logits = head.logits(examples, _BATCH_SIZE)
    export_logits = exported_head.logits(examples, _BATCH_SIZE)
    differences = np.abs(source_logits - export_logits)
    count = len(source_logits)
    if head.problem_type == SCORES:
        return f"{count:,} scores differ by {differences.mean():.2g}, and by {differences.max():.2g} at most."

    problem = make_problem(head.problem_type, head.names, head.has_choices)
    agrees = problem.guesses(source_logits) == problem.guesses(export_logits)
    is_unchanged = agrees.reshape(count, -1).all(axis=1)  # A multi-label answer must agree on every label.
    return (
        f"{is_unchanged.mean():.1%} of {count:,} answers are unchanged, "
        f"and the logits differ by {differences.max():.2g} at most."
    )


# Any other model gives an output for each token.


def _read_plain_texts(input_file: Any, text_column: str | None) -> list[str]:
    """Return the first paragraphs of a `.txt` file, or the first texts of a table."""
    if input_file is None:
        return sample_sentences("validation")

    is_text_file = isinstance(input_file, str | Path) and format_suffix(Path(input_file)) == ".txt"
    if is_text_file and not text_column:
        with open_text(Path(input_file).expanduser(), None) as file:
            paragraphs = file.read(_MAX_CHARACTERS).split("\n\n")
        return [" ".join(paragraph.split()) for paragraph in paragraphs]

    table = open_table(input_file, TableOptions(), "the input")
    roles = {"text": [find_sentence_column(table, text_column)]}
    return [read_texts(place, row, roles)["text"] for place, row in islice(table, MAX_TOKENS)]


@torch.no_grad()
def _compare_tokens(model: Any, blocks: list[list[int]], engine: nn.Module) -> str:
    unchanged = 0
    max_difference = 0.0
    source_loss = torch.zeros(())
    export_loss = torch.zeros(())
    for block in blocks:
        ids = torch.tensor(block)
        source_logits = _token_logits(model, ids)
        export_logits = engine(ids[None]).logits[0]
        unchanged += int((source_logits.argmax(dim=-1) == export_logits.argmax(dim=-1)).sum())
        max_difference = max(max_difference, float((source_logits - export_logits).abs().max()))
        if model.can_generate():
            source_loss += F.cross_entropy(source_logits[:-1], ids[1:], reduction="sum")
            export_loss += F.cross_entropy(export_logits[:-1], ids[1:], reduction="sum")

    tokens = sum(len(block) for block in blocks)
    note = (
        f"{unchanged / tokens:.1%} of {tokens:,} tokens keep their likeliest output, "
        f"and the logits differ by {max_difference:.2g} at most."
    )
    if model.can_generate():
        predicted_tokens = tokens - len(blocks)  # Nothing predicts the first token of a block.
        before = math.exp(source_loss.item() / predicted_tokens)
        after = math.exp(export_loss.item() / predicted_tokens)
        note += f" The perplexity goes from {before:.2f} to {after:.2f}."
    return note


def _token_logits(model: Any, ids: Tensor) -> Tensor:
    """Return (length, outputs) as an export does, where a span's start and end are two outputs."""
    output = model(ids[None])
    if "logits" in output:
        return output.logits[0]
    return torch.stack([output.start_logits[0], output.end_logits[0]], dim=-1)
