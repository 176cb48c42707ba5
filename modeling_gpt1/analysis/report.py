"""Tables in Markdown."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..files import replacing


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    return "" if value is None else re.sub(r"[|\\<\[`*]", r"\\\g<0>", " ".join(str(value).split()))


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """It lines up as plain text too. A column with no values is left out."""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [names, *([_cell(row[name]) for name in names] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def write_markdown(path: Path, rows: Sequence[Mapping[str, Any]], note: str = "") -> str:
    text = f"{markdown_table(rows)}\n\n{note}".rstrip() + "\n"
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
    return text
