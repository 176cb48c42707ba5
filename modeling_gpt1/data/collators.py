"""Pads encoded examples into a batch."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DataCollatorForMultipleChoice, DataCollatorWithPadding

from ..integration.tokenizer import GPT1Tokenizer

_USUAL_COLUMNS = {"input_ids", "attention_mask", "label"}


class PaddingCollator:
    """Gives the same batches as transformers' collators, which take longer than a GPU can wait."""

    def __init__(self, tokenizer: GPT1Tokenizer, has_choices: bool) -> None:
        self.tokenizer = tokenizer
        self.has_choices = has_choices
        stock_class = DataCollatorForMultipleChoice if has_choices else DataCollatorWithPadding
        self.stock_collator: Callable[..., Any] = stock_class(tokenizer)

    def __call__(self, examples: list[dict[str, Any]]) -> Any:
        pad_id = self.tokenizer.pad_token_id
        is_usual = examples[0].keys() == _USUAL_COLUMNS and isinstance(examples[0]["input_ids"], list)
        if not is_usual or pad_id is None or self.tokenizer.padding_side != "right":
            return self.stock_collator(examples)
        return {
            "input_ids": self._pad([example["input_ids"] for example in examples], pad_id),
            "attention_mask": self._pad([example["attention_mask"] for example in examples], 0),
            "labels": torch.tensor([example["label"] for example in examples]),
        }

    def _pad(self, examples: list[Any], padding: int) -> Tensor:
        rows = list(chain.from_iterable(examples)) if self.has_choices else examples
        lengths = np.array([len(row) for row in rows])
        is_token = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(is_token.shape, padding, dtype=np.int64)
        padded[is_token] = np.fromiter(chain.from_iterable(rows), dtype=np.int64)
        batch = torch.from_numpy(padded)
        return batch.view(len(examples), len(examples[0]), -1) if self.has_choices else batch
