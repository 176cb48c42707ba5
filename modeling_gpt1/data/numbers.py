"""Reads numbers as a spreadsheet shows them, such as `12.5`, `1,5`, `$2,200.00` and `21 °C`."""

import re
from collections.abc import Iterable

DECIMAL_MARKS = (".", ",")

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|INR|JPY|Rs\.?"
_UNIT_BEFORE = rf"(?<![^-+])(?:{_CURRENCY}) ?(?=[-+]?[\d.,])"
_UNIT_AFTER = rf"(?<=\d)\s?(?:{_CURRENCY}|%|°[CF]?|[A-Za-z]+)$"
_UNIT = re.compile(f"{_UNIT_BEFORE}|{_UNIT_AFTER}")
_THOUSANDS_MARK = r"[,'\s]"
_WITH_POINT = re.compile(rf"[+-]?(?:(?:\d+|[1-9]\d?\d?(?:{_THOUSANDS_MARK}\d\d\d)+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(".,", ",.")


def read_number(text: str, decimal: str) -> float | None:
    """Return the number that a text shows if `decimal` is its decimal mark, or `None` if it shows none."""
    digits = without_unit(text)
    if decimal == ",":
        digits = digits.translate(_SWAP_MARKS)
    if not _WITH_POINT.fullmatch(digits):
        return None
    return float(re.sub(_THOUSANDS_MARK, "", digits))


def is_number(text: str) -> bool:
    """Tell whether a text shows a number, with either decimal mark."""
    return any(read_number(text, mark) is not None for mark in DECIMAL_MARKS)


def best_decimal_marks(texts: Iterable[str]) -> list[str]:
    """Return the decimal mark with which most of the texts are numbers, or both if they fit equally well."""
    different = set(texts)
    counts = {mark: sum(read_number(text, mark) is not None for text in different) for mark in DECIMAL_MARKS}
    return [mark for mark in DECIMAL_MARKS if counts[mark] == max(counts.values())]


def unit_of(text: str) -> str:
    """Return what stands around a number, such as `$K` for `$45K`."""
    return "".join(map(str.strip, _UNIT.findall(text)))


def without_unit(text: str) -> str:
    return _UNIT.sub("", text.replace("\N{MINUS SIGN}", "-"))
