"""Chooses the rows that are held out for validation.

A resumed run draws its split again, so the rows of a given seed must never change. scikit-learn's
stratified split would draw others, and it refuses a class with one row.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class SplitRule:
    """A tenth of the rows is held out, stratified by class. Every class keeps a text for training.

    Args:
        groups_repeats: Keep the rows that have the same text on one side, so that the score does not reward
            memorizing them. Otherwise each row is drawn by itself.
        covers_every_class: Hold out a text of every class that has two before a second text of any class.
            Otherwise a rare class may have no validation row.
    """

    groups_repeats: bool = True
    covers_every_class: bool = True

    def held_out(self, texts: Sequence[Hashable], classes: Sequence[int], seed: int) -> set[int]:
        """Return the indices of the held-out rows. A text that has several classes counts as its first."""
        rows_by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
        for index, text in enumerate(texts):
            key = text if self.groups_repeats else index
            rows_by_key[key].append(index)
        groups = list(rows_by_key.values())
        group_classes = [classes[rows[0]] for rows in groups]

        count = max(1, round(HELD_OUT_SHARE * len(groups)))
        chosen_groups = self._stratified_order(group_classes, seed)[:count]
        return {index for group in chosen_groups for index in groups[group]}

    def _stratified_order(self, classes: Sequence[int], seed: int) -> list[int]:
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
            if self.covers_every_class and drawn[label] == 1:
                priority -= 1
            priorities[index] = priority
        return sorted(priorities, key=lambda index: priorities[index])
