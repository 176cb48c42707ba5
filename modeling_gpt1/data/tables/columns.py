"""Finds the columns that hold a table's texts and labels."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ...support.interface import refuse
from ..transformations import Transformation
from .cells import from_json, read_text
from .readers import Row, Table
from .table import flag
from .usual_names import CHOICE_LISTS, CONTEXTS, LABELS, PAIRS, ROW_NUMBERS, TEXTS, name_key

Roles = dict[str, list[str]]  # `text`, `text_pair`, `question` or `choices`, and its column or columns
ProblemType = Literal["classification", "multi_label", "regression"]
AnswerFormat = Literal["text", "letter", "from_0", "from_1"]
Decimal = Literal[",", "."]

_CHOICE = re.compile(r"(choice|option|ending|answer|)(\d+|[a-z])")
_ITEM_THEN_SPACE = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.]+)(\s+(?=[-\w'"]))?""")
_FLAGS = {"text_pair": "text_pair_column", "question": "question_column", "choices": "choice_columns"}


@dataclass(frozen=True)
class ColumnOptions:
    """Names for columns that do not have the usual ones, and how to read the labels."""

    text_column: str | None = flag("the text, premise, first sentence or context")
    text_pair_column: str | None = flag("a second text: the hypothesis, or a title's body")
    question_column: str | None = flag("in multiple choice, the question after the context")
    choice_columns: Sequence[str] | None = flag("one column for each choice, or one that holds a list")
    label_column: str | None = flag("names, integers, scores or lists")
    label_separator: str | None = flag("what stands between several labels in one cell")
    problem_type: ProblemType | None = flag("classification, multi_label or regression; default: by the labels")
    decimal: Decimal | None = flag("the decimal mark in scores such as 3,800")
    answer_format: AnswerFormat | None = flag("how a label names its choice: text, letter, from_0 or from_1")
    skip_empty: bool | None = flag("false stops at a row with no text or no label; default: skip and count them")


def find_column(table: Table, names: Sequence[str]) -> str | None:
    """The first of `names` that the table has, whatever its letter case and spaces."""
    for name in names:
        if found := [c for c in table.columns if c == name] or [
            c for c in table.columns if name_key(c) == name_key(name)
        ]:
            return found[0]
    return None


def _require(table: Table, option: str, given: str | None, usual: Sequence[str]) -> str:
    if (column := find_column(table, [given] if given else usual)) is not None:
        return column
    wanted = f"column {given!r}" if given else f"{option.removeprefix('--').split('_column')[0]} column"
    raise ValueError(
        f"{table.name} has no {wanted}: its header is {[name[:40] for name in table.columns[:20]]}. Name it with "
        f"{option}. If that is not the header, pass --skip_rows, --delimiter or --column_names."
    )


def find_label(table: Table, options: ColumnOptions, known: Roles) -> str:
    return _require(table, "--label_column", options.label_column, [*known.get("label", []), *LABELS])


def has_pair(table: Table, options: ColumnOptions) -> bool:
    return bool(options.text_pair_column) or any(find_column(table, [a]) and find_column(table, [b]) for a, b in PAIRS)


def find_text(table: Table, given: str | None, option: str = "--text_column") -> str:
    """The one column of a table that is read as plain sentences."""
    return _require(table, option, given, [*TEXTS, *table.columns * (len(table.columns) == 1)])


def find_texts(
    table: Table, transformation: Transformation, options: ColumnOptions, known: Roles, label: str | None = None
) -> Roles:
    """A flag decides, else a column that is `known` from training, else a usual name."""
    unused = _FLAGS.keys() - {*transformation.roles, *transformation.optional_roles}
    refuse(f"has no part in {transformation.name}", **{_FLAGS[role]: getattr(options, _FLAGS[role]) for role in unused})
    if transformation.has_choices:
        roles = _find_question(table, options, known, label)
    elif "text_pair" in (*transformation.roles, *known) or options.text_pair_column:
        roles = _find_pair(table, options, known)
    else:
        others = [column for column in table.columns if column != label and name_key(column) not in ROW_NUMBERS]
        only = others if label and len(others) == 1 else []
        usual = [name for name in (*known.get("text", []), *TEXTS) if name_key(name) != name_key(label or "")]
        roles = {"text": [_require(table, "--text_column", options.text_column, [*usual, *only])]}

    columns = [column for names in roles.values() for column in names]
    if label in columns:
        raise ValueError(f"{table.name}: {label!r} is the label, so it cannot be a text too. Check the column flags.")
    if twice := [column for column in columns if columns.count(column) > 1]:
        raise ValueError(f"{table.name}: {twice[0]!r} stands for two texts. Check the column flags.")
    return roles


def _find_pair(table: Table, options: ColumnOptions, known: Roles) -> Roles:
    text, pair = known.get("text", []), known.get("text_pair", [])
    pairs = [*zip(text, pair, strict=False), *PAIRS]
    whole = [names for names in pairs if all(find_column(table, [name]) for name in names)]
    firsts, seconds = zip(*(whole or pairs), strict=True)
    first = _require(table, "--text_column", options.text_column, [*firsts, *TEXTS * bool(options.text_pair_column)])
    second = _require(
        table, "--text_pair_column", options.text_pair_column, [s for s in seconds if name_key(s) != name_key(first)]
    )
    return {"text": [first], "text_pair": [second]}


def numbered_choices(table: Table, label: str | None) -> list[str]:
    """Return the columns of a series such as `choice1`, `choice2` or `A`, `B`, in order."""
    families: dict[str, dict[str, str]] = {}
    for column in table.columns:
        if column != label and (match := _CHOICE.fullmatch(name_key(column))):
            families.setdefault(match[1], {})[match[2].zfill(9)] = column
    family = max(families.values(), key=len, default={})
    return [family[place] for place in sorted(family)] if len(family) > 1 else []


def _find_question(table: Table, options: ColumnOptions, known: Roles, label: str | None) -> Roles:
    roles = {}
    if options.question_column or find_column(table, [*known.get("question", []), "question"]):
        usual = [*known.get("question", []), "question"]
        roles["question"] = [_require(table, "--question_column", options.question_column, usual)]
    contexts = [*known.get("text", []), *CONTEXTS]
    if options.text_column or "text" in known or not roles or find_column(table, contexts):
        roles["text"] = [_require(table, "--text_column", options.text_column, contexts)]
    if roles.get("question") == roles.get("text"):
        del roles["question"]

    numbered = numbered_choices(table, label)
    saved = known.get("choices", [])
    names = options.choice_columns or (saved if all(find_column(table, [name]) for name in saved) else [])
    if not options.choice_columns and set(names) <= set(numbered):
        names = numbered
    return roles | {"choices": [_require(table, "--choice_columns", name, CHOICE_LISTS) for name in names or [""]]}


def read_texts(place: str, row: Row, roles: Roles) -> dict[str, Any]:
    """A row in the layout of `load_task`. An empty choice is a missing one."""
    texts: dict[str, Any] = {"text": ""}
    for role, columns in roles.items():
        if role == "choices":
            cells = [(column, row.get(column)) for column in columns]
            if len(cells) == 1:
                cells = [(columns[0], choice) for choice in _as_choices(place, *cells[0])]
            choices = (read_text(place, *cell) for cell in cells)
            texts[role] = [choice if choice.strip() else None for choice in choices]
        elif role != "label":
            texts[role] = read_text(place, columns[0], row.get(columns[0]))
    return texts


def empty_column(texts: dict[str, Any], roles: Roles, transformation: Transformation) -> str | None:
    """The column of a text that the transformation cannot do without. An optional text can stand for the first."""
    filled = {role for role, text in texts.items() if (any(text) if role == "choices" else text.strip())}
    if filled & set(transformation.optional_roles):
        filled.add("text")
    missing = [role for role in transformation.roles if role not in filled]
    return (roles.get(missing[0]) or roles["question"])[0] if missing else None


def as_list(value: Any) -> list[Any] | None:
    """A list, also where a text file holds it as JSON or as pandas writes it."""
    if isinstance(value, str) and value.strip()[:1] + value.strip()[-1:] == "[]":
        for parse in (from_json, _from_python):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                return list(parse(value.strip()))
    return list(value) if isinstance(value, list | tuple) else None


def _from_python(text: str) -> Any:
    # numpy prints a list with no commas, and Python would join its texts into one.
    return ast.literal_eval(_ITEM_THEN_SPACE.sub(lambda item: item[1] + "," * bool(item[2]), text))


def _as_choices(place: str, column: str, value: Any) -> list[Any]:
    if (choices := as_list(value or [])) is None:
        raise ValueError(f'{place}: {column!r} must hold a list of choices, such as ["yes", "no"].')
    return choices
