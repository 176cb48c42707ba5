"""What fine-tuning needs to know of its data, wherever that came from."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from datasets import Dataset, DatasetDict

from ..model.tokenizer import GPT1Tokenizer
from .loading import load_task
from .tasks import get_task
from .transformations import encode

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskData:
    """Splits in `load_task`'s layout. `task` and `dataset` name a task of the paper and a set on the Hub."""

    splits: DatasetDict
    transform: str
    labels: tuple[str, ...] | None
    metric: str
    task: str | None = None
    dataset: str | None = None

    @classmethod
    def from_task(
        cls, name: str, data_dir: str | os.PathLike[str] | None, splits: Collection[str] | None = None
    ) -> "TaskData":
        task = get_task(name)
        dataset = task.hub and task.hub.path
        return cls(load_task(name, data_dir, splits), task.transform, task.labels, task.metric, name, dataset)

    def encode(self, tokenizer: GPT1Tokenizer, max_length: int) -> DatasetDict:
        """The splits as `input_ids`, `attention_mask`, `label` and `group`. It says how many texts were cut."""
        options = {"max_length": max_length}
        if self.transform == "multiple_choice":
            options["num_choices"] = max(len(choices) for rows in self.splits.values() for choices in rows["choices"])

        def encode_batch(batch: dict[str, Any]) -> dict[str, Any]:
            encoded = encode(self.transform, tokenizer, batch, **options)
            return {**encoded, "truncated": encoded.truncated}

        def encode_split(split: str, rows: Dataset) -> Dataset:
            texts = [name for name in rows.column_names if name not in ("label", "group")]
            rows = rows.map(encode_batch, batched=True, remove_columns=texts, desc=f"Tokenizing {split}")
            if cut := sum(rows["truncated"]):
                logger.warning(f"{split}: cut {cut:,} of {len(rows):,} texts to fit the context of {max_length} tokens.")
            return rows.remove_columns("truncated")

        return DatasetDict({split: encode_split(split, rows) for split, rows in self.splits.items()})
