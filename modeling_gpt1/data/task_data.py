"""What fine-tuning and evaluation need to know of their data, wherever that came from."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from datasets import Dataset, DatasetDict
from tqdm.auto import tqdm

from ..model.tokenization_gpt1 import GPT1Tokenizer
from .splitting import SplitRule
from .tasks.definitions import get_task
from .tasks.loading import load_task
from .transformations import ONE_CLASS, SCORES, Transformation

logger = logging.getLogger(__name__)

TEXT_ROLES = ("text", "text_pair", "question", "choices")


@dataclass(frozen=True)
class TaskData:
    """Splits in `load_task`'s layout. With several labels in a row, its `label` has a 0 or a 1 for each.

    Args:
        columns: For each role, the original names of its columns.
        task, dataset: The names of a task of the paper, and of a set on the Hub.
    """

    splits: DatasetDict
    transformation: Transformation
    labels: tuple[str, ...] | None
    problem_type: str
    metric: str
    columns: dict[str, list[str]] = field(default_factory=dict)
    task: str | None = None
    dataset: str | None = None

    @classmethod
    def from_task(
        cls, name: str, data_dir: str | os.PathLike[str] | None, splits: Collection[str] | None = None
    ) -> "TaskData":
        task, data = get_task(name), load_task(name, data_dir, splits)
        logger.info(f"{name}: " + ", ".join(f"{len(rows):,} {split} rows" for split, rows in data.items()) + ".")
        columns = {role: [role] for rows in data.values() for role in TEXT_ROLES if role in rows.column_names}
        problem_type, dataset = ONE_CLASS if task.labels else SCORES, task.hub.path if task.hub else None
        return cls(data, task.transformation, task.labels, problem_type, task.metric, columns, name, dataset)

    @property
    def has_classes(self) -> bool:
        """One for each row. A choice's place is no class."""
        return self.problem_type == ONE_CLASS and not self.transformation.has_choices

    def hold_out(self, seed: int, rule: SplitRule | None = None) -> "TaskData":
        """Unless there is a validation split, make one of a tenth of the rows."""
        if "validation" in self.splits:
            return self
        rows = self.splits["train"]
        classes = list(rows["label"]) if self.has_classes else [0] * len(rows)
        held_out = (rule or SplitRule()).held_out(self._as_read(rows), classes, seed)
        if not held_out:
            raise ValueError(
                "No label has two different texts, so there is nothing to validate on. Pass --validation_file or, "
                "if the labels are scores, --problem_type regression."
            )
        logger.info(f"Holding out {len(held_out):,} rows for validation.")
        kept = [index for index in range(len(rows)) if index not in held_out]
        parts = {"train": rows.select(kept), "validation": rows.select(sorted(held_out))}
        return replace(self, splits=DatasetDict(parts | {k: v for k, v in self.splits.items() if k != "train"}))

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

    def warn_of_weak_splits(self) -> None:
        """Say what would make the scores mislead."""
        if self.has_classes and self.labels:
            present = set(self.splits["validation"]["label"])
            if absent := [repr(name) for index, name in enumerate(self.labels) if index not in present]:
                named = ", ".join(absent[:10]) + ", ..." * (len(absent) > 10)
                logger.warning(f"{len(absent):,} class(es) have no validation rows, so no score covers them: {named}.")
        trained = set(self._as_read(self.splits["train"])) if self.task is None else set()
        for split, rows in self.splits.items():
            if trained and split != "train" and (repeats := sum(text in trained for text in self._as_read(rows))):
                logger.warning(
                    f"{repeats:,} of the {len(rows):,} {split} rows repeat a training text, which flatters the scores."
                )

    def encode(self, tokenizer: GPT1Tokenizer, max_length: int) -> DatasetDict:
        """The splits as the model's inputs, `label` and `group`. It says how many texts were cut."""
        choices = (rows["choices"] for rows in self.splits.values() if self.transformation.has_choices)
        num_choices = max((len(one) for column in choices for one in column), default=0)
        progress = tqdm(desc="Tokenizing", total=sum(self.splits.num_rows.values()), leave=False, delay=3, disable=None)

        def encode_batch(batch: dict[str, Any]) -> dict[str, Any]:
            encoded = self.transformation.encode(tokenizer, batch, max_length, num_choices)
            progress.update(len(encoded.truncated))
            return {**encoded, "truncated": encoded.truncated}

        def encode_split(split: str, rows: Dataset) -> Dataset:
            texts = [name for name in rows.column_names if name in TEXT_ROLES]
            # In memory, the rows need no cache, and so no hash of the function.
            rows = rows.map(encode_batch, batched=True, remove_columns=texts, new_fingerprint=f"encoded-{split}")
            if cut := sum(rows["truncated"]):
                logger.warning(f"{split}: cut {cut:,} of {len(rows):,} texts to fit {max_length} tokens.")
            return rows.remove_columns("truncated")

        with progress:
            return DatasetDict({split: encode_split(split, rows) for split, rows in self.splits.items()})

    def _as_read(self, rows: Dataset) -> list[tuple[str, ...]]:
        """Return each row's texts without what the model does not see: letter case, spacing and a pair's order."""
        columns = [rows[:][role] for role in TEXT_ROLES if role in rows.column_names]
        plain = [[" ".join(str(text).casefold().split()) for text in row] for row in zip(*columns, strict=True)]
        return [tuple(sorted(row) if self.transformation.symmetric else row) for row in plain]
