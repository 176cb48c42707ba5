"""Weighs each word of a text by how far a fine-tuned model's answer moves without it."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from tqdm.auto import tqdm

from ..data.encoders import Encoded, bare_ids, count_tokens
from ..data.labels import choice_names
from ..data.transformations import ONE_CLASS, SCORES, TEXT_ROLES, TRANSFORMATIONS, Transform
from ..data.vocabulary_check import check_readable
from ..loading.models import Model
from ..support.interface import Positive, subcommand
from .head import Head, default_transform

logger = logging.getLogger(__name__)

Example: TypeAlias = str | tuple[str, ...] | tuple[str, Sequence[str]]
_Parts: TypeAlias = dict[str, str]  # An example's texts, such as {"text": ..., "choice_A": ..., "choice_B": ...}.
_Row: TypeAlias = dict[str, Any]  # One encoded example.

_COLUMNS = ["example_id", "part", "position", "word", "label", "weight"]
_SPANS_PER_GROUP = 32
_TOKENS_PER_BATCH = 8192


class _Span(NamedTuple):
    """Some neighbouring words of a part. `position` counts words from 1, and `start` and `end` characters."""

    part: str
    position: int
    start: int
    end: int


@subcommand()
def explain(
    model: Model,
    texts: str | Iterable[Example],
    *,
    label: str | None = None,
    span: Positive = 1,
    transform: Transform | None = None,
) -> pd.DataFrame:
    """Weigh each word by how much it supports a fine-tuned model's answer.

    It returns a DataFrame with `example_id`, `part`, `position`, `word`, `label` and `weight`. The weight is
    how far the label's log-odds, or the model's score, falls when the word is removed. A word is what stands
    between spaces, and each one costs a forward pass.

    Args:
        model: a folder, a Hub id or a PEFT adapter
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        texts: the text to explain
            Or a list of texts, of pairs, or of contexts with their choices.
        label: the label or the choice to explain; default: the likeliest
        span: remove this many neighbouring words at a time, which is faster for long texts
        transform: the input transformation, if the checkpoint does not record it
    """
    if isinstance(texts, str):
        texts = [texts]
    if isinstance(texts, pd.DataFrame | dict) or not isinstance(texts, Iterable):
        raise TypeError(f"texts takes a text or a list of examples, not a {type(texts).__name__}.")
    head = Head.load(model, transform)
    examples = [_read_parts(item, head) for item in texts]
    check_readable(head.tokenizer, (text for parts in examples for text in parts.values()), "the texts")

    rows = []
    for example_id, parts in enumerate(tqdm(examples, "Explaining", unit=" texts", delay=1, disable=None), start=1):
        for row in _weigh_words(head, parts, label, span):
            rows.append({"example_id": example_id, **row})
    return pd.DataFrame(rows, columns=_COLUMNS)


def _read_parts(item: Any, head: Head) -> _Parts:
    """Name the texts of an example. Raise if they are not those that the model reads."""
    parts = head.name_texts(item)
    if head.has_choices:
        choices = parts.pop("choices")
        for name, choice in zip(choice_names(head.names[0], len(choices)), choices, strict=True):
            parts[f"choice_{name}"] = choice

    for text in parts.values():
        if not isinstance(text, str):
            raise TypeError(f"Only a text has words to weigh, and {text!r} is not one.")
    if head.has_choices and not all(choice.strip() for choice in item[1]):
        raise ValueError("A choice is empty.")
    if not any(text.strip() for text in parts.values()):
        raise ValueError("The text is empty.")
    return parts


def _weigh_words(head: Head, parts: _Parts, label: str | None, words_per_span: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each word of one example."""
    whole = _encode(head, [parts])
    if any(whole.truncated):
        logger.warning(f"Cut a text to fit {head.max_length} tokens. The words that were cut have no weight.")
    names = choice_names(head.names[0], len(parts) - 1) if head.has_choices else head.names
    if label is not None and str(label) not in names:
        raise ValueError(f"--label {label!r} is not among the model's labels, such as {', '.join(names[:20])}.")

    spans = list(_find_spans(parts, words_per_span))
    shortened = dict(_encode_without_each(head, parts, spans, whole))
    logits = _logits_beside(head, whole, list(shortened.values()))
    default_output = 0 if head.problem_type == SCORES else int(logits[0].argmax())
    output = default_output if label is None else names.index(str(label))
    supports = _support(head, logits, output)
    weights = dict(zip(shortened, (supports[0] - supports[1:]).round(6), strict=True))

    for span in spans:
        word = parts[span.part][span.start : span.end]
        weight = weights.get(span, 0.0)
        yield {"part": span.part, "position": span.position, "word": word, "label": names[output], "weight": weight}


def _encode_without_each(head: Head, parts: _Parts, spans: list[_Span], whole: Encoded) -> Iterator[tuple[_Span, _Row]]:
    """Yield each span that the model reads, with the encoded example that lacks it."""
    for first in range(0, len(spans), _SPANS_PER_GROUP):
        group = spans[first : first + _SPANS_PER_GROUP]
        if group[0].part == group[-1].part and any(whole.truncated):
            all_struck_out = _replace(parts, group[0]._replace(end=group[-1].end), "#")
            if _encode(head, [all_struck_out])["input_ids"] == whole["input_ids"]:
                continue
        encoded = _encode(head, [_replace(parts, span, "") for span in group])
        for index, span in enumerate(group):
            if encoded["input_ids"][index] != whole["input_ids"][0]:
                yield span, {name: values[index] for name, values in encoded.items()}


def _logits_beside(head: Head, whole: Encoded, rows: list[_Row]) -> np.ndarray:
    """Return the logits of the whole example, and then those of the rows."""
    size = max(1, _TOKENS_PER_BATCH // count_tokens(whole["input_ids"][0]))
    batches = []
    for first in range(0, max(1, len(rows)), size):
        # The whole text leads each batch, so that the others share their beginnings with it when they are packed.
        inputs = {name: values + [row[name] for row in rows[first : first + size]] for name, values in whole.items()}
        batches.append(head.logits(inputs, size + 1))
    return np.concatenate([batches[0][:1], *(logits[1:] for logits in batches)])


def _find_spans(parts: _Parts, words_per_span: int) -> Iterator[_Span]:
    for part, text in parts.items():
        words = list(re.finditer(r"\S+", text))
        for first in range(0, len(words), words_per_span):
            group = words[first : first + words_per_span]
            yield _Span(part, position=first + 1, start=group[0].start(), end=group[-1].end())


def _replace(parts: _Parts, span: _Span, replacement: str) -> _Parts:
    text = parts[span.part]
    return parts | {span.part: text[: span.start] + replacement + text[span.end :]}


def _encode(head: Head, examples: list[_Parts]) -> Encoded:
    """Encode examples that all have the same parts, as `predict` does."""
    roles = [part for part in examples[0] if part in TEXT_ROLES]
    by_role: dict[str, list[Any]] = {role: [parts[role] for parts in examples] for role in roles}
    if not head.tokenizer.task_tokens:
        # Removing a text's only word would leave the model nothing to read, so a full stop takes its place.
        all_ids = bare_ids(head.tokenizer, by_role["text"])
        by_role["text"] = [text if ids else "." for text, ids in zip(by_role["text"], all_ids, strict=True)]
    if head.has_choices:
        by_role["choices"] = [[text for name, text in parts.items() if name != "text"] for parts in examples]
    transformation = TRANSFORMATIONS[head.transform or default_transform("text_pair" in by_role)]
    return transformation.encode(head.tokenizer, by_role, max_length=head.max_length)


def _support(head: Head, logits: np.ndarray, output: int) -> np.ndarray:
    """Return one output's log-odds or score for each row. Unlike a probability, these do not saturate near 1."""
    logits = logits.astype(np.float64)
    if head.problem_type == ONE_CLASS and logits.shape[1] > 1:
        rivals = np.delete(logits, output, axis=1)
        return logits[:, output] - logsumexp(rivals, axis=1)
    return logits[:, output]
