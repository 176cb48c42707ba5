"""Turns a column of labels, as typed, into classes, scores or choices. The whole column decides, not a row."""

import logging
import math
import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_WHOLE = re.compile(r"([+-]?\d{1,99})(?:\.0*|,0{1,2})?")  # a program that reads classes as floats saves 1.0
_NO_VALUE = {"", "#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!"}
_NO_NUMBER = {"na", "n/a", "nan", "<na>", "null"}

MOST_CLASSES = 20_000
MOST_LABELS = 1_000  # where a row has several, it is stored with a number for each


class Label(NamedTuple):
    """A cell. `choices` are its row's, and `parts` its labels where it holds several."""

    place: str
    text: str
    choices: Sequence[str | None] = ()
    parts: Sequence["Label"] = ()


def _class_name(label: Label) -> str:
    return match[1] if (match := _WHOLE.fullmatch(label.text)) else unicodedata.normalize("NFC", label.text)


def are_scores(labels: Sequence[Label], two_classes_at_most: bool) -> bool:
    """Mostly numbers, with fractions among them or with more values than there can be classes."""
    numbers = [label for label in labels if _NUMBER.fullmatch(label.text)]
    has_fractions = any(not _WHOLE.fullmatch(label.text) for label in numbers)
    is_graded = two_classes_at_most and len(set(map(_class_name, numbers))) > 2
    return 2 * len(numbers) > len(labels) and (has_fractions or is_graded)


def read_scores(labels: Sequence[Label], decimal: str | None) -> list[float]:
    if decimal is None:
        with_comma = [label for label in labels if "," in label.text]
        is_clear = any(_NUMBER.fullmatch(x.text) and not _MAYBE_THOUSANDS.fullmatch(x.text) for x in with_comma)
        if with_comma and (not is_clear or any("." in label.text for label in labels)):
            place, text, *_ = with_comma[0]
            raise ValueError(f"{place}: is the comma in {text!r} a decimal mark? Pass --decimal , or --decimal .")
        decimal = "," if with_comma else "."
    thousands = re.escape("." if decimal == "," else ",")
    scores = []
    for place, text, *_ in labels:
        plain = re.sub(rf"(?<=\d){thousands}(?=\d{{3}}(?!\d))", "", text)
        is_number = _NUMBER.fullmatch(plain) and not re.search(thousands, plain)
        if not is_number or not math.isfinite(score := float(plain.replace(",", "."))):
            raise ValueError(
                f"{place}: the score {text!r} is no number. For classes, pass --problem_type classification."
            )
        scores.append(score)
    return scores


def _identity(name: str) -> str:
    """Return the same for `1`, `01` and `+1`, and for `good`, `Good` and `good.`."""
    if _NUMBER.fullmatch(name):
        is_integer = _WHOLE.fullmatch(name) and "." not in name and "," not in name
        return str(int(name)) if is_integer else name
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return plain.removesuffix(".") if plain[-2:-1].isalpha() else plain


def _usual_spelling(counts: Counter[str]) -> str:
    """Name a number by its shortest spelling, and a word by its commonest."""
    spellings = sorted(counts, key=lambda name: (len(name), name))
    if len(spellings) == 1 or _NUMBER.fullmatch(spellings[0]):
        return spellings[0]
    usual = max(counts, key=lambda name: (counts[name], name))  # of a tie, the one in lower case
    others = ", ".join(repr(name) for name in spellings if name != usual)
    logger.warning(f"The labels {usual!r} and {others} count as one class, {usual!r}.")
    return usual


def find_classes(labels: Sequence[Label], most: int = MOST_CLASSES) -> tuple[str, ...]:
    """Return the classes' names. A label that is spelt in several ways is one class."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in map(_class_name, labels):
        spellings[_identity(name)][name] += 1
    names = [_usual_spelling(counts) for counts in spellings.values()]
    if len(names) > most:
        raise ValueError(
            f"The labels have {len(names):,} different values, and the limit is {most:,}. Check --label_column or, "
            "for scores, pass --problem_type regression."
        )
    return tuple(sorted(names, key=int) if all(map(_WHOLE.fullmatch, names)) else sorted(names))


def are_same_classes(first: Sequence[str], second: Sequence[str]) -> bool:
    """Tell whether two lists of names differ only in their spellings."""
    return set(map(_identity, first)) == set(map(_identity, second))


def read_classes(labels: Sequence[Label], names: Sequence[str], by_number: bool = True) -> list[int]:
    """Where no name is a number, a class's number may stand for it too."""
    is_numbered = by_number and not any(map(_WHOLE.fullmatch, names))
    index = {str(number): number for number in range(len(names)) if is_numbered}
    index |= {_identity(name): number for number, name in enumerate(names)}
    index |= {unicodedata.normalize("NFC", name): number for number, name in enumerate(names)}
    classes = []
    for label in labels:
        name = _class_name(label)
        if (number := index.get(name, index.get(_identity(name)))) is None:
            known = ", ".join(map(repr, names[:20]))
            hint = "" if by_number else " If these are several, pass --label_separator."
            raise ValueError(f"{label.place}: training never had the label {label.text!r}. It had {known}.{hint}")
        classes.append(number)
    return classes


def find_missing(texts: Sequence[str]) -> list[bool]:
    """Nothing, a spreadsheet's error or, among numbers, a statistics program's word for no value."""
    words = {text for text in set(texts) if text.casefold() in _NO_NUMBER}
    others = set(texts) - words - _NO_VALUE
    marks = _NO_VALUE | words if len(others) > 1 and all(map(_NUMBER.fullmatch, others)) else _NO_VALUE
    return [text in marks for text in texts]


def are_indicators(labels: Sequence[Label]) -> bool:
    """Lists that have a 0 or a 1 for each label, and not the labels' names."""
    lists = [[_class_name(part) for part in label.parts] for label in labels]
    is_binary = {name for names in lists for name in names} <= {"0", "1"}
    return is_binary and len(set(map(len, lists))) == 1 and len(lists[0]) > 1


def read_label_sets(labels: Sequence[Label], names: Sequence[str], as_indicators: bool) -> list[list[float]]:
    """For each row, a 0 or a 1 for each name."""
    parts = [part for label in labels for part in label.parts]
    numbers = iter(read_classes(parts, ("0", "1") if as_indicators else names, by_number=False))
    rows = [[next(numbers) for _ in label.parts] for label in labels]
    if not as_indicators:
        return [[float(number in row) for number in range(len(names))] for row in map(set, rows)]
    if uneven := [label for label in labels if len(label.parts) != len(names)]:
        raise ValueError(f"{uneven[0].place}: expected a 0 or a 1 for each of {len(names)} labels.")
    return [list(map(float, row)) for row in rows]


_ANSWER_FORMATS: dict[str, Callable[[Label], int]] = {
    "letter": lambda label: list(string.ascii_uppercase).index(label.text.upper()),
    "from_0": lambda label: int(_class_name(label)),
    "from_1": lambda label: int(_class_name(label)) - 1,
    "text": lambda label: [choice and choice.strip() for choice in label.choices].index(label.text),
}


def _answer(label: Label, answer_format: str) -> int | None:
    try:
        index = _ANSWER_FORMATS[answer_format](label)
    except ValueError:
        return None
    return index if 0 <= index < len(label.choices) and label.choices[index] is not None else None


def read_answers(labels: Sequence[Label], answer_format: str | None) -> tuple[list[int], str]:
    """The right choices, and the one format that fits every label."""
    readings = {
        name: [_answer(x, name) for x in labels] for name in ([answer_format] if answer_format else _ANSWER_FORMATS)
    }
    best = min(readings, key=lambda name: readings[name].count(None))
    if None in readings[best]:
        place, text, *_ = labels[readings[best].index(None)]
        raise ValueError(
            f"{place}: the label {text!r} names none of the row's choices (read as --answer_format {best})."
        )
    if rivals := [name for name, answers in readings.items() if None not in answers and answers != readings[best]]:
        raise ValueError(
            f"{labels[0].place}: the labels name different choices as {best} and as {rivals[0]}. Pass --answer_format."
        )
    return [answer for answer in readings[best] if answer is not None], best


def choice_names(first: str, count: int) -> tuple[str, ...]:
    """The names of `count` choices that start with `first`: A, 1 or, for any other, 0."""
    if first == "A" and count <= len(string.ascii_uppercase):
        return tuple(string.ascii_uppercase[:count])
    return tuple(str(index + (first == "1")) for index in range(count))
