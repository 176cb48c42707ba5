"""Chooses the rows that are held out for validation."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class SplitRule:
    """A tenth of the rows is held out, stratified by class. Every class keeps a text for training.

    Args:
        groups_repeats: Rows with the same text stay on one side, or the score would reward remembering them.
        covers_every_class: A rare class gives a text too, if it has two.
    """

    groups_repeats: bool = True
    covers_every_class: bool = True

    def held_out(self, texts: Sequence[Hashable], classes: Sequence[int], seed: int) -> set[int]:
        """Return the indices of the held-out rows. A text that has several classes counts as its first."""
        rows_by_text: defaultdict[Hashable, list[int]] = defaultdict(list)
        for index, text in enumerate(texts):
            rows_by_text[text if self.groups_repeats else index].append(index)
        groups = list(rows_by_text.values())
        group_classes = [classes[rows[0]] for rows in groups]

        wanted = max(1, round(HELD_OUT_SHARE * len(groups)))
        chosen = self._stratified_order(group_classes, seed)[:wanted]
        return {index for group in chosen for index in groups[group]}

    def _stratified_order(self, classes: Sequence[int], seed: int) -> list[int]:
        """Shuffle so that every beginning of the order has each class's share. A class's last item is left out."""
        sizes, seen = Counter(classes), Counter[int]()
        priority = {}
        for index in random.Random(seed).sample(range(len(classes)), len(classes)):
            label = classes[index]
            seen[label] += 1
            if seen[label] == sizes[label]:
                continue
            share_of_class = (seen[label] - 0.5) / sizes[label]
            goes_first = self.covers_every_class and seen[label] == 1
            priority[index] = share_of_class - 1 if goes_first else share_of_class
        return sorted(priority, key=priority.__getitem__)
