"""Prepares the tour's sentences, on which an export is calibrated and, by default, compared."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ..data.encoders import bare_ids
from ..integration.models import GPT1TaskModel
from ..integration.tokenizer import GPT1Tokenizer

MAX_TOKENS = 4096
_CALIBRATION_PAIRS = 32
_TOUR_FOLDER = Path(__file__).parents[1] / "tour"


def sample_sentences(split: Literal["train", "validation"]) -> list[str]:
    """Return the sentences for calibration (`train`) or for comparison (`validation`)."""
    return pd.read_csv(_TOUR_FOLDER / f"{split}.csv")["text"].tolist()


def calibration_rows(model: Any, tokenizer: GPT1Tokenizer) -> list[list[int]]:
    """Return the ids that int8 is calibrated on: running text and, for a task head, framed pairs."""
    max_length = model.config.max_position_embeddings
    sentences = sample_sentences("train")
    rows = token_blocks(tokenizer, sentences, max_length)
    if isinstance(model, GPT1TaskModel):
        firsts = sentences[:_CALIBRATION_PAIRS]
        seconds = sentences[_CALIBRATION_PAIRS : 2 * _CALIBRATION_PAIRS]
        rows += tokenizer(firsts, seconds, truncation=True, max_length=max_length)["input_ids"]
    return rows


def token_blocks(tokenizer: GPT1Tokenizer, texts: Sequence[str], block_size: int) -> list[list[int]]:
    """Join texts as paragraphs, and cut about the first `MAX_TOKENS` of their ids into blocks."""
    stream: list[int] = []
    for ids in bare_ids(tokenizer, texts):
        if ids:
            stream += [tokenizer.newline_token_id, *ids]
    # No block starts at the last token, which would leave it nothing to predict.
    starts = range(0, min(len(stream) - 1, MAX_TOKENS), block_size)
    return [stream[start : start + block_size] for start in starts]
