"""Measures the perplexity and the bits per byte of a text of any length."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Unpack

from tqdm.auto import tqdm

from ..data.corpus.sources import CorpusSource
from ..data.encoders import bare_ids
from ..data.keywords import CorpusKeywords
from ..data.tables import TableSource
from ..data.vocabulary_check import check_readable
from ..integration.models import RELEASED_MODEL, GPT1ForCausalLM
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.models import Model, load_language_model
from ..support.files import write_json
from ..support.interface import PathLike, Positive, subcommand
from ..support.outputs import check_output_file, note_output_file
from .scoring import score

_WINDOWS_PER_BATCH = 8


@subcommand(CorpusSource, input_file="corpus")
def perplexity(
    corpus: TableSource | Sequence[str],
    *,
    model: Model = RELEASED_MODEL,
    stride: Positive | None = None,
    output_file: PathLike | None = None,
    keep_newlines: bool = False,
    **options: Unpack[CorpusKeywords],
) -> dict[str, float]:
    """Measure a language model's perplexity on a text of any length, with a sliding window.

    It returns `perplexity` per token, `bits_per_byte`, and the numbers of `tokens` and `bytes`.

    Args:
        corpus: a text file, a table, a folder of them, or a Hub data set
            Or a DataFrame, a Dataset or a list of texts.
        model: a folder or a Hub id
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        stride: how many tokens the window moves at a time; default: half the context
        output_file: where to save the results, as JSON
    """
    source = CorpusSource(corpus, keep_newlines=keep_newlines, **options)
    input_files = source.files()
    output = None if output_file is None else Path(output_file).expanduser()
    if output:
        check_output_file(output, input_files)

    language_model, tokenizer = load_language_model(model)
    check_readable(tokenizer, source.paragraphs(), f"the corpus {source.name}")
    text = _TokenStream(source.paragraphs(), tokenizer)
    total_loss, num_tokens = _sliding_window_loss(language_model, tokenizer, iter(text), stride)
    if num_tokens == 0:
        raise ValueError("The text is empty, so it has no perplexity.")

    results = {
        "tokens": num_tokens,
        "bytes": text.num_bytes,
        "perplexity": math.exp(total_loss / num_tokens),
        "bits_per_byte": total_loss / text.num_bytes / math.log(2),
    }
    if output:
        write_json(output, results)
        note_output_file(output)
    return results


class _TokenStream:
    """Yields the ids of paragraphs, and counts their UTF-8 bytes. A break is one token and one byte."""

    def __init__(self, paragraphs: Iterable[str], tokenizer: GPT1Tokenizer) -> None:
        self.paragraphs = paragraphs
        self.tokenizer = tokenizer
        self.num_bytes = 0

    def __iter__(self) -> Iterator[int]:
        newline = self.tokenizer.newline_token_id
        starts_a_paragraph = False
        for text in self.paragraphs:
            if starts_a_paragraph:
                self.num_bytes += 1
                yield newline
            self.num_bytes += len(text.removesuffix("\n").encode())
            yield from bare_ids(self.tokenizer, [text])[0]
            # A very long paragraph comes in pieces, and only the last of them ends in a newline.
            starts_a_paragraph = text.endswith("\n")


def _sliding_window_loss(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, ids: Iterator[int], stride: int | None
) -> tuple[float, int]:
    """Return the tokens' summed loss and their number. Each is scored after as much text as fits."""
    context_length = model.config.max_position_embeddings
    if stride is None:
        stride = context_length // 2
    if not 0 < stride < context_length:
        raise ValueError(f"--stride must be 1 to {context_length - 1}, within the model's context.")

    windows = _windows(ids, stride, context_length, first_token=tokenizer.newline_token_id)
    total_loss = 0.0
    num_tokens = 0
    with tqdm(desc="Scoring", unit=" tokens", disable=None) as progress:
        while batch := list(islice(windows, _WINDOWS_PER_BATCH)):
            contexts, targets = zip(*batch, strict=True)
            total_loss -= sum(score(model, tokenizer, targets, contexts))
            batch_tokens = sum(map(len, targets))
            num_tokens += batch_tokens
            progress.update(batch_tokens)
    return total_loss, num_tokens


def _windows(
    ids: Iterator[int], stride: int, context_length: int, first_token: int
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the tokens so far, and the next `stride` tokens."""
    context = [first_token]
    while targets := list(islice(ids, stride)):
        yield context, targets
        context = (context + targets)[-context_length:]
