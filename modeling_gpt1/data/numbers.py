"""Reads numbers as a spreadsheet shows them, such as `12.5`, `1,5`, `$2,200.00` and `21 °C`."""

import re
from collections.abc import Iterable

DECIMAL_MARKS = (".", ",")
WHOLE_NUMBER = re.compile(r"([+-]?\d{1,99})(?:\.0*|,0{1,2})?")  # A program that reads classes as floats saves 1.0.

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|INR|JPY|Rs\.?"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>|{_CURRENCY}) ?"
    r"(?P<digits>[-+]?[\d.,].*(?<=\d))"
    rf"\s?(?P<after>[A-Za-z]*|%|°[CF]?|{_CURRENCY})"
)
_THOUSANDS_MARK = re.compile(r"[,'\s]")
_GROUPED = rf"[1-9]\d?\d?(?:{_THOUSANDS_MARK.pattern}\d\d\d)+"
_WITH_POINT = re.compile(rf"[+-]?(?:(?:\d+|{_GROUPED})(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(".,", ",.")


def read_number(text: str, decimal: str) -> float | None:
    """Return the number that a text shows if `decimal` is its decimal mark, or `None` if it shows none."""
    digits = without_unit(text)
    if decimal == ",":
        digits = digits.translate(_SWAP_MARKS)
    if not _WITH_POINT.fullmatch(digits):
        return None
    return float(_THOUSANDS_MARK.sub("", digits))


def is_number(text: str) -> bool:
    """Tell whether a text shows a number, with either decimal mark."""
    return any(read_number(text, mark) is not None for mark in DECIMAL_MARKS)


def best_decimal_marks(texts: Iterable[str]) -> list[str]:
    """Return the decimal mark with which most of the texts are numbers, or both if they fit equally well."""
    different = {text for text in texts if "." in text or "," in text}
    counts = {mark: sum(read_number(text, mark) is not None for text in different) for mark in DECIMAL_MARKS}
    return [mark for mark in DECIMAL_MARKS if counts[mark] == max(counts.values())]


def unit_of(text: str) -> str:
    """Return what stands around a number, such as `$K` for `$45K`."""
    return _split_unit(text)[1]


def without_unit(text: str) -> str:
    return _split_unit(text)[0]


def _split_unit(text: str) -> tuple[str, str]:
    parts = _WITH_UNIT.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if parts is None:
        return text, ""
    return parts["sign"] + parts["digits"], parts["before"] + parts["after"]
