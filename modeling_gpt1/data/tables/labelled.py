"""Makes a task of a user's labelled tables, and reports what is wrong with them before training starts."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
from datasets import Dataset, DatasetDict

from ...support.interface import PathLike, refuse
from ..task_data import TaskData
from ..transformations import ONE_CLASS, SCORES, SEVERAL_LABELS, TRANSFORMATIONS, Transformation
from . import labels as reading
from .cells import read_text, to_text
from .columns import ColumnOptions, Roles, as_list, empty_column, find_label, find_texts, read_texts
from .labels import Label
from .readers import Table, TableOptions, check_heeded, hub_tables, is_hub_id, open_table
from .transform_choice import choose_transform

logger = logging.getLogger(__name__)

Rows: TypeAlias = PathLike | pd.DataFrame | Dataset | Sequence[Mapping[str, Any]]

PROBLEM_TYPES = {"classification": ONE_CLASS, "multi_label": SEVERAL_LABELS, "regression": SCORES}
_METRICS = {ONE_CLASS: "accuracy", SEVERAL_LABELS: "micro_f1", SCORES: "pearson"}


def is_texts(source: Any) -> bool:
    """A list, an array or a column of anything but rows. A text that names no file is refused here."""
    if isinstance(source, str) and not os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111
        raise FileNotFoundError(f"There is no file {source[:200]}. In Python, a text goes in a list.")
    if isinstance(source, pd.DataFrame | Dataset | Mapping | Iterator) or not pd.api.types.is_list_like(source, False):
        return False
    return not any(isinstance(item, Mapping) for item in source)


class Target(NamedTuple):
    """What the labels are. Scores have no names, and nor have choices before the labels are read."""

    problem_type: str
    names: tuple[str, ...] | None


class _Examples:
    """A table's texts, and its labels as typed."""

    def __init__(
        self, table: Table, transformation: Transformation, options: ColumnOptions, known: Roles, problem: str | None
    ) -> None:
        self.name, self.column, self.separator = table.name, find_label(table, options, known), options.label_separator
        self.is_file = table.path is not None
        self.roles = find_texts(table, transformation, options, known, self.column) | {"label": [self.column]}
        self.class_names = None if transformation.has_choices else table.class_names(self.column)
        rows = [(place, read_texts(place, row, self.roles), row.get(self.column)) for place, row in table]
        if table.class_names(self.column) and (unlabelled := sum(cell == -1 for *_, cell in rows)):  # the Hub's mark
            logger.warning(f"{table.name}: dropped {unlabelled:,} rows, which have no gold label.")
            rows = [row for row in rows if row[2] != -1]

        has_lists = problem is None and not transformation.has_choices and any(as_list(row[2]) for row in rows)
        self.has_several = has_lists or problem == SEVERAL_LABELS
        labels = [self._read(place, cell, texts.get("choices", ())) for place, texts, cell in rows]
        self.texts: list[dict[str, Any]] = []
        self.labels: list[Label] = []
        lacking = reading.find_missing([label.text for label in labels])
        for (place, texts, _), label, is_missing in zip(rows, labels, lacking, strict=True):
            empty = empty_column(texts, self.roles, transformation)
            if not (empty or (is_missing and (label.text or not self.has_several))):  # one of several may be none
                self.texts.append(texts)
                self.labels.append(label)
            elif options.skip_empty is False:
                state = "is empty" if empty or not label.text else f"is missing: it holds {label.text}"
                raise ValueError(f"{place}: {empty or self.column!r} {state}. Fill it in, or allow --skip_empty.")
        if skipped := len(rows) - len(self.texts):
            logger.warning(f"{table.name}: skipped {skipped:,} of {len(rows):,} rows, which have no text or no label.")

    def _read(self, place: str, cell: Any, choices: Sequence[str | None]) -> Label:
        if not self.has_several:
            return Label(place, self._name(place, cell), choices)
        if (parts := as_list(cell)) is None:
            text = read_text(place, self.column, cell)
            parts = text.split(self.separator) if self.separator else [text]
        names = filter(None, (self._name(place, part) for part in parts))
        return Label(place, to_text(cell).strip(), parts=[Label(place, name) for name in names])

    def _name(self, place: str, cell: Any) -> str:
        text = read_text(place, self.column, cell).strip()
        if isinstance(cell, bool) and self.is_file:  # as JSON spells it, and stored runs name it
            return text.lower()
        return self.class_names[int(text)] if self.class_names and text else text

    def dataset(self, labels: Sequence[Any]) -> Dataset:
        if not self.texts:
            raise ValueError(f"{self.name} has no labelled rows.")
        return Dataset.from_list([texts | {"label": label} for texts, label in zip(self.texts, labels, strict=True)])


def _given_problem(transformation: Transformation, options: ColumnOptions) -> str | None:
    if transformation.has_choices:
        problem_type = None if options.problem_type == "classification" else options.problem_type
        refuse("has no part in multiple_choice", problem_type=problem_type, label_separator=options.label_separator)
    else:
        refuse(f"has no part in {transformation.name}", answer_format=options.answer_format)
    if options.label_separator is None:
        return PROBLEM_TYPES.get(options.problem_type or "")
    if not options.label_separator or options.problem_type not in (None, "multi_label"):
        raise ValueError("--label_separator takes some characters, and goes with --problem_type multi_label alone.")
    return SEVERAL_LABELS


def _find_target(train: _Examples, transformation: Transformation, problem: str | None) -> Target:
    if transformation.has_choices:
        return Target(ONE_CLASS, None)
    if train.has_several and reading.are_indicators(train.labels):
        return Target(SEVERAL_LABELS, tuple(map(str, range(len(train.labels[0].parts)))))
    if train.has_several:
        parts = [part for label in train.labels for part in label.parts]
        if problem is None and reading.are_scores(parts, two_classes_at_most=False):
            raise ValueError(
                f"{train.name}: {train.column!r} holds lists of fractions, and a head learns a score or labels. "
                "If they are the labels' names, pass --problem_type multi_label."
            )
        return Target(SEVERAL_LABELS, tuple(train.class_names or reading.find_classes(parts, reading.MOST_LABELS)))
    may_be_scores = problem is None and not train.class_names
    if problem == SCORES or (may_be_scores and reading.are_scores(train.labels, transformation.symmetric)):
        return Target(SCORES, None)
    return Target(ONE_CLASS, tuple(train.class_names or reading.find_classes(train.labels)))


def _make_task(
    parts: Mapping[str, _Examples], transformation: Transformation, target: Target, options: ColumnOptions, **about: Any
) -> TaskData:
    first, (problem_type, names) = next(iter(parts.values())), target
    labels = [label for part in parts.values() for label in part.labels]
    values: Sequence[Any]
    if problem_type != SCORES:
        refuse("is for scores, and these labels are not", decimal=options.decimal)
    if transformation.has_choices:
        values, answer_format = reading.read_answers(labels, options.answer_format)
        start = names[0] if names else {"from_0": "0", "from_1": "1"}.get(answer_format, "A")
        names = reading.choice_names(start, max((len(label.choices) for label in labels), default=0))
    elif names is None:
        values = reading.read_scores(labels, options.decimal)
    elif problem_type == SEVERAL_LABELS:
        is_numbered = names == tuple(map(str, range(len(names))))
        as_indicators = bool(labels) and reading.are_indicators(first.labels)
        values = reading.read_label_sets(labels, names, as_indicators and (is_numbered or "1" not in names))
    else:
        values = reading.read_classes(labels, names)
    remaining = iter(values)
    splits = DatasetDict({split: part.dataset([next(remaining) for _ in part.labels]) for split, part in parts.items()})
    return TaskData(splits, transformation, names, problem_type, _METRICS[problem_type], first.roles, **about)


def load_user_data(
    transformation: Transformation | None,
    sources: Mapping[str, Any],
    how: TableOptions,
    options: ColumnOptions,
    recorded_labels: Sequence[str] = (),
) -> TaskData:
    """Read a user's tables as a task.

    Args:
        transformation: By default the columns choose one.
        sources: It has `train`, which may be a Hub id, and may have `validation` and `test`.
        recorded_labels: Those of a run that is resumed, which keeps its classes as it spelt them.
    """
    dataset = sources["train"] if isinstance(sources["train"], str) and is_hub_id(sources["train"]) else None
    tables = hub_tables(dataset, how) if dataset else {}
    tables = {split: tables[split] for split in ("train", "validation", "test") if split in tables}
    tables |= {split: open_table(one, how, f"the {split} data") for split, one in sources.items() if one is not dataset}
    if "train" not in tables:
        raise ValueError(f"{dataset} has no split named train.")
    check_heeded(how, list(tables.values()))

    if transformation is None:
        transformation = TRANSFORMATIONS[choose_transform(tables["train"], options)]
        logger.info(f"Going by the columns, the transformation is {transformation.name}.")
    problem = _given_problem(transformation, options)
    train = _Examples(tables.pop("train"), transformation, options, {}, problem)
    if len(train.texts) < 2:
        raise ValueError(f"{train.name} has {len(train.texts)} labelled row(s), too few to train on.")
    target = _find_target(train, transformation, problem)
    if target.names and reading.are_same_classes(target.names, recorded_labels):
        target = Target(target.problem_type, tuple(recorded_labels))
    parts = {split: _Examples(one, transformation, options, train.roles, target[0]) for split, one in tables.items()}
    parts = {split: part for split, part in parts.items() if part.texts or split in sources}  # the Hub hides some
    data = _make_task({"train": train} | parts, transformation, target, options, dataset=dataset)
    _check_learnable(train, data)
    logger.info(_summary(train, data))
    return data


def load_labelled_table(
    table: Table, transformation: Transformation, target: Target, known: Roles, options: ColumnOptions
) -> TaskData:
    """A table to score a trained head on, as the split `validation`. `target` and `known` are the head's."""
    if _given_problem(transformation, options) not in (None, target.problem_type):
        raise ValueError(f"The model is for {target.problem_type}. Leave out --problem_type and --label_separator.")
    examples = _Examples(table, transformation, options, known, target.problem_type)
    return _make_task({"validation": examples}, transformation, target, options)


def _check_learnable(train: _Examples, data: TaskData) -> None:
    if not data.transformation.has_choices and len(set(map(str, data.splits["train"]["label"]))) == 1:
        raise ValueError(
            f"{train.name} has a single class: every row's {train.column!r} is {train.labels[0].text!r}. "
            "Training needs at least two."
        )
    for role in train.roles.keys() - {"label", "choices"}:
        if all(texts[role].strip() == label.text for texts, label in zip(train.texts, train.labels, strict=True)):
            raise ValueError(f"{train.name}: {train.roles[role][0]!r} repeats the label, so it cannot be a text.")


def _summary(train: _Examples, data: TaskData) -> str:
    values = list(data.splits["train"]["label"])
    if data.labels is None:
        kind = f"scores from {min(values):g} to {max(values):g}"
    else:
        several = data.problem_type == SEVERAL_LABELS
        counts = Counter([index for row in values for index, has in enumerate(row) if has] if several else values)
        commonest = ", ".join(f"{data.labels[index]!r} ({count:,})" for index, count in counts.most_common(20))
        kind = f"{len(counts):,} {'labels, of which a row may have several' if several else 'classes'}: {commonest}"
    roles = ", ".join(f"{role} from {' and '.join(map(repr, columns))}" for role, columns in train.roles.items())
    return f"{train.name}: {len(values):,} rows, {roles}; {kind}."
