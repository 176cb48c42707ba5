"""Reads numbers as a spreadsheet shows them, such as `12.5`, `1,5`, `$2,200.00` and `21 °C`."""

import re
from collections.abc import Iterable

DECIMAL_MARKS = (".", ",")

_UNIT = re.compile(r"(?<![^-+])[A-Z]{0,2}[$€£¥₹] ?(?=[-+]?[\d.,])|(?<=\d)(?:\s?[$€£¥₹%]|\s?°[CF]?|\s[A-Za-z]{1,3})$")
_WITH_POINT = re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:[,\s]\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(".,", ",.")


def read_number(text: str, decimal: str) -> float | None:
    """Return the number that a text shows if `decimal` is its decimal mark, or `None` if it shows none."""
    digits = without_unit(text)
    if decimal == ",":
        digits = digits.translate(_SWAP_MARKS)
    if not _WITH_POINT.fullmatch(digits):
        return None
    return float(re.sub(r"[,\s]", "", digits))


def is_number(text: str) -> bool:
    """Tell whether a text shows a number, with either decimal mark."""
    return any(read_number(text, mark) is not None for mark in DECIMAL_MARKS)


def best_decimal_marks(texts: Iterable[str]) -> list[str]:
    """Return the decimal mark with which most of the texts are numbers, or both if they fit equally well."""
    different = set(texts)
    counts = {mark: sum(read_number(text, mark) is not None for text in different) for mark in DECIMAL_MARKS}
    return [mark for mark in DECIMAL_MARKS if counts[mark] == max(counts.values())]


def unit_of(text: str) -> str | None:
    unit = _UNIT.search(text)
    return unit[0].strip() if unit else None


def without_unit(text: str) -> str:
    return _UNIT.sub("", text.replace("\N{MINUS SIGN}", "-"))
