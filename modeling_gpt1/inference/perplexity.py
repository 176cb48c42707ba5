"""Perplexity and bits per byte of a text of any length."""

import itertools
import math
from collections.abc import Iterable, Iterator

from tqdm.auto import tqdm

from ..data.transformations import bare_ids
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.tokenization_gpt1 import GPT1Tokenizer
from .scoring import score

_WINDOWS_AT_ONCE = 8


def measure_perplexity(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, paragraphs: Iterable[str], stride: int | None = None
) -> dict[str, float]:
    """Score each token once, `stride` at a time (by default half the context), after as much text as fits.

    The newline between two paragraphs is a token and a byte. Bytes are the paragraphs' own, in UTF-8.
    """
    limit = model.config.max_position_embeddings
    stride = limit // 2 if stride is None else stride
    if not 0 < stride < limit:
        raise ValueError(f"The stride must be 1 to {limit - 1}, within the model's context.")
    newline, size = tokenizer.newline_token_id, 0

    def tokens() -> Iterator[int]:
        nonlocal size
        after_break = False
        for text in paragraphs:
            size += after_break + len(text.removesuffix("\n").encode())
            yield from [newline] * after_break + bare_ids(tokenizer, [text])[0]
            after_break = text.endswith("\n")

    def windows() -> Iterator[tuple[list[int], list[int]]]:
        stream, context = tokens(), [newline]
        while ids := list(itertools.islice(stream, stride)):
            yield context, ids
            context = (context + ids)[-limit:]

    total, count, remaining = 0.0, 0, windows()
    with tqdm(desc="Scoring", unit=" tokens", disable=None) as progress:
        while batch := list(itertools.islice(remaining, _WINDOWS_AT_ONCE)):
            contexts, texts = zip(*batch, strict=True)
            total -= sum(score(model, tokenizer, texts, contexts))
            count += sum(map(len, texts))
            progress.update(count - progress.n)
    if not count:
        raise ValueError("The text is empty, so it has no perplexity.")
    return {
        "tokens": count,
        "bytes": size,
        "perplexity": math.exp(total / count),
        "bits_per_byte": total / size / math.log(2),
    }
