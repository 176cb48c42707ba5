"""What fine-tuning needs to know of its data, wherever that came from."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from datasets import Dataset, DatasetDict

from ..model.tokenization_gpt1 import GPT1Tokenizer
from .tasks.definitions import get_task
from .tasks.loading import load_task
from .transformations import encode

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskData:
    """Splits in `load_task`'s layout. `task` and `dataset` name a task of the paper and a set on the Hub,
    and `columns` has the original names of the columns.
    """

    splits: DatasetDict
    transform: str
    labels: tuple[str, ...] | None
    metric: str
    task: str | None = None
    dataset: str | None = None
    columns: dict[str, list[str]] | None = None

    @classmethod
    def from_task(
        cls, name: str, data_dir: str | os.PathLike[str] | None, splits: Collection[str] | None = None
    ) -> "TaskData":
        task = get_task(name)
        dataset = task.hub.path if task.hub else None
        data = load_task(name, data_dir, splits)
        roles = ("text", "text_pair", "question", "choices")
        columns = {role: [role] for rows in data.values() for role in roles if role in rows.column_names}
        return cls(data, task.transform, task.labels, task.metric, name, dataset, columns)

    def sample(self, train: int | None, others: int | None, seed: int) -> "TaskData":
        """At most so many random rows in each split. Part of an unlabelled split is of no use, so it is left out."""
        splits = DatasetDict()
        for split, rows in self.splits.items():
            most = train if split == "train" else others
            if most is None or most >= len(rows):
                splits[split] = rows
            elif "label" in rows.column_names:
                splits[split] = rows.shuffle(seed=seed).select(range(most))
        return replace(self, splits=splits)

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
                logger.warning(
                    f"{split}: cut {cut:,} of {len(rows):,} texts to fit the context of {max_length} tokens."
                )
            return rows.remove_columns("truncated")

        return DatasetDict({split: encode_split(split, rows) for split, rows in self.splits.items()})
