"""Makes a `TaskData` of a user's labelled tables, and reports their faults before training starts."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from datasets import Dataset, DatasetDict

from ..support.interface import refuse
from .columns import (
    ColumnOptions,
    Roles,
    RowTexts,
    choose_transformation,
    find_empty_column,
    find_label_columns,
    find_text_columns,
    has_label_column,
    read_texts,
)
from .labels import (
    PROBLEM_TYPES,
    Label,
    LabelColumn,
    Target,
    are_indicators,
    are_same_classes,
    choice_names,
    find_answer_format,
    find_separator,
    find_target,
    read_answer,
    read_classes,
    read_indicator,
    read_label_sets,
)
from .scores import read_scores
from .tables.cells import as_list, to_text
from .tables.class_folders import find_split_folders
from .tables.readers import check_options_apply, is_hub_id, open_hub_tables, open_table
from .tables.table import Row, Table, TableOptions
from .task_data import TaskData
from .totals import without_totals
from .transformations import ONE_CLASS, SCORES, SEVERAL_LABELS, TRANSFORMATIONS, Transformation

logger = logging.getLogger(__name__)

_METRICS = {ONE_CLASS: "accuracy", SEVERAL_LABELS: "micro_f1", SCORES: "pearson"}
_FIRST_CHOICE_NAMES = {"letter": "A", "text": "A", "from_0": "0", "from_1": "1"}
_NO_GOLD_LABEL = -1  # Datasets on the Hub mark an unlabelled row with this class.


def load_user_data(
    transformation: Transformation | None,
    sources: Mapping[str, Any],
    table_options: TableOptions,
    column_options: ColumnOptions,
    recorded: Mapping[str, Any] | None = None,
) -> TaskData:
    """Read a user's tables as a task to train on.

    Args:
        transformation: If it is `None`, the columns choose one.
        sources: The table of each split. It has `train`, which may be a Hub id, and may have `validation`
            and `test`.
        recorded: The settings of a run that is resumed, which keeps its columns and its spellings of the labels.
    """
    # 1. Open the tables.
    hub_id = sources["train"] if is_hub_id(sources["train"]) else None
    tables = _open_tables(sources, hub_id, table_options)
    train_table = tables.pop("train")
    recorded = recorded or {}
    known = recorded.get("input_columns") or {}
    if transformation is None and recorded.get("transform") and not column_options.text_pair_column:
        transformation = TRANSFORMATIONS[recorded["transform"]]
    has_labels = not column_options.labels or has_label_column(train_table, column_options)
    if transformation is None:
        transformation = choose_transformation(train_table, column_options, has_labels)
        logger.info(f"Going by the columns, the transformation is {transformation.name}.")

    # 2. Read the training rows, whose labels show what the head has to predict.
    problem_type = _given_problem_type(transformation, column_options)
    if not has_labels:
        return _load_unlabelled(train_table, tables, transformation, problem_type, column_options)
    problem_type = problem_type or recorded.get("problem_type")
    recorded_labels = list(recorded.get("id2label", {}).values())
    train = _read_examples(train_table, transformation, column_options, known, problem_type, recorded_labels)
    if len(train.labels) < 2:
        raise ValueError(f"{train.name} has {len(train.labels)} labelled row(s), too few to train on.")
    target = find_target(train.label_column, train.labels, transformation, problem_type)
    if target.names and are_same_classes(target.names, recorded_labels):
        target = Target(target.problem_type, tuple(recorded_labels))

    # 3. Read the other splits in the same way. One from the Hub is left out if its labels are hidden.
    splits = {"train": train}
    for split, table in tables.items():
        examples = _read_examples(table, transformation, column_options, train.roles, *target)
        if examples.labels or split in sources:
            splits[split] = examples

    # 4. Turn the labels into numbers.
    data = _make_task_data(splits, transformation, target, column_options)
    _check_learnable(train, data)
    if not (column_options.label_column or known):
        _check_labels_repeat(train, data)
    logger.info(_summarize(train, data))
    return replace(data, dataset=hub_id)


def _load_unlabelled(
    table: Table,
    labelled_tables: Mapping[str, Table],
    transformation: Transformation,
    problem_type: str | None,
    options: ColumnOptions,
) -> TaskData:
    """Read training texts that have no labels, for the classes that `options.labels` names."""
    names = tuple(options.labels or ())
    if len(set(names)) < max(2, len(names)):
        raise ValueError("--labels takes two or more different names.")
    roles = find_text_columns(table, transformation, options, known={})
    if list(roles) != ["text"] or problem_type not in (None, ONE_CLASS):
        raise ValueError(f"{table.name} has no labels. Without them, each row needs a single text and gets one class.")
    rows = [texts for place, row in table if (texts := read_texts(place, row, roles))["text"].strip()]
    if len(rows) < 2:
        raise ValueError(f"{table.name} has {len(rows)} text(s), too few to train on.")

    target = Target(ONE_CLASS, names)
    splits = DatasetDict(train=Dataset.from_list(rows))
    for split, labelled in labelled_tables.items():
        splits[split] = load_labelled_table(labelled, transformation, target, roles, options).splits["validation"]
    return TaskData(splits, transformation, names, ONE_CLASS, _METRICS[ONE_CLASS], roles)


def load_labelled_table(
    table: Table, transformation: Transformation, target: Target, known: Roles, options: ColumnOptions
) -> TaskData:
    """Read a table as the `validation` split for a trained head, whose `target` and columns are given."""
    if _given_problem_type(transformation, options) not in (None, target.problem_type):
        raise ValueError(f"The model is for {target.problem_type}. Leave out --problem_type and --label_separator.")
    examples = _read_examples(table, transformation, options, known, *target)
    return _make_task_data({"validation": examples}, transformation, target, options)


def _open_tables(sources: Mapping[str, Any], hub_id: str | None, options: TableOptions) -> dict[str, Table]:
    """Open each split's table. A dataset on the Hub brings its own splits, which the user's replace."""
    tables: dict[str, Table] = {}
    if own_splits := find_split_folders(sources["train"]):
        sources = {**own_splits, **sources, "train": own_splits["train"]}
    if hub_id:
        hub_tables = open_hub_tables(hub_id, options)
        if "train" not in hub_tables:
            raise ValueError(f"{hub_id} has no split named train.")
        for split in ("train", "validation", "test"):
            if split in hub_tables:
                tables[split] = hub_tables[split]
    for split, source in sources.items():
        if source is not hub_id:
            tables[split] = open_table(source, options, name=f"the {split} data")
    check_options_apply(options, tables.values())
    return tables


def _given_problem_type(transformation: Transformation, options: ColumnOptions) -> str | None:
    """Return the problem type that the options ask for. Refuse those that do not suit the transformation."""
    reason = f"does not apply to {transformation.name}"
    if not transformation.has_choices:
        refuse(reason, answer_format=options.answer_format)
    else:
        if options.problem_type != "classification":
            refuse(reason, problem_type=options.problem_type)
        refuse(reason, label_separator=options.label_separator, labels=options.labels)

    if options.label_separator is None:
        return PROBLEM_TYPES[options.problem_type] if options.problem_type else None
    if not options.label_separator:
        raise ValueError("--label_separator cannot be empty.")
    if options.problem_type not in (None, "multi_label"):
        raise ValueError("--label_separator goes only with --problem_type multi_label.")
    return SEVERAL_LABELS


class _RawRow(NamedTuple):
    """A row whose texts are read. Its label has to wait until the whole column is known."""

    place: str
    texts: RowTexts
    label_cell: Any


@dataclass(frozen=True)
class _Examples:
    """The complete rows of one table. `texts` and `labels` have an item for each."""

    name: str
    roles: Roles
    label_column: LabelColumn
    texts: list[RowTexts]
    labels: list[Label]


def _read_examples(
    table: Table,
    transformation: Transformation,
    options: ColumnOptions,
    known: Roles,
    problem_type: str | None,
    known_labels: Sequence[str] | None,
) -> _Examples:
    """Find a table's columns, and read each row's texts and label. `known` and `known_labels` are from training."""
    label_names = find_label_columns(table, options, known)
    label_name = ", ".join(label_names)
    roles = find_text_columns(table, transformation, options, known, label_names)
    roles["label"] = label_names
    placed_rows = without_totals(list(table), label_names[0])
    rows = [
        _RawRow(place, read_texts(place, row, roles), _label_cell(place, row, label_names))
        for place, row in placed_rows
    ]

    stored_names = table.class_names(label_name)
    class_names = list(options.labels or ()) or stored_names
    if len(label_names) > 1:
        class_names = stored_names = label_names
        has_one_each = problem_type in (None, ONE_CLASS) and all(len(row.label_cell) == 1 for row in rows)
        rows = [row._replace(label_cell=row.label_cell[0]) for row in rows] if has_one_each else rows
    if stored_names:
        labelled_rows = [row for row in rows if row.label_cell != _NO_GOLD_LABEL]
        if dropped := len(rows) - len(labelled_rows):
            logger.warning(f"{table.name}: dropped {dropped:,} rows, which have no gold label.")
        rows = labelled_rows

    separator = options.label_separator
    has_several = problem_type == SEVERAL_LABELS
    if problem_type in (None, SEVERAL_LABELS) and not transformation.has_choices:
        has_lists = any(as_list(row.label_cell) for row in rows)
        if not (has_lists or separator or class_names):
            separator = find_separator({to_text(row.label_cell).strip() for row in rows}, known_labels or ())
        has_several = has_several or has_lists or bool(separator)
    label_column = LabelColumn(
        table_name=table.name,
        name=label_name,
        class_names=None if transformation.has_choices else class_names,
        has_several=has_several,
        separator=separator,
        is_in_file=table.path is not None,
        has_stored_names=bool(stored_names),
    )
    examples = _Examples(
        name=table.name,
        roles=roles,
        label_column=label_column,
        texts=[row.texts for row in rows],
        labels=[label_column.read(row.place, row.label_cell, row.texts.get("choices", ())) for row in rows],
    )
    return _skip_incomplete(examples, transformation, may_skip=options.skip_empty is not False)


def _label_cell(place: str, row: Row, columns: list[str]) -> Any:
    """Return a row's label or, from a column of 0 and 1 for each label, the indices of those that it has."""
    if len(columns) == 1:
        return row.get(columns[0])
    is_set = [read_indicator(row.get(column)) for column in columns]
    if None in is_set:
        raise ValueError(
            f"{place}: {columns[is_set.index(None)]!r} is one of several label columns, and is not 0 or 1."
        )
    return [index for index in range(len(columns)) if is_set[index]]


def _skip_incomplete(examples: _Examples, transformation: Transformation, may_skip: bool) -> _Examples:
    """Leave out the rows that have no text or no label. Without `may_skip`, such a row is an error."""
    label_name = examples.label_column.name
    marks_of_missing = examples.label_column.marks_of_missing(examples.labels, transformation)
    kept_texts = []
    kept_labels = []
    for texts, label in zip(examples.texts, examples.labels, strict=True):
        empty_column = find_empty_column(texts, examples.roles, transformation)
        if empty_column:
            fault = f"{empty_column!r} is empty"
        elif label.text not in marks_of_missing:
            kept_texts.append(texts)
            kept_labels.append(label)
            continue
        elif label.text:
            fault = f"{label_name!r} is missing: it holds {label.text}"
        else:
            fault = f"{label_name!r} is empty"
        if not may_skip:
            raise ValueError(f"{label.place}: {fault}. Fill it in, or allow --skip_empty.")

    total = len(examples.labels)
    if skipped := total - len(kept_labels):
        logger.warning(f"{examples.name}: skipped {skipped:,} of {total:,} rows, which have no text or no label.")
    return replace(examples, texts=kept_texts, labels=kept_labels)


def _make_task_data(
    splits: Mapping[str, _Examples], transformation: Transformation, target: Target, options: ColumnOptions
) -> TaskData:
    """Turn the labels into numbers, and each split into a `Dataset`."""
    if target.problem_type != SCORES:
        refuse("is for scores, and these labels are not scores", decimal=options.decimal)
    for examples in splits.values():
        if not examples.labels:
            raise ValueError(f"{examples.name} has no labelled rows.")

    # The splits' labels are read together, so that a comma or an answer's number means the same in all.
    first_split = next(iter(splits.values()))
    labels = [label for examples in splits.values() for label in examples.labels]
    names = target.names
    numbers: Sequence[Any]
    if transformation.has_choices:
        answer_format = find_answer_format(labels, options.answer_format)
        numbers = [read_answer(label, answer_format) for label in labels]
        first_name = names[0] if names else _FIRST_CHOICE_NAMES[answer_format]
        names = choice_names(first_name, count=max(len(label.choices) for label in labels))
    elif names is None:
        first_places: dict[str, str] = {}
        for label in labels:
            first_places.setdefault(label.text, label.place)
        score_of = read_scores(first_places, options.decimal)
        numbers = [score_of[label.text] for label in labels]
    elif target.problem_type == SEVERAL_LABELS:
        numbers = read_label_sets(labels, names, as_indicators=are_indicators(first_split.labels, names))
    else:
        numbers = read_classes(labels, names)

    datasets = DatasetDict()
    remaining_numbers = iter(numbers)
    for split, examples in splits.items():
        rows = [{**texts, "label": next(remaining_numbers)} for texts in examples.texts]
        datasets[split] = Dataset.from_list(rows)
    return TaskData(
        splits=datasets,
        transformation=transformation,
        labels=names,
        problem_type=target.problem_type,
        metric=_METRICS[target.problem_type],
        columns=first_split.roles,
    )


def _check_learnable(train: _Examples, data: TaskData) -> None:
    """Refuse training rows that all have one label, or whose text gives the label away."""
    numbers = data.splits["train"]["label"][:]
    if not data.transformation.has_choices and all(number == numbers[0] for number in numbers):
        raise ValueError(
            f"{train.name} has a single class: every row's {train.label_column.name!r} is "
            f"{train.labels[0].text!r}. Training needs at least two."
        )
    for role, columns in train.roles.items():
        if role in ("label", "choices"):
            continue
        rows = zip(train.texts, train.labels, strict=True)
        if all(texts[role].strip() == label.text for texts, label in rows):
            raise ValueError(f"{train.name}: {columns[0]!r} repeats the label, so it cannot be a text.")


def _check_labels_repeat(train: _Examples, data: TaskData) -> None:
    """Refuse a column that was taken for the labels by a name such as `answer`, but that holds free text."""
    name = train.label_column.name
    if not data.has_classes or name.casefold() == "label":
        return
    counts = Counter(label.text for label in train.labels)
    if sum(count == 1 for count in counts.values()) > max(2, len(train.labels) / 2):
        raise ValueError(
            f"{train.name}: most rows have a value of their own in {name!r}, which looks like text and not like "
            f"classes. Name the column of the labels with --label_column, even if it is {name!r}."
        )


def _summarize(train: _Examples, data: TaskData) -> str:
    """Describe the training rows, so that the user can see how the table was understood."""
    numbers = data.splits["train"]["label"][:]
    if data.labels is None:
        about_labels = f"scores from {min(numbers):g} to {max(numbers):g}"
    else:
        if data.problem_type == SEVERAL_LABELS:
            kind = "labels, of which a row may have several"
            counts = Counter(index for row in numbers for index, is_set in enumerate(row) if is_set)
        else:
            kind = "classes"
            counts = Counter(numbers)
        commonest = [f"{data.labels[index]!r} ({count:,})" for index, count in counts.most_common(20)]
        about_labels = f"{len(counts):,} {kind}: {', '.join(commonest)}"

    labels_of_text = defaultdict(set)
    for texts, number in zip(data.strata()[0], numbers, strict=True):
        labels_of_text[texts].add(str(number))
    if disputed := sum(len(labels) > 1 for labels in labels_of_text.values()):
        about_labels += f"; {disputed:,} text(s) have different labels in different rows"

    about_roles = []
    for role, columns in train.roles.items():
        about_roles.append(f"{role} from {' and '.join(map(repr, columns))}")
    return f"{train.name}: {len(numbers):,} rows, {', '.join(about_roles)}; {about_labels}."
