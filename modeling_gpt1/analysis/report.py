"""An analysis's table, in Markdown and in its files."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from ..data.tasks.definitions import GLUE
from ..support.outputs import OutputFolder

Row = dict[str, Any]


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


def markdown_report(rows: Sequence[Row]) -> str:
    """The table and, under plain runs of several GLUE tasks, their average."""
    main = [row for row in rows if row["task"] in GLUE and row.get("paper (test)") and not row.get("variant")]
    if len(main) < 2:
        return markdown_table(rows)
    named = ", ".join(f"{row['task']} ({row['split']})" for row in main)
    return (
        f"{markdown_table(rows)}\n\nAverage of {len(main)} GLUE tasks: {fmean(row['score'] for row in main):.1f}, and "
        f"in the paper {fmean(row['paper (test)'] for row in main):.1f} on their test sets. They are {named}. "
        "This is not the leaderboard's GLUE score."
    )


def report_files(name: str) -> list[str]:
    return [f"{name}.json", f"{name}.png", f"{name}.md"]


def write_report(folder: OutputFolder, name: str, rows: Sequence[Row], figure: Figure) -> None:
    data, picture, table = report_files(name)
    folder.write_json(data, rows)
    folder.write(picture, figure.savefig)
    folder.write(table, lambda path: path.write_text(markdown_report(rows) + "\n", encoding="utf-8"))
