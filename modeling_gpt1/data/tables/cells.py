"""A table's values as text, and as JSON, without changing what was typed."""

import base64
import datetime
import json
import math
from decimal import Decimal
from typing import Any


class Number(str):
    """A JSON number, as it was written: `1.50` does not become `1.5`."""

    __slots__ = ()


def from_json(text: str) -> Any:
    return json.loads(text, parse_int=Number, parse_float=Number)


def to_json(value: Any) -> str:
    if isinstance(value, Number | Decimal):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=to_text)


def to_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, dict | list | tuple | bool):
        return to_json(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")  # Excel stores a date with a time
    return str(value)
