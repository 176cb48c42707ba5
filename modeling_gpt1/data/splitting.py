"""Chooses the folds of cross-validation, the rows that are held out for validation, and those for a quick trial."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from datasets import DatasetDict

HELD_OUT_SHARE = 0.1
FOLDS = 10


def draw_folds(texts: Sequence[Hashable], classes: Sequence[int]) -> list[int]:
    """Return each row's fold. The folds are stratified, and rows with the same text share one."""
    class_of_text = dict(zip(texts, classes, strict=True))
    if len(class_of_text) < 2:
        raise ValueError("All the rows have the same text, so there is nothing to learn from.")
    by_class = sorted(class_of_text, key=class_of_text.__getitem__)
    fold_of_text = {text: place % FOLDS for place, text in enumerate(by_class)}
    return [fold_of_text[text] for text in texts]


def draw_held_out(
    texts: Sequence[Hashable], classes: Sequence[int], seed: int, covers_every_class: bool = True
) -> list[int]:
    """Return the indices of a stratified tenth of the rows. Every class keeps a text for training.

    Rows with the same text stay on one side, so that the score does not reward memorizing them. scikit-learn's
    stratified split would refuse a class with one row.

    Args:
        covers_every_class: Hold out a text of every class that has two before a second text of any class.
    """
    rows_by_text: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, text in enumerate(texts):
        rows_by_text[text].append(index)
    groups = list(rows_by_text.values())
    group_classes = [classes[rows[0]] for rows in groups]

    count = max(1, round(HELD_OUT_SHARE * len(groups)))
    chosen_groups = _stratified_order(group_classes, seed, covers_every_class)[:count]
    return sorted(index for group in chosen_groups for index in groups[group])


def _stratified_order(classes: Sequence[int], seed: int, covers_every_class: bool) -> list[int]:
    """Shuffle the indices so that every prefix is stratified. One item of each class is left out."""
    class_sizes = Counter(classes)
    drawn: Counter[int] = Counter()
    priorities = {}
    shuffled = random.Random(seed).sample(range(len(classes)), len(classes))
    for index in shuffled:
        label = classes[index]
        drawn[label] += 1
        if drawn[label] == class_sizes[label]:
            continue
        # This spreads each class's items evenly between 0 and 1. Lower priorities are held out first.
        priority = (drawn[label] - 0.5) / class_sizes[label]
        if covers_every_class and drawn[label] == 1:
            priority -= 1
        priorities[index] = priority
    return sorted(priorities, key=lambda index: priorities[index])


def sample_rows(splits: DatasetDict, train: int | None, others: int | None, seed: int) -> DatasetDict:
    """Keep at most `train` random training rows, and at most `others` rows of each other split.

    An unlabelled split is for a submission, which needs every row. So it is dropped if it is too long.
    """
    sampled = DatasetDict()
    for split, rows in splits.items():
        limit = train if split == "train" else others
        if limit is None or limit >= len(rows):
            sampled[split] = rows
        elif "label" in rows.column_names:
            sampled[split] = rows.shuffle(seed=seed).select(range(limit))
    return sampled
