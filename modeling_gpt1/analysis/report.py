"""Writes an analysis's results as a Markdown table, as JSON and as a figure."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate

from ..data.tasks.definitions import GLUE
from ..support.outputs import OutputFolder

ReportRow = dict[str, Any]  # It maps each column's heading to its value.

# An underscore between two letters or digits is no markup, which keeps `macro_f1` readable in a terminal.
_MARKUP = re.compile(r"[|\\<\[`*&~]|(?<![^\W_])_|_(?![^\W_])")


def report_files(name: str) -> list[str]:
    """Return the names of a report's data, figure and table."""
    return [f"{name}.json", f"{name}.png", f"{name}.md"]


def write_report(folder: OutputFolder, name: str, rows: Sequence[ReportRow], figure: Figure) -> None:
    """Write the three files of a report."""
    data_file, figure_file, table_file = report_files(name)
    folder.write_json(data_file, rows)
    folder.write(figure_file, figure.savefig)
    folder.write(table_file, lambda path: path.write_text(markdown_report(rows) + "\n", encoding="utf-8"))


def markdown_report(rows: Sequence[ReportRow]) -> str:
    """Format the table, followed by the average score if it has plain runs of several GLUE tasks."""
    table = markdown_table(rows)
    glue_rows = [row for row in rows if _is_plain_glue_run(row)]
    if len(glue_rows) < 2:
        return table

    average = fmean(row["score"] for row in glue_rows)
    paper_average = fmean(row["paper (test)"] for row in glue_rows)
    tasks = ", ".join(f"{row['task']} ({row['split']})" for row in glue_rows)
    return (
        f"{table}\n\n"
        f"Average of {len(glue_rows)} GLUE tasks: {average:.1f}, "
        f"and in the paper {paper_average:.1f} on their test sets. "
        f"They are {tasks}. This is not the leaderboard's GLUE score."
    )


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format rows as a Markdown table. Floats get one decimal, and a column of None is left out."""
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    headers = [_format_cell(name) for name in columns]
    cells = [[_format_cell(row[name]) for name in columns] for row in rows]
    # tabulate would otherwise read a name such as "1e3" as a number, and print 1000.
    return tabulate(cells, headers, tablefmt="github", disable_numparse=True)


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.1f}"
    one_line = " ".join(str(value).split())
    return _MARKUP.sub(r"\\\g<0>", one_line)


def _is_plain_glue_run(row: ReportRow) -> bool:
    has_paper_score = bool(row.get("paper (test)"))
    return row["task"] in GLUE and has_paper_score and not row.get("variant")
