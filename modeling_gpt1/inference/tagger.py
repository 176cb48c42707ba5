"""Finds labelled spans, such as names, with a token-classification model."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import torch
from tqdm.auto import tqdm

from ..data.columns import find_sentence_column
from ..data.tables import Row, Table
from ..data.tables.cells import read_text
from ..data.vocabulary_check import check_readable
from ..integration.tokenizer import GPT1Tokenizer
from .running import evaluating, input_device

Span = dict[str, Any]

_OUTSIDE = "O"  # The label of a word that belongs to no span.
_SPAN_TYPE = pa.struct(
    {"text": pa.string(), "label": pa.string(), "start": pa.int64(), "end": pa.int64(), "probability": pa.float64()}
)


class Tagger:
    """Adds a column to each row of a table, with the list of the spans in its text."""

    def __init__(
        self, model: Any, tokenizer: GPT1Tokenizer, table: Table, text_column: str | None, batch_size: int, prefix: str
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.table = table
        self.batch_size = batch_size
        self.text_column = find_sentence_column(table, text_column)
        self.prediction_column = f"{prefix}prediction"
        self.new_columns = {self.prediction_column: pa.list_(_SPAN_TYPE)}
        if self.prediction_column in table.columns:
            raise ValueError(f"{table.name} already has a column {self.prediction_column!r}. Pass --output_prefix.")
        column = self.text_column
        check_readable(tokenizer, (read_text(place, column, row.get(column)) for place, row in table), table.name)

    def rows(self) -> Iterator[Row]:
        """Yield the table's rows with their spans, in order. A row with no text gets None."""
        remaining = iter(tqdm(self.table.all_rows(), desc="Predicting", unit=" rows", delay=1, disable=None))
        while chunk := list(islice(remaining, self.batch_size)):
            texts = [read_text(place, self.text_column, row.get(self.text_column)) for place, row in chunk]
            for (_, row), text, words in zip(chunk, texts, self._tag_words(texts), strict=True):
                spans = _join_into_spans(text, list(words.values())) if text.strip() else None
                yield row | {self.prediction_column: spans}

    def _tag_words(self, texts: list[str]) -> list[dict[int, Span]]:
        """Give each word of each text the label of its first token, which is the one that scripts train."""
        # A text that is longer than the context is read in several windows.
        context = min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings)
        windows = self.tokenizer(texts, truncation=True, max_length=context, return_overflowing_tokens=True)
        all_probabilities = self._probabilities(windows["input_ids"])

        words_by_text: list[dict[int, Span]] = [{} for _ in texts]
        for index, window in enumerate(windows.encodings):
            words = words_by_text[windows["overflow_to_sample_mapping"][index]]
            probabilities, classes = all_probabilities[index].max(dim=-1)
            for token, word in enumerate(window.word_ids):
                if word is None:  # A task token belongs to no word.
                    continue
                start, end = window.offsets[token]
                if word not in words:
                    label = str(self.model.config.id2label[classes[token].item()])
                    words[word] = {"label": label, "start": start, "probability": probabilities[token].item()}
                words[word]["end"] = end
        return words_by_text

    def _probabilities(self, windows: list[list[int]]) -> list[torch.Tensor]:
        """Return the probabilities of each window's tokens, with shape (padded length, labels)."""
        windows = [ids or [self.tokenizer.unk_token_id] for ids in windows]  # The model takes no empty row.
        probabilities: list[torch.Tensor] = []
        for start in range(0, len(windows), self.batch_size):
            rows = {"input_ids": windows[start : start + self.batch_size]}
            batch = self.tokenizer.pad(rows, padding_side="right", return_tensors="pt")
            with evaluating(self.model), torch.inference_mode():
                logits = self.model(**batch.to(input_device(self.model))).logits
            probabilities.extend(logits.float().softmax(dim=-1).cpu())
        return probabilities


def _join_into_spans(text: str, words: list[Span]) -> list[Span]:
    """Join neighbouring words with the same label, unless a `B-` starts a new span.

    A span has the probability of its least certain word.
    """
    spans: list[Span] = []
    previous_label = _OUTSIDE
    for word in words:
        starts_span = word["label"].startswith("B-")
        label = word["label"].removeprefix("B-").removeprefix("I-")
        probability = round(word["probability"], 6)
        if label != _OUTSIDE:
            if starts_span or label != previous_label:
                spans.append({"text": "", "label": label, "start": word["start"], "end": 0, "probability": 1.0})
            span = spans[-1]
            span["end"] = word["end"]
            span["text"] = text[span["start"] : span["end"]]
            span["probability"] = min(span["probability"], probability)
        previous_label = label
    return spans
