"""Turns a column of labels, as typed, into classes, scores or choices. The whole column decides, not a row."""

import math
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_WHOLE = re.compile(r"([+-]?\d+)(?:\.0*|,0{1,2})?")  # a program that reads classes as floats saves 1.0


class Label(NamedTuple):
    place: str
    text: str
    choices: Sequence[str | None] = ()


def _class_name(label: Label) -> str:
    return match[1] if (match := _WHOLE.fullmatch(label.text)) else unicodedata.normalize("NFC", label.text)


def are_scores(labels: Sequence[Label], transform: str) -> bool:
    """Mostly numbers, with fractions among them. Similarity has two classes at most."""
    numbers = [label for label in labels if _NUMBER.fullmatch(label.text)]
    has_fractions = any(not _WHOLE.fullmatch(label.text) for label in numbers)
    is_graded = transform == "similarity" and len(set(map(_class_name, numbers))) > 2
    return 2 * len(numbers) > len(labels) and (has_fractions or is_graded)


def read_scores(labels: Sequence[Label], decimal: str | None) -> list[float]:
    if decimal is None:
        with_comma = [label for label in labels if "," in label.text]
        is_clear = any(_NUMBER.fullmatch(x.text) and not _MAYBE_THOUSANDS.fullmatch(x.text) for x in with_comma)
        if with_comma and (not is_clear or any("." in label.text for label in labels)):
            place, text, _ = with_comma[0]
            raise ValueError(f"{place}: is the comma in {text!r} a decimal mark? Pass --decimal , or --decimal .")
        decimal = "," if with_comma else "."
    thousands = re.escape("." if decimal == "," else ",")
    scores = []
    for place, text, _ in labels:
        plain = re.sub(rf"(?<=\d){thousands}(?=\d{{3}}(?!\d))", "", text)
        is_number = _NUMBER.fullmatch(plain) and not re.search(thousands, plain)
        if not is_number or not math.isfinite(score := float(plain.replace(",", "."))):
            raise ValueError(
                f"{place}: the score {text!r} is no number. For classes, pass --problem_type classification."
            )
        scores.append(score)
    return scores


def find_classes(labels: Sequence[Label]) -> tuple[str, ...]:
    names = set(map(_class_name, labels))
    return tuple(sorted(sorted(names), key=int) if all(map(_WHOLE.fullmatch, names)) else sorted(names))


def read_classes(labels: Sequence[Label], names: Sequence[str]) -> list[int]:
    """Where no name is a number, a class's number stands for it too."""
    index = {} if any(map(_WHOLE.fullmatch, names)) else {str(number): number for number in range(len(names))}
    index |= {unicodedata.normalize("NFC", name): number for number, name in enumerate(names)}
    for label in labels:
        if _class_name(label) not in index:
            known = ", ".join(map(repr, names[:20]))
            raise ValueError(f"{label.place}: training never had the label {label.text!r}. It had {known}.")
    return [index[_class_name(label)] for label in labels]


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
        place, text, _ = labels[readings[best].index(None)]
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
