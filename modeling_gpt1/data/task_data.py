"""Holds a labelled task's rows for fine-tuning and evaluation, whether they are a user's or the paper's."""

import logging
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from datasets import Dataset, DatasetDict
from tqdm.auto import tqdm

from ..integration.tokenizer import GPT1Tokenizer
from .splitting import draw_folds, sample_rows
from .tasks.definitions import get_task
from .tasks.loading import load_task
from .transformations import ONE_CLASS, SCORES, TEXT_ROLES, Transformation
from .vocabulary_check import check_readable

logger = logging.getLogger(__name__)

_BETWEEN_WORDS = re.compile(r"_|(?<=[a-z])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class TaskData:
    """A task's splits, and what a head needs to know to learn them.

    Args:
        splits: Each has a column for each role of the transformation, and `label`. A label is the index of
            a class or a choice, a score or, where a row may have several labels, a list with a 0 or a 1 for
            each.
        labels: The names of the classes or choices, or `None` for scores.
        problem_type: `ONE_CLASS`, `SEVERAL_LABELS` or `SCORES`.
        metric: The metric that chooses the best epoch.
        columns: For each role, the original names of its columns.
        task: The task's name, if it is one of the paper's.
        dataset: The dataset's id, if it is on the Hub.
        has_guessed_labels: Whether the model itself has labelled the training rows.
    """

    splits: DatasetDict
    transformation: Transformation
    labels: tuple[str, ...] | None
    problem_type: str
    metric: str
    columns: dict[str, list[str]] = field(default_factory=dict)
    task: str | None = None
    dataset: str | None = None
    has_guessed_labels: bool = False

    @classmethod
    def from_task(
        cls, name: str, data_dir: str | os.PathLike[str] | None, splits: Collection[str] | None = None
    ) -> "TaskData":
        """Load one of the paper's tasks. The arguments are those of `load_task`."""
        task = get_task(name)
        data = load_task(name, data_dir, splits)
        sizes = [f"{len(rows):,} {split} rows" for split, rows in data.items()]
        logger.info(f"{name}: {', '.join(sizes)}.")
        return cls(
            splits=data,
            transformation=task.transformation,
            labels=task.labels,
            problem_type=ONE_CLASS if task.labels else SCORES,
            metric=task.metric,
            columns={role: [role] for rows in data.values() for role in _text_roles(rows)},
            task=name,
            dataset=task.hub.path if task.hub else None,
        )

    @property
    def has_classes(self) -> bool:
        """Tell whether each row has one class. The position of a choice is not a class."""
        return self.problem_type == ONE_CLASS and not self.transformation.has_choices

    def encode(self, tokenizer: GPT1Tokenizer, max_length: int) -> DatasetDict:
        """Replace each split's texts by `input_ids` and `attention_mask`, and warn of truncation."""
        for split, rows in self.splits.items():
            texts = (text for role in _text_roles(rows) for text in rows[role][:])
            check_readable(tokenizer, texts, f"the {split} rows")
        num_choices = self._most_choices()
        total_rows = sum(self.splits.num_rows.values())
        progress = tqdm(desc="Tokenizing", total=total_rows, leave=False, delay=3, disable=None)

        def encode_batch(batch: dict[str, Any]) -> dict[str, Any]:
            encoded = self.transformation.encode(tokenizer, batch, max_length, num_choices)
            progress.update(len(encoded.truncated))
            return {**encoded, "truncated": encoded.truncated}

        encoded_splits = DatasetDict()
        with progress:
            for split, rows in self.splits.items():
                encoded_rows = rows.map(
                    encode_batch,
                    batched=True,
                    remove_columns=_text_roles(rows),
                    # Rows in memory have no cache, so hashing is wasted time.
                    new_fingerprint=f"encoded-{split}",
                )
                if truncated := sum(encoded_rows["truncated"]):
                    logger.warning(f"{split}: cut {truncated:,} of {len(rows):,} texts to fit {max_length} tokens.")
                encoded_splits[split] = encoded_rows.remove_columns("truncated")
        return encoded_splits

    def strata(self) -> tuple[list[tuple[str, ...]], list[int]]:
        """Return each training row's texts and class, which decide whether it is held out."""
        rows = self.splits["train"]
        return self._normalized_texts(rows), list(rows["label"]) if self.has_classes else [0] * len(rows)

    def folds(self) -> np.ndarray:
        """Return each training row's fold, for cross-validation."""
        return np.array(draw_folds(*self.strata()))

    def distinct_rows(self) -> list[int]:
        """List the training rows that do not repeat both the texts and the label of an earlier one."""
        rows = self.splits["train"]
        first_rows: dict[Any, int] = {}
        for index, key in enumerate(zip(self._normalized_texts(rows), map(str, rows["label"][:]), strict=True)):
            first_rows.setdefault(key, index)
        return list(first_rows.values())

    def hold_out(self, indices: Collection[int], keeps_repeats: bool = False) -> "TaskData":
        """Make these training rows the validation split, in which a repeated row counts once."""
        rows = self.splits["train"]
        held_out = set(indices)
        if not held_out:
            raise ValueError(
                "No label has two different texts, so there is nothing to validate on. "
                "Pass --validation_file or, if the labels are scores, --problem_type regression."
            )
        validated = held_out if keeps_repeats else held_out.intersection(self.distinct_rows())
        logger.info(f"Holding out {len(validated):,} rows for validation.")

        kept = [index for index in range(len(rows)) if index not in held_out]
        splits = DatasetDict(train=rows.select(kept), validation=rows.select(sorted(validated)))
        for split, other_rows in self.splits.items():
            splits.setdefault(split, other_rows)
        return replace(self, splits=splits)

    def with_splits(self, **splits: Dataset) -> "TaskData":
        return replace(self, splits=DatasetDict({**self.splits, **splits}))

    def names_as_texts(self) -> list[str]:
        """Return the names of the classes, with spaces between their words."""
        return [_BETWEEN_WORDS.sub(" ", name) for name in self.labels or ()]

    def with_names_as_rows(self) -> "TaskData":
        """Add each class's name as one more training row, unless it is a mere number."""
        rows = self.splits["train"].to_list()
        names = self.names_as_texts()
        for index, name in enumerate(names):
            if any(character.isalpha() for character in name):
                label = index if self.has_classes else [float(other == index) for other in range(len(names))]
                rows.append({**rows[0], "text": name, "label": label})
        return self.with_splits(train=Dataset.from_list(rows))

    def with_standardized_scores(self) -> "TaskData":
        """Shift and scale all scores, so that those of the training rows have mean 0 and deviation 1."""
        mean, deviation = self.units()
        standardized = {}
        for split, rows in self.splits.items():
            if "label" in rows.column_names:
                scores = (np.array(rows["label"][:]) - mean) / deviation
                standardized[split] = rows.remove_columns("label").add_column("label", scores)
        return self.with_splits(**standardized)

    def units(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of the training rows' scores."""
        scores = np.array(self.splits["train"]["label"][:])
        return float(scores.mean()), float(scores.std()) or 1.0

    def sample(self, train: int | None, others: int | None, seed: int) -> "TaskData":
        return replace(self, splits=sample_rows(self.splits, train, others, seed))

    def warn_of_weak_splits(self) -> None:
        """Warn of what would make the scores misleading."""
        self._warn_of_unvalidated_classes()
        if self.task is None:
            self._warn_of_repeated_texts()

    def _warn_of_unvalidated_classes(self) -> None:
        if not self.has_classes or not self.labels or "validation" not in self.splits:
            return
        present = set(self.splits["validation"]["label"])
        absent = [repr(name) for index, name in enumerate(self.labels) if index not in present]
        if absent:
            shown = absent if len(absent) <= 10 else [*absent[:10], "..."]
            logger.warning(
                f"{len(absent):,} class(es) have no validation rows, so no score covers them: {', '.join(shown)}."
            )

    def _warn_of_repeated_texts(self) -> None:
        training_texts = set(self._normalized_texts(self.splits["train"]))
        for split, rows in self.splits.items():
            if split == "train":
                continue
            repeats = sum(texts in training_texts for texts in self._normalized_texts(rows))
            if repeats:
                logger.warning(
                    f"{repeats:,} of the {len(rows):,} {split} rows repeat a training text, which flatters the scores."
                )

    def _most_choices(self) -> int:
        if not self.transformation.has_choices:
            return 0
        return max((len(choices) for rows in self.splits.values() for choices in rows["choices"]), default=0)

    def _normalized_texts(self, rows: Dataset) -> list[tuple[str, ...]]:
        """Return each row's texts without what the model ignores: case, spacing and a symmetric order."""
        columns = [rows[role][:] for role in _text_roles(rows)]
        normalized = []
        for row in zip(*columns, strict=True):
            texts = [" ".join(str(text).casefold().split()) for text in row]
            if self.transformation.symmetric:
                texts.sort()
            normalized.append(tuple(texts))
        return normalized


def _text_roles(rows: Dataset) -> list[str]:
    return [role for role in TEXT_ROLES if role in rows.column_names]
