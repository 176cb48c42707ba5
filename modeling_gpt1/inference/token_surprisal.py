"""Gives each token of a text its surprisal, and the word that it belongs to."""

import bisect
import math
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from ..data.vocabulary_check import check_readable
from ..integration.models import GPT1ForCausalLM
from ..integration.tokenizer import GPT1Tokenizer
from .scoring import score


class Token(NamedTuple):
    text: str
    word_index: int  # Its word's place in `sentence.split()`.
    bits: float


def score_tokens(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, texts: list[str], after_newline: bool
) -> dict[str, list[Token]]:
    """Return the tokens of each text.

    The first token follows a newline. As in minicons, the others see only the text, unless `after_newline`.
    """
    texts = list(dict.fromkeys(texts))
    check_readable(tokenizer, texts, "the sentences")
    prepared = [tokenizer.prepare_text(text) for text in texts]
    encoded = tokenizer(prepared, add_special_tokens=False, return_offsets_mapping=True, verbose=False)

    newline = tokenizer.newline_token_id
    contexts = []
    targets = []
    for ids in encoded["input_ids"]:
        for context, target in _windows(ids, newline, after_newline, model.config.max_position_embeddings):
            contexts.append(context)
            targets.append(target)
    window_scores = score(model, tokenizer, targets, contexts, reduction="none", progress=True)
    # The windows cover every token once and in order, so the scores line up with the tokens.
    log_probabilities = chain.from_iterable(window_scores)

    tokens: dict[str, list[Token]] = {text: [] for text in texts}
    for text, ids, offsets in zip(texts, encoded["input_ids"], encoded["offset_mapping"], strict=True):
        pieces = tokenizer.convert_ids_to_tokens(ids)
        for piece, word_index in zip(pieces, _word_indices(text, offsets), strict=True):
            tokens[text].append(Token(piece, word_index, bits=-next(log_probabilities) / math.log(2)))
    return tokens


def _windows(
    ids: list[int], newline: int, after_newline: bool, context_length: int
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield a context and the tokens to score after it, until each of the ids has been scored."""
    if after_newline:
        ids = [newline, *ids]
    else:
        yield [newline], ids[:1]
    # The first window scores all that fits. Each later one scores half a context, after the half before it.
    boundaries = [1, *range(context_length, len(ids), context_length // 2), len(ids)]
    for start, end in pairwise(boundaries):
        yield ids[max(0, start - context_length) : start], ids[start:end]


def _word_indices(text: str, offsets: list[tuple[int, int]]) -> list[int]:
    """Return, for each token's span of characters, the index of the word in which it starts."""
    word_ends = [word.end() for word in re.finditer(r"\S+", text)]
    last_word = len(word_ends) - 1
    return [min(bisect.bisect_right(word_ends, start), last_word) for start, _end in offsets]
