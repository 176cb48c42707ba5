"""Converts a table's cells to and from text, JSON and lists, without changing what was typed."""

import ast
import base64
import datetime
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

MOST_CHARACTERS_IN_A_CELL = 16_000_000  # This is five times the length of War and Peace.
MOST_LEVELS = 100
TOO_DEEP = f"lists and objects are nested beyond the limit of {MOST_LEVELS} levels"

_PLAIN_TYPES = (str, int, float, Decimal, datetime.date, datetime.time, datetime.timedelta, type(None))
_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_START_OF_VALUE = re.compile(r"[^\s\ufeff]")  # Joined files have a BOM at each seam.
_LIST_ITEM = re.compile(
    r"""(?P<item>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.]+)(?P<space_before_next>\s+(?=[-\w'"]))?"""
)


class JsonNumber(str):
    """A JSON number as it was written, so that `1.50` does not become `1.5`."""

    __slots__ = ()


@dataclass(frozen=True)
class Formula:
    """An Excel formula that no spreadsheet has calculated."""

    text: str

    def __str__(self) -> str:
        return self.text


def read_text(place: str, column: str, value: Any, limit: float = MOST_CHARACTERS_IN_A_CELL) -> str:
    """Return the text of a cell that is a model's input or a label. Refuse a value that is not text."""
    cell = f"{place}: {column!r}"
    if isinstance(value, Formula):
        raise ValueError(
            f"{cell} is a formula with no stored value, {value.text[:40]!r}. Open the file in a spreadsheet "
            "and save it. If the cell is meant as text, write the table as .csv."
        )
    if isinstance(value, bytes):
        try:
            value = value.decode("utf-8-sig")
        except UnicodeError as error:
            raise ValueError(f"{cell} holds bytes that are not UTF-8 text ({error}).") from error
    if not isinstance(value, _PLAIN_TYPES):
        kind = "nested object" if isinstance(value, dict) else type(value).__name__
        raise ValueError(f"{cell} holds a {kind}, not text. Put the text in a column of its own.")

    # A boolean reads as `True`, as it does from the CSV file that pandas writes.
    text = str(value) if isinstance(value, bool) else to_text(value)
    if len(text) > limit:
        raise ValueError(f"{cell} is longer than the limit of {limit:,} characters.")
    if surrogate := _SURROGATE.search(text):
        raise ValueError(
            f"{cell} holds {surrogate[0]!r}, a lone surrogate: half of a character, such as an emoji cut in two."
        )
    return text


def looks_like_formula(text: str) -> bool:
    """Tell whether a spreadsheet would run a text, or would once the apostrophes before it were gone."""
    bare = text.lstrip("'")
    return bool(_FORMULA_START.match(bare)) and not _SIGNED_NUMBER.fullmatch(bare)


def unguard_formula(text: str) -> str:
    """Remove the apostrophe with which a CSV file keeps a text from running as a formula."""
    return text[1:] if text.startswith("'") and looks_like_formula(text) else text


def is_blank(value: Any) -> bool:
    """Tell whether a cell is missing, or holds only whitespace."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def to_text(value: Any) -> str:
    """Convert any value for a format that holds only text."""
    if isinstance(value, str):
        return str(value)
    if is_blank(value):
        return ""
    if isinstance(value, dict | list | tuple | bool):
        return to_json(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")  # Excel stores every date with a time.
    return str(value)


def as_list(value: Any) -> list[Any] | None:
    """Return the list that a cell holds, also if it is written out as JSON or Python. Else return `None`."""
    if isinstance(value, list | tuple):
        return list(value)
    text = value.strip() if isinstance(value, str) else ""
    if text.startswith("[") and text.endswith("]"):
        for parse in (from_json, _from_python):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                return list(parse(text))
    return None


def _from_python(text: str) -> Any:
    """Parse a list as pandas writes it. An array has no commas there, and Python would join its strings."""

    def add_comma(match: re.Match[str]) -> str:
        return match["item"] + "," if match["space_before_next"] else match["item"]

    return ast.literal_eval(_LIST_ITEM.sub(add_comma, text))


def to_json(value: Any) -> str:
    """Write a value as JSON. `json.dumps` alone cannot write a number with the digits that were read."""
    if isinstance(value, JsonNumber | Decimal):
        return str(value)
    if isinstance(value, dict):
        members = [f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items()]
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=to_text)


def from_json(text: str) -> Any:
    """Parse a text that holds one JSON value."""
    values = list(json_values(text))
    if len(values) != 1:
        raise ValueError(f"not valid JSON ({len(values)} values instead of one)")
    return values[0]


def json_values(text: str) -> Iterator[Any]:
    """Yield the JSON values that follow one another in a text."""
    position = 0
    while start := _START_OF_VALUE.search(text, position):
        try:
            value, position = _JSON_DECODER.raw_decode(text, start.start())
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON ({error})") from error
        _check_nesting(value)
        yield value


def _check_nesting(value: Any, level: int = 1) -> None:
    """Refuse now what would overflow the stack when it is written back."""
    if not isinstance(value, dict | list):
        return
    if level > MOST_LEVELS:
        raise ValueError(TOO_DEEP)
    for item in value.values() if isinstance(value, dict) else value:
        if not isinstance(item, str):
            _check_nesting(item, level + 1)


def _dict_of_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, of which the `json` module would silently keep the last value."""
    result = dict(pairs)
    if len(result) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"an object has the key {repeated!r} twice")
    return result


_JSON_DECODER = json.JSONDecoder(
    parse_int=JsonNumber,
    parse_float=JsonNumber,
    object_pairs_hook=_dict_of_unique_keys,
)
