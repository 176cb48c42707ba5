"""Runs an export beside its source, on a user's rows or on sample sentences, and says how far they differ."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from ..data.encoders import bare_ids
from ..data.tables.columns import ColumnOptions, empty_column, find_text, find_texts, read_texts
from ..data.tables.readers import TableOptions, open_table
from ..data.tables.text_files import format_suffix, open_text
from ..data.transformations import SCORES
from ..inference.head import Head
from ..loading.engines import Engine
from ..metrics.problems import make_problem
from ..model.architecture_gpt1 import GPT1TaskModel
from ..model.tokenization_gpt1 import GPT1Tokenizer

_MOST_COMPARED_ROWS, _MOST_COMPARED_TOKENS = 1024, 4096


def prepare_comparison(model: Any, tokenizer: GPT1Tokenizer, rows: Any, column: str | None) -> Callable[[Engine], str]:
    """It reads the rows at once, so that a fault in them stops the export before it starts."""
    if isinstance(model, GPT1TaskModel):
        head = Head.load((model, tokenizer))
        return partial(_compare_answers, head, _examples(head, rows, column))
    return partial(
        _compare_tokens, model, blocks(tokenizer, _texts(rows, column), model.config.max_position_embeddings)
    )


def sample_sentences(split: str) -> list[str]:
    """The tour's. Those for `train` calibrate, and those for `validation` compare."""
    return pd.read_csv(Path(__file__).parents[1] / "tour" / f"{split}.csv")["text"].tolist()


def _texts(rows: Any, column: str | None) -> list[str]:
    if rows is None:
        return sample_sentences("validation")
    if isinstance(rows, str | Path) and format_suffix(Path(rows)) == ".txt" and not column:
        with open_text(Path(rows).expanduser(), None) as file:
            return [" ".join(part.split()) for part in file.read(32 * _MOST_COMPARED_TOKENS).split("\n\n")]
    table = open_table(rows, TableOptions(), "the input")
    roles = {"text": [find_text(table, column)]}
    return [read_texts(*row, roles)["text"] for row in islice(table, _MOST_COMPARED_TOKENS)]


def blocks(tokenizer: GPT1Tokenizer, texts: Sequence[str], limit: int) -> list[list[int]]:
    stream = [token for ids in bare_ids(tokenizer, texts) if ids for token in (tokenizer.newline_token_id, *ids)]
    if not stream:
        raise ValueError("--input_file has no text.")
    return [stream[start : start + limit] for start in range(0, min(len(stream) - 1, _MOST_COMPARED_TOKENS), limit)]


def _examples(head: Head, rows: Any, column: str | None) -> dict[str, Any]:
    options, known = ColumnOptions(text_column=column), head.columns
    if rows is None:
        texts, known = sample_sentences("validation"), {"text_pair": ["text_pair"]} if head.reads_pairs else {}
        rows = pd.DataFrame({"text": texts, "text_pair": texts[::-1], "choices": [[texts[0], x] for x in texts[::-1]]})
    table = open_table(rows, TableOptions(), "the input")
    transformation = head.transformation(table, options)
    roles = find_texts(table, transformation, options, known)
    read = (read_texts(*row, roles) for row in islice(table, _MOST_COMPARED_ROWS))
    if not (filled := [texts for texts in read if empty_column(texts, roles, transformation) is None]):
        raise ValueError("--input_file has no text.")
    return transformation.encode(
        head.tokenizer, {role: [x[role] for x in filled] for role in filled[0]}, head.max_length
    )


def _compare_answers(head: Head, inputs: dict[str, Any], engine: Engine) -> str:
    ours, theirs = (each.logits(inputs, 32) for each in (head, Head.load((engine, head.tokenizer))))
    problem = make_problem(head.problem_type, head.names, head.has_choices)
    difference = np.abs(ours - theirs).max()
    if head.problem_type == SCORES:
        return f"{len(ours):,} scores differ by {np.abs(ours - theirs).mean():.2g}, and by {difference:.2g} at most."
    same = (problem.guesses(ours) == problem.guesses(theirs)).reshape(len(ours), -1).all(axis=1).mean()
    return f"{same:.1%} of {len(ours):,} answers are unchanged, and the logits differ by {difference:.2g} at most."


@torch.no_grad()
def _compare_tokens(model: Any, rows: list[list[int]], engine: Engine) -> str:
    losses, same, difference, count = torch.zeros(2), 0, 0.0, sum(map(len, rows))
    for ids in map(torch.tensor, rows):
        output, theirs = model(ids[None]), engine(ids[None]).logits[0]
        ours = output.logits[0] if "logits" in output else torch.cat([output.start_logits, output.end_logits]).T
        same += int((ours.argmax(dim=-1) == theirs.argmax(dim=-1)).sum())
        difference = max(difference, float((ours - theirs).abs().max()))
        if model.can_generate():
            losses += torch.stack([F.cross_entropy(x[:-1], ids[1:], reduction="sum") for x in (ours, theirs)])
    note = f"{same / count:.1%} of {count:,} tokens keep their likeliest output"
    note += f", and the logits differ by {difference:.2g} at most."
    before, after = (math.exp(loss / (count - len(rows))) for loss in losses.tolist())
    return f"{note} The perplexity goes from {before:.2f} to {after:.2f}." if model.can_generate() else note
