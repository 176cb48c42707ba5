"""A table's values as text, and as JSON, without changing what was typed."""

import base64
import datetime
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

MOST_CHARACTERS_IN_A_CELL = 16_000_000  # five times War and Peace
MOST_LEVELS = 100
TOO_DEEP = f"lists and objects are nested beyond the limit of {MOST_LEVELS} levels"

_SURROGATE = re.compile("[\ud800-\udfff]")
_GAP = re.compile(r"[\s\ufeff]*")  # joined files have a BOM at each seam


class Number(str):
    """A JSON number, as it was written: `1.50` does not become `1.5`."""

    __slots__ = ()


@dataclass(frozen=True)
class Formula:
    """An Excel formula that no spreadsheet has calculated."""

    text: str

    def __str__(self) -> str:
        return self.text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return value


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, object_pairs_hook=_object)


def json_values(text: str) -> Iterator[Any]:
    """The values that follow one another in a text."""
    end = 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        try:
            value, end = _DECODER.raw_decode(text, gap.end())
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON ({error})") from error
        level = [value]
        for _ in range(MOST_LEVELS + 1):
            if not (nested := [item for item in level if isinstance(item, dict | list)]):
                break
            level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
        else:
            raise ValueError(TOO_DEEP)
        yield value


def from_json(text: str) -> Any:
    if len(values := list(json_values(text))) != 1:
        raise ValueError(f"not valid JSON ({len(values)} values instead of one)")
    return values[0]


def to_json(value: Any) -> str:
    if isinstance(value, Number | Decimal):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=to_text)


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def to_text(value: Any) -> str:
    """Any value, for a format that holds only text."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | tuple | bool):
        return to_json(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")  # Excel stores a date with a time
    return str(value)


def read_text(place: str, column: str, value: Any, limit: float = MOST_CHARACTERS_IN_A_CELL) -> str:
    """A cell that goes to the model, or is a label."""
    cell = f"{place}: {column!r}"
    if isinstance(value, Formula):
        raise ValueError(
            f"{cell} is a formula with no stored value, {value.text[:40]!r}. Open the file in a spreadsheet and save "
            "it. If the cell is meant as text, write the table as .csv."
        )
    if isinstance(value, bytes):
        try:
            value = value.decode("utf-8-sig")
        except UnicodeError as error:
            raise ValueError(f"{cell} holds bytes that are not UTF-8 text ({error}).") from error
    if not isinstance(value, str | int | float | Decimal | datetime.date | datetime.time | datetime.timedelta | None):
        kind = "nested object" if isinstance(value, dict) else type(value).__name__
        raise ValueError(f"{cell} holds a {kind}, not text. Put the text in a column of its own.")
    text = str(value) if isinstance(value, bool) else to_text(value)  # `True`, as in the CSV file that pandas writes
    if len(text) > limit:
        raise ValueError(f"{cell} is longer than the limit of {limit:,} characters.")
    if half := _SURROGATE.search(text):
        raise ValueError(
            f"{cell} holds {half[0]!r}, a lone surrogate: half of a character, such as an emoji cut in two."
        )
    return text
