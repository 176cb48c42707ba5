"""Finds the columns that hold a table's texts and labels, and reads a row's texts from them.

A flag decides which column has a role. Without one, the column that the model was trained on does, and then
the one column with a usual name. Where two fit, the user is asked.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..support.interface import refuse
from .labels import AnswerFormat, DecimalMark, ProblemType, read_indicator
from .scores import are_scores, have_fractions
from .tables.cells import as_list, is_blank, read_text, to_text
from .tables.table import Row, Table, flag
from .tables.usual_names import (
    CHOICE_LIST_NAMES,
    CONTEXT_NAMES,
    LABEL_NAMES,
    PAIR_NAMES,
    ROW_NUMBER_NAMES,
    TEXT_NAMES,
    TITLE_NAMES,
    normalize_name,
)
from .transformations import TRANSFORMATIONS, Transformation

Roles = dict[str, list[str]]  # The columns of each role, such as {"text": ["Review"], "label": ["Stars"]}.
RowTexts = dict[str, Any]  # One row's text for each role. For "choices", it is a list.

OPTION_OF_ROLE = {
    "text": "text_column",
    "text_pair": "text_pair_column",
    "question": "question_column",
    "choices": "choice_columns",
}
_CHOICE_COLUMN = re.compile(r"(?P<prefix>choice|option|ending|answer|)(?P<position>\d+|[a-z])")

_TRANSFORM_OF_PAIR = {
    ("text", "text_pair"): "entailment",
    ("premise", "hypothesis"): "entailment",
    ("question1", "question2"): "similarity",
    ("question", "sentence"): "entailment",
}
_ENTAILMENT_WORDS = ("entail", "contradict")
_SIMILARITY_WORDS = ("similar", "duplicate", "paraphrase", "equivalent")


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns to use where their names are unusual, and how to read the labels."""

    text_column: str | None = flag("the column of the text, premise, first sentence or context")
    text_pair_column: str | None = flag("the column of a second text, such as a hypothesis")
    question_column: str | None = flag("the column of the question, in multiple choice")
    choice_columns: Sequence[str] | None = flag("a column for each choice, or one column of lists")
    label_column: Sequence[str] | None = flag("the column of the labels, or a column of 0 and 1 for each label")
    labels: Sequence[str] | None = flag("the classes of rows that have no labels, or the names of the labels 0, 1, ...")
    label_separator: str | None = flag("the text between several labels in one cell; default: detect ; | or a comma")
    problem_type: ProblemType | None = flag("what the model predicts; default: infer it from the labels")
    decimal: DecimalMark | None = flag("the decimal mark, for scores such as 3,800 that have two readings")
    answer_format: AnswerFormat | None = flag("whether a label is its choice's text, letter or number")
    skip_empty: bool | None = flag("false makes a row with no text or no label an error; default: skip it")

    @classmethod
    def for_columns_named_as(cls, roles: Sequence[str]) -> "ColumnOptions":
        """Return the options for a table in which each column has the name of its role."""
        columns: dict[str, Any] = {role: [role] if role == "choices" else role for role in roles}
        return cls(**{OPTION_OF_ROLE[role]: column for role, column in columns.items()})


# Finding columns


def find_label_columns(table: Table, options: ColumnOptions, known: Roles) -> list[str]:
    """Find the column of the labels, or a column of 0 and 1 for each. `known` has those of training."""
    given = [options.label_column] if isinstance(options.label_column, str) else options.label_column
    if given:
        return [_require_column(table, "--label_column", name, ()) for name in given]
    trained_on = known.get("label", [])
    if len(trained_on) > 1 and _has_columns(table, trained_on):
        return [_require_column(table, "--label_column", name, ()) for name in trained_on]

    sure = [*trained_on, "label"] if len(trained_on) == 1 else ["label"]
    if _has_choices(table, ["answer"]):
        sure.append("answer")
    usual = _find_column(table, LABEL_NAMES)
    indicators = [] if _find_column(table, sure) else _find_indicator_columns(table)
    if len(indicators) < 2 or (usual and usual not in indicators):
        return [_require_column(table, "--label_column", None, LABEL_NAMES, sure)]

    # Columns of 0 and 1 may also be mere facts about a row, such as `verified`.
    rivals = [usual] if usual else _find_other_labels(table, indicators)
    if rivals:
        raise _question(table, "--label_column", [*rivals, indicators])
    return indicators


def has_label_column(table: Table, options: ColumnOptions) -> bool:
    """Tell whether a table has labels. A column that is still to be filled in has none."""
    name = _find_column(table, LABEL_NAMES)
    is_filled = name and any(not is_blank(row.get(name)) for _, row in table)
    return bool(options.label_column or is_filled or len(_find_indicator_columns(table)) > 1)


def _find_other_labels(table: Table, indicators: Sequence[str]) -> list[str]:
    """Find the columns that could hold classes or scores, going by their cells."""
    cells = _sample_cells(table)
    others = [name for name in cells if name not in indicators and not _is_text_name(name)]
    return [name for name in others if _repeat(cells[name]) or have_fractions(cells[name])]


def _find_indicator_columns(table: Table) -> list[str]:
    return [name for name, cells in _sample_cells(table).items() if cells and None not in map(read_indicator, cells)]


def find_text_columns(
    table: Table,
    transformation: Transformation,
    options: ColumnOptions,
    known: Roles,
    label: Sequence[str] = (),
) -> Roles:
    """Find the columns of the texts that a transformation reads.

    Args:
        known: The columns that the model was trained on.
        label: The columns of the labels, which cannot be a text too.
    """
    for role, option in OPTION_OF_ROLE.items():
        if role not in transformation.all_roles:
            refuse(f"does not apply to {transformation.name}", **{option: getattr(options, option)})

    roles: Roles = {}
    if "question" in transformation.all_roles:
        roles.update(_find_question_and_context(table, transformation, options, known))
    if "text_pair" in transformation.roles or "text_pair" in known or options.text_pair_column:
        roles.update(_find_pair(table, options, known))
    if not roles:
        roles["text"] = _find_single_text(table, options, known, label)
    if transformation.has_choices:
        roles["choices"] = _find_choices(table, options, known, label)

    columns = [column for names in roles.values() for column in names]
    for column in columns:
        if column in label:
            raise ValueError(
                f"{table.name}: {column!r} is the label, so it cannot be a text too. Check the column flags."
            )
        if columns.count(column) > 1:
            raise ValueError(f"{table.name}: {column!r} stands for two texts. Check the column flags.")
    return roles


def find_sentence_column(table: Table, given: str | None, option: str = "--text_column") -> str:
    """Find the column of a table that is read as plain sentences. An only column may have any name."""
    usual = table.columns if len(table.columns) == 1 else TEXT_NAMES
    return _require_column(table, option, given, usual, sure=["text"])


def has_pair(table: Table, options: ColumnOptions) -> bool:
    """Tell whether a flag or the columns' names show that each row has two texts."""
    pairs = PAIR_NAMES[:1] if _find_column(table, ["text"]) else PAIR_NAMES
    return bool(options.text_pair_column) or any(_has_columns(table, pair) for pair in pairs)


def _find_single_text(table: Table, options: ColumnOptions, known: Roles, label: Sequence[str]) -> list[str]:
    """Find the column of the text, after that of its title if it has one."""
    trained_on = known.get("text", [])
    if options.text_column or (trained_on and _has_columns(table, trained_on)):
        names = [options.text_column] if options.text_column else trained_on
        return [_require_column(table, "--text_column", name, ()) for name in names]

    others = [name for name in table.columns if name not in label and not _is_row_number(name)]
    usual = [name for name in others if normalize_name(name) in map(normalize_name, TEXT_NAMES)]
    if not usual and len(others) == 1 and (label or options.labels):
        return others  # Only this is left beside the labels and the row numbers.
    sure = [*trained_on[-1:], "text"]
    body = _require_column(table, "--text_column", None, usual, sure)
    if not _find_column(table, sure):
        _check_holds_text(table, body, others)
    return [body] if len(trained_on) == 1 else [*_find_titles(table, others), body]


def _check_holds_text(table: Table, column: str, others: Sequence[str]) -> None:
    """Ask about a column such as `review` that holds grades, ids or little, if another holds sentences."""
    cells = _sample_cells(table)
    if sum(" " in cell for cell in cells[column]) > len(cells[column]) / 2:
        return
    if rivals := [name for name in others if _are_sentences(cells[name]) and not _is_text_name(name)]:
        raise _question(table, "--text_column", [column, *rivals])


def _find_titles(table: Table, columns: Sequence[str]) -> list[str]:
    """Find the titles. Beside another, a `subject` that repeats is a category, which may give the label away."""
    titles = [name for name in columns if normalize_name(name) in TITLE_NAMES]
    if len(titles) < 2:
        return titles
    cells = _sample_cells(table)
    return [name for name in titles if not _repeat(cells[name])] or titles


def _is_row_number(column: str) -> bool:
    return normalize_name(column) in ROW_NUMBER_NAMES


def _is_text_name(column: str) -> bool:
    return normalize_name(column) in map(normalize_name, (*TEXT_NAMES, *TITLE_NAMES))


def _sample_cells(table: Table) -> dict[str, list[str]]:
    """Return cells that show what each column holds, but for the row numbers."""
    names = [name for name in table.columns if not _is_row_number(name)]
    return {name: [to_text(row.get(name)).strip() for row in table.sample] for name in names}


def _repeat(cells: list[str]) -> bool:
    """Tell whether cells have a few values again and again, as classes do."""
    return 1 < len(set(cells) - {""}) <= len(cells) / 4


def _are_sentences(cells: list[str]) -> bool:
    return sum(cell.count(" ") > 1 for cell in cells) > len(cells) / 2


def _find_pair(table: Table, options: ColumnOptions, known: Roles) -> Roles:
    known_pairs = zip(known.get("text", []), known.get("text_pair", []), strict=False)
    usual_pairs = [*known_pairs, *PAIR_NAMES]
    complete_pairs = [pair for pair in usual_pairs if _has_columns(table, pair)]
    is_known_pair = complete_pairs and complete_pairs[0] not in PAIR_NAMES[1:]
    pairs = complete_pairs[:1] if is_known_pair else complete_pairs or usual_pairs

    usual_firsts = [first for first, _ in pairs]
    if options.text_pair_column:
        usual_firsts += TEXT_NAMES
    first_column = _require_column(table, "--text_column", options.text_column, usual_firsts, known.get("text", []))

    usual_seconds = [second for _, second in pairs if normalize_name(second) != normalize_name(first_column)]
    second_column = _require_column(
        table, "--text_pair_column", options.text_pair_column, usual_seconds, known.get("text_pair", [])
    )
    return {"text": [first_column], "text_pair": [second_column]}


def _find_question_and_context(
    table: Table, transformation: Transformation, options: ColumnOptions, known: Roles
) -> Roles:
    """Find the question and the text that it is about. If the question is optional, either one is enough."""
    usual_questions = [*known.get("question", []), "question"]
    usual_contexts = [*known.get("text", []), *CONTEXT_NAMES]
    has_question = options.question_column or _find_column(table, usual_questions)
    has_context = options.text_column or "text" in known or _find_column(table, usual_contexts)

    def question() -> list[str]:
        return [_require_column(table, "--question_column", options.question_column, usual_questions, usual_questions)]

    def context() -> list[str]:
        return [_require_column(table, "--text_column", options.text_column, usual_contexts, known.get("text", []))]

    if "question" in transformation.roles:
        return {"question": question(), "text": context()}
    if not has_question:
        return {"text": context()}
    if not has_context:
        return {"question": question()}
    if question() == context():  # --text_column names the column of the questions.
        return {"text": context()}
    return {"question": question(), "text": context()}


def _find_choices(table: Table, options: ColumnOptions, known: Roles, label: Sequence[str]) -> list[str]:
    """Find a column for each choice, or else one column of lists."""
    series = _find_choice_series(table, label)
    known_names = known.get("choices", [])
    if options.choice_columns:
        names = list(options.choice_columns)
    elif _has_columns(table, known_names) and not set(known_names) <= set(series):
        names = known_names
    else:
        names = series  # It may have more choices than the model was trained on.
    if not names:
        return [_require_column(table, "--choice_columns", None, CHOICE_LIST_NAMES)]
    return [_require_column(table, "--choice_columns", name, CHOICE_LIST_NAMES) for name in names]


def _find_choice_series(table: Table, label: Sequence[str]) -> list[str]:
    """Return the longest series of columns such as `choice1`, `choice2` or `A`, `B`, in order."""
    series_by_prefix: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for column in table.columns:
        match = _CHOICE_COLUMN.fullmatch(normalize_name(column))
        if match and column not in label:
            position = match["position"].zfill(9)  # Now 2 sorts before 10.
            series_by_prefix[match["prefix"]][position] = column
    longest_first: list[dict[str, str]] = [*sorted(series_by_prefix.values(), key=len, reverse=True), {}, {}]
    series, rival, *_ = longest_first
    if len(series) < 2:
        return []
    if len(rival) == len(series) and not _find_column(table, ["text"]):
        raise _question(table, "--choice_columns", [list(series.values()), list(rival.values())])
    return [series[position] for position in sorted(series)]


def _require_column(
    table: Table, option: str, given: str | None, usual: Sequence[str], sure: Sequence[str] = ()
) -> str:
    """Find the column that an option names, or else one with a `sure` name, or else the only one with a usual name."""
    if column := _find_column(table, [given] if given else sure):
        return column
    usual_names = set(map(normalize_name, usual))
    candidates = [] if given else [name for name in table.columns if normalize_name(name) in usual_names]
    if len(candidates) > 1:
        raise _question(table, option, candidates)
    if candidates:
        return candidates[0]
    role = option.removeprefix("--").partition("_column")[0]
    wanted = f"column {given!r}" if given else f"{role} column"
    header = [name[:40] for name in table.columns[:20]]
    alternative = " To train without labels, name the classes with --labels." if wanted == "label column" else ""
    raise ValueError(
        f"{table.name} has no {wanted}: its header is {header}. Name it with {option}.{alternative} "
        "If that is not the header, pass --skip_rows, --delimiter or --column_names."
    )


def _question(table: Table, option: str, candidates: Sequence[Any]) -> ValueError:
    role = option.removeprefix("--").partition("_column")[0]
    return ValueError(f"{table.name}: the {role} may be in {' or '.join(map(repr, candidates))}. Choose with {option}.")


def _find_column(table: Table, names: Sequence[str]) -> str | None:
    """Return the first of `names` that the table has, whatever its letter case and spaces."""
    for name in names:
        if name in table.columns:
            return name
        for column in table.columns:
            if normalize_name(column) == normalize_name(name):
                return column
    return None


def _has_columns(table: Table, names: Sequence[str]) -> bool:
    return all(_find_column(table, [name]) for name in names)


# Choosing the transformation


def choose_transformation(table: Table, options: ColumnOptions, has_labels: bool = True) -> Transformation:
    """Choose by the column flags, then by the columns' names, then by the labels. Raise if doubt remains."""
    label_columns = find_label_columns(table, options, known={}) if has_labels else []
    if options.choice_columns or options.question_column or options.answer_format:
        name = "multiple_choice"
    elif options.text_pair_column:
        name = "classification"
    elif _has_choices(table, label_columns):
        name = "multiple_choice"
    elif options.text_column or not has_pair(table, options):
        name = "classification"
    else:
        name = _choose_for_pair(table, "".join(label_columns[:1]))
    return TRANSFORMATIONS[name]


def _has_choices(table: Table, label_columns: Sequence[str]) -> bool:
    has_question = bool(_find_column(table, ["question"]))
    has_question_or_context = has_question or bool(_find_column(table, CONTEXT_NAMES))
    series = _find_choice_series(table, label_columns)
    if not series:
        return has_question_or_context and bool(_find_column(table, CHOICE_LIST_NAMES))
    if normalize_name(series[0]).startswith(("choice", "option", "ending")):
        return has_question_or_context
    # Names such as `A` and `B` are choices only beside a question. `x` and `y`, or `2023` and `2024`, never are.
    return has_question and normalize_name(series[0]).removeprefix("answer") in ("a", "0", "1")


def _choose_for_pair(table: Table, label_column: str) -> str:
    for pair, name in _TRANSFORM_OF_PAIR.items():
        if _has_columns(table, pair):
            return name

    # Names such as `sentence1` and `sentence2` do not say whether the order matters, but the labels may.
    labels = _sample_cells(table).get(label_column, [])
    words = " ".join([label_column, *labels]).casefold()
    is_entailment = any(word in words for word in _ENTAILMENT_WORDS)
    is_similarity = any(word in words for word in _SIMILARITY_WORDS) or are_scores(labels)
    if is_entailment != is_similarity:
        return "entailment" if is_entailment else "similarity"
    raise ValueError(
        f"{table.name} has two texts in a row. Pass --transform entailment if their order matters, "
        "or --transform similarity if it does not."
    )


# Reading a row


def read_texts(place: str, row: Row, roles: Roles) -> RowTexts:
    """Read a row's texts, under the names of their roles."""
    texts: RowTexts = {"text": ""}  # A question may come without a context.
    for role, columns in roles.items():
        if role == "choices":
            texts[role] = _read_choices(place, row, columns)
        elif role != "label":
            parts = [read_text(place, column, row.get(column)) for column in columns]
            texts[role] = parts[0] if len(parts) == 1 else "\n".join(part for part in parts if part.strip())
    return texts


def _read_choices(place: str, row: Row, columns: list[str]) -> list[str | None]:
    """Read a row's choices from their columns, or from the list in one column. An empty choice is `None`."""
    if len(columns) == 1:
        column = columns[0]
        items = as_list(row.get(column) or [])
        if items is None:
            raise ValueError(f'{place}: {column!r} must hold a list of choices, such as ["yes", "no"].')
        choices = [read_text(place, column, item) for item in items]
    else:
        choices = [read_text(place, column, row.get(column)) for column in columns]
    return [choice if choice.strip() else None for choice in choices]


def find_empty_column(texts: RowTexts, roles: Roles, transformation: Transformation) -> str | None:
    """Return the column of a text that the transformation needs and that this row lacks, if there is one."""
    for role in transformation.roles:
        if _is_filled(texts, role):
            continue
        # An optional text, such as a question, can stand in for the main one.
        if role == "text" and any(_is_filled(texts, other) for other in transformation.optional_roles):
            continue
        columns = roles.get(role) or roles["question"]
        return columns[-1]
    return None


def _is_filled(texts: RowTexts, role: str) -> bool:
    if role == "choices":
        return any(texts[role])
    return bool(texts.get(role, "").strip())
