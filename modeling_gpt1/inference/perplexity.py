"""Perplexity and bits per byte of a text of any length."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Unpack

from tqdm.auto import tqdm

from ..data.corpus.sources import CorpusSource
from ..data.encoders import bare_ids
from ..data.keywords import CorpusKeywords
from ..data.tables.labelled import Rows
from ..loading.models import Model, load_language_model
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.files import write_json
from ..support.interface import PathLike, Positive, subcommand
from ..support.outputs import check_output_file, note_output_file
from .scoring import score

_WINDOWS_AT_ONCE = 8


@subcommand(CorpusSource, input_file="corpus")
def perplexity(
    corpus: Rows | Sequence[str],
    *,
    model: Model = RELEASED_MODEL,
    stride: Positive | None = None,
    output_file: PathLike | None = None,
    keep_newlines: bool = False,
    **options: Unpack[CorpusKeywords],
) -> dict[str, float]:
    """Score a text of any length with a sliding window.

    It returns `perplexity` per token, `bits_per_byte`, and the numbers of `tokens` and `bytes`.

    Args:
        corpus: a text file, a table, a folder of them, or a Hub data set
            Or a DataFrame, a Dataset or a list of texts.
        model: a folder or a Hub id
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        stride: tokens scored in each window; default: half the context
        output_file: for the figures, as JSON
    """
    source = CorpusSource(corpus, keep_newlines=keep_newlines, **options)
    files, output = source.files(), None if output_file is None else Path(output_file).expanduser()
    if output:
        check_output_file(output, files)
    results = measure_perplexity(*load_language_model(model), source.paragraphs(), stride)
    if output:
        write_json(output, results)
        note_output_file(output)
    return results


def measure_perplexity(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, paragraphs: Iterable[str], stride: int | None = None
) -> dict[str, float]:
    """Score each token once, `stride` at a time (by default half the context), after as much text as fits.

    The newline between two paragraphs is a token and a byte. Bytes are the paragraphs' own, in UTF-8.
    """
    limit = model.config.max_position_embeddings
    stride = limit // 2 if stride is None else stride
    if not 0 < stride < limit:
        raise ValueError(f"--stride must be 1 to {limit - 1}, within the model's context.")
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
