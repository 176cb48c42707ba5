"""Makes a task of a user's labelled tables, and reports what is wrong with them before training starts."""

import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict

from ..task_data import TaskData
from .cells import to_text
from .columns import ColumnOptions, Roles, empty_column, find_label, find_texts, read_texts
from .labels import Label, are_scores, choice_names, find_classes, read_answers, read_classes, read_scores
from .readers import Table, TableOptions, hub_tables, open_table

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1


class _Examples:
    """A table's texts, and its labels as typed."""

    def __init__(self, table: Table, transform: str, options: ColumnOptions, known: Roles) -> None:
        column = find_label(table, options, known)
        self.name, self.class_names = table.name, table.class_names(column)
        self.roles = find_texts(table, transform, options, known, column) | {"label": [column]}
        self.texts: list[dict[str, Any]] = []
        self.labels: list[Label] = []
        dropped = 0
        for place, row in table:
            texts, label = read_texts(place, row, self.roles), to_text(row.get(column)).strip()
            if self.class_names and label == "-1":  # the Hub's mark for no gold label
                dropped += 1
                continue
            if empty := empty_column(texts, self.roles) or (None if label else column):
                raise ValueError(f"{place}: {empty!r} is empty. Fill it in, or delete the row.")
            if self.class_names and transform != "multiple_choice":
                label = self.class_names[int(label)]
            self.texts.append(texts)
            self.labels.append(Label(place, label, texts.get("choices", ())))
        if dropped:
            logger.warning(f"{table.name}: dropped {dropped:,} rows, which have no gold label.")

    def dataset(self, labels: Sequence[float]) -> Dataset:
        if not self.texts:
            raise ValueError(f"{self.name} has no labelled rows.")
        return Dataset.from_list([texts | {"label": label} for texts, label in zip(self.texts, labels, strict=True)])


def is_hub_id(name: str) -> bool:
    """Of the form `user/name`, and not what a mistyped file would be."""
    path = Path(name).expanduser()
    return (
        bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not path.exists() and not re.search(r"\.[a-z]{3,7}$", name)
    )


def load_user_data(
    transform: str, files: dict[str, str], reading: TableOptions, options: ColumnOptions, seed: int
) -> TaskData:
    """`files` has `train`, which may be a Hub id, and may have `validation` and `test`."""
    dataset = files["train"] if is_hub_id(files["train"]) else None
    tables = (
        {k: v for k, v in hub_tables(dataset, reading).items() if k in ("train", "validation", "test")}
        if dataset
        else {}
    )
    tables |= {split: open_table(path, reading) for split, path in files.items() if path != dataset}
    if "train" not in tables:
        raise ValueError(f"{dataset} has no split named train.")
    train = _Examples(tables.pop("train"), transform, options, {})
    if len(train.texts) < 2:
        raise ValueError(f"{train.name} has {len(train.texts)} labelled row(s), too few to train on.")
    parts = {"train": train} | {
        split: _Examples(table, transform, options, train.roles) for split, table in tables.items()
    }
    parts = {
        split: part for split, part in parts.items() if part.texts or split in files
    }  # a Hub split may be unlabelled

    everything = [label for part in parts.values() for label in part.labels]
    names: tuple[str, ...] | None
    values: Sequence[float]
    if transform == "multiple_choice":
        values, answer_format = read_answers(everything, options.answer_format)
        first = {"from_0": "0", "from_1": "1"}.get(answer_format, "A")
        names = choice_names(first, max(len(label.choices) for label in everything))
    elif options.problem_type == "regression" or (
        not (options.problem_type or train.class_names) and are_scores(train.labels, transform)
    ):
        names, values = None, read_scores(everything, options.decimal)
    else:
        names = tuple(train.class_names or find_classes(train.labels))
        values = read_classes(everything, names)
    _describe(train, values[: len(train.labels)], names, transform)

    remaining = iter(values)
    splits = {split: part.dataset([next(remaining) for _ in part.labels]) for split, part in parts.items()}
    if "validation" not in splits:
        has_classes = names is not None and transform != "multiple_choice"
        splits["train"], splits["validation"] = _hold_out(splits["train"], has_classes, seed, train.name)
    metric = "accuracy" if names else "pearson"
    return TaskData(DatasetDict(splits), transform, names, metric, dataset=dataset, columns=train.roles)


def load_labelled_file(
    table: Table, transform: str, names: tuple[str, ...] | None, known: Roles, options: ColumnOptions
) -> TaskData:
    """A file to score a trained head on, as the split `validation`. `names` and `known` are the head's."""
    examples = _Examples(table, transform, options, known)
    values: Sequence[float]
    if names is None:
        values = read_scores(examples.labels, options.decimal)
    elif transform == "multiple_choice":
        values, _ = read_answers(examples.labels, options.answer_format)
        names = choice_names(names[0], max((len(label.choices) for label in examples.labels), default=0))
    else:
        values = read_classes(examples.labels, names)
    splits = DatasetDict(validation=examples.dataset(values))
    return TaskData(splits, transform, names, "accuracy" if names else "pearson")


def _describe(train: _Examples, values: Sequence[float], names: tuple[str, ...] | None, transform: str) -> None:
    counts = Counter(values)
    if len(counts) == 1 and transform != "multiple_choice":
        raise ValueError(
            f"{train.name} has a single class: every row's {train.roles['label'][0]!r} is {train.labels[0].text!r}. "
            "Training needs at least two."
        )
    if names is None:
        kind = f"scores from {min(values):g} to {max(values):g}"
    else:
        kind = f"{len(counts)} classes: " + ", ".join(f"{names[int(i)]!r} ({n:,})" for i, n in counts.most_common(20))
    roles = ", ".join(f"{role} from {' and '.join(map(repr, columns))}" for role, columns in train.roles.items())
    logger.info(f"{train.name}: {len(values):,} rows, {roles}; {kind}.")
    if names and len({unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}) < len(names):
        logger.warning("Some labels differ only in letter case, width or a full stop. They count as different classes.")


def _hold_out(rows: Dataset, has_classes: bool, seed: int, name: str) -> tuple[Dataset, Dataset]:
    """A seeded tenth, in which classes have their shares. Every class keeps a row for training."""
    order, labels = random.Random(seed).sample(range(len(rows)), len(rows)), list(rows["label"])
    classes = labels if has_classes else [0] * len(rows)
    sizes, seen, depth = Counter(classes), Counter[int](), {}
    for index in order:
        seen[classes[index]] += 1
        if seen[classes[index]] < sizes[classes[index]]:
            depth[index] = (seen[classes[index]] - 0.5) / sizes[classes[index]]
    held_out = set(sorted(depth, key=depth.__getitem__)[: max(1, round(HELD_OUT_SHARE * len(rows)))])
    if not held_out:
        raise ValueError(f"{name}: every row has a label of its own. For scores, pass --problem_type regression.")
    logger.info(f"Holding out {len(held_out):,} rows for validation.")
    return rows.select([index for index in range(len(rows)) if index not in held_out]), rows.select(sorted(held_out))
