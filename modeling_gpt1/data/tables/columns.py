"""Finds the columns that hold a table's texts and labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .cells import from_json, to_text
from .readers import Row, Table

Roles = dict[str, list[str]]  # `text`, `text_pair`, `question` or `choices`, and its column or columns

_TEXTS = ("text", "sentence", "review", "comment", "tweet", "message", "document", "content", "body", "utterance")
_CONTEXTS = ("context", "article", "passage", "story", "premise", "text")
_PAIRS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("question", "sentence"),
)
_LABELS = ("label", "labels", "gold_label", "class", "category", "target", "answer", "sentiment", "score")
_MORE_LABELS = ("similarity", "rating", "is_duplicate", "intent", "topic")
_ROW_NUMBERS = ("id", "idx", "index", "row", "#", "unnamed:0")
_CHOICE = re.compile(r"(choice|option|ending|answer|)(\d+|[a-z])")


def _flag(help: str, **more: Any) -> Any:
    return field(default=None, metadata={"help": help, **more})


@dataclass(frozen=True)
class ColumnOptions:
    """Names for columns that do not have the usual ones, and how to read the labels. The fields are flags."""

    text_column: str | None = _flag("the text, premise, first sentence or context")
    text_pair_column: str | None = _flag("the hypothesis or second sentence")
    question_column: str | None = _flag("in multiple choice, the question that follows the context")
    choice_columns: list[str] | None = _flag("one column for each choice, or one that holds a list")
    label_column: str | None = _flag("names, integers or scores")
    problem_type: str | None = _flag("default: regression for fractions", choices=["classification", "regression"])
    decimal: str | None = _flag("the decimal mark in scores such as 3,800", choices=[",", "."])
    answer_format: str | None = _flag("how a label names its choice", choices=["text", "letter", "from_0", "from_1"])


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _find(table: Table, names: Sequence[str]) -> str | None:
    """The first of `names` that the table has, whatever its letter case and spaces."""
    for name in names:
        if found := [c for c in table.columns if c == name] or [c for c in table.columns if _key(c) == _key(name)]:
            return found[0]
    return None


def _require(table: Table, flag: str, given: str | None, usual: Sequence[str]) -> str:
    if (column := _find(table, [given] if given else usual)) is not None:
        return column
    wanted = f"column {given!r}" if given else f"{flag.removeprefix('--').split('_column')[0]} column"
    raise ValueError(
        f"{table.name} has no {wanted}: its header is {[name[:40] for name in table.columns[:20]]}. Name it with "
        f"{flag}. If that is not the header, pass --skip_rows, --delimiter or --column_names."
    )


def find_label(table: Table, options: ColumnOptions, known: Roles) -> str:
    return _require(table, "--label_column", options.label_column, [*known.get("label", []), *_LABELS, *_MORE_LABELS])


def has_pair(table: Table, options: ColumnOptions) -> bool:
    return bool(options.text_pair_column) or any(_find(table, [a]) and _find(table, [b]) for a, b in _PAIRS)


def find_texts(table: Table, transform: str, options: ColumnOptions, known: Roles, label: str | None = None) -> Roles:
    """A flag decides, else a column that is `known` from training, else a usual name."""
    text, pair = known.get("text", []), known.get("text_pair", [])
    if transform == "multiple_choice":
        return _find_question(table, options, known)
    others = [column for column in table.columns if column != label and _key(column) not in _ROW_NUMBERS]
    if transform == "classification":
        only = others if label and len(others) == 1 else []
        return {"text": [_require(table, "--text_column", options.text_column, [*text, *_TEXTS, *only])]}

    pairs = [*zip(text, pair, strict=False), *_PAIRS]
    whole = [names for names in pairs if all(_find(table, [name]) for name in names)]
    firsts, seconds = zip(*(whole or pairs), strict=True)
    first = _require(table, "--text_column", options.text_column, firsts)
    second = _require(
        table, "--text_pair_column", options.text_pair_column, [s for s in seconds if _key(s) != _key(first)]
    )
    return {"text": [first], "text_pair": [second]}


def _find_question(table: Table, options: ColumnOptions, known: Roles) -> Roles:
    roles = {}
    if options.question_column or _find(table, [*known.get("question", []), "question"]):
        usual = [*known.get("question", []), "question"]
        roles["question"] = [_require(table, "--question_column", options.question_column, usual)]
    contexts = [*known.get("text", []), *_CONTEXTS]
    if options.text_column or "text" in known or not roles or _find(table, contexts):
        roles["text"] = [_require(table, "--text_column", options.text_column, contexts)]
    if roles.get("question") == roles.get("text"):
        del roles["question"]

    families: dict[str, dict[str, str]] = {}
    for column in table.columns:
        if match := _CHOICE.fullmatch(_key(column)):
            families.setdefault(match[1], {})[match[2].zfill(9)] = column
    family = max(families.values(), key=len, default={})
    numbered = [family[place] for place in sorted(family)] if len(family) > 1 else []
    saved = known.get("choices", [])
    names = options.choice_columns or (saved if all(_find(table, [name]) for name in saved) else [])
    if not options.choice_columns and set(names) <= set(numbered):
        names = numbered
    usual = ["choices", "options", "endings"]
    return roles | {"choices": [_require(table, "--choice_columns", name, usual) for name in names or [""]]}


def read_texts(place: str, row: Row, roles: Roles) -> dict[str, Any]:
    """A row in the layout of `load_task`. An empty choice is a missing one."""
    texts: dict[str, Any] = {"text": ""}
    for role, columns in roles.items():
        if role == "choices":
            values = [row.get(column) for column in columns]
            values = values if len(columns) > 1 else _as_list(place, columns[0], values[0])
            texts[role] = [to_text(value) if to_text(value).strip() else None for value in values]
        elif role != "label":
            texts[role] = to_text(row.get(columns[0]))
    return texts


def empty_column(texts: dict[str, Any], roles: Roles) -> str | None:
    """The column of a text that the transformation cannot do without."""
    if "choices" in roles:
        if not any(texts["choices"]):
            return roles["choices"][0]
        if (texts["text"] + texts.get("question", "")).strip():
            return None
    return next(
        (roles[role][0] for role in roles if role not in ("label", "choices") and not texts[role].strip()), None
    )


def _as_list(place: str, column: str, value: Any) -> list[Any]:
    try:
        value = from_json(value or "[]") if isinstance(value, str | None) else value
    except ValueError:
        value = None
    if not isinstance(value, list):
        raise ValueError(f'{place}: {column!r} must hold a list of choices, such as ["yes", "no"].')
    return value
