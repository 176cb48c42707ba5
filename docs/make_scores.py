"""Writes the table and the chart of docs/scores.md from docs/scores.csv: python docs/make_scores.py."""

import re
from pathlib import Path

import pandas as pd
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

from modeling_gpt1.analysis.report import ReportRow, markdown_table
from modeling_gpt1.data import TASKS

PAGE = Path(__file__).with_name("scores.md")
RUNS = PAGE.with_suffix(".csv")
CHART = PAGE.parent / "images" / "scores.png"
_TABLE_AFTER_MARKER = re.compile(r"(?<=<!-- made from scores.csv -->\n)(\|.*\n)*")

_PAPER = "the paper (test)"
_HEADING_BY_RECIPE = {"paper": "our reproduction", "auto": "our recipe"}


def make() -> str:
    """Return the page with its table brought up to date."""
    runs = read_runs()
    rows = [_table_row(task, runs[runs["task"] == task]) for task in TASKS]
    table = markdown_table(rows) + "\n"
    return _TABLE_AFTER_MARKER.sub(lambda match: table, PAGE.read_text(encoding="utf-8"))


def read_runs() -> pd.DataFrame:
    """Return the runs of the table. A run with a `variant` is a side result, which only the page's text reports."""
    runs = pd.read_csv(RUNS)
    unknown = (set(runs["task"]) - set(TASKS)) | (set(runs["recipe"]) - set(_HEADING_BY_RECIPE))
    if unknown:
        raise ValueError(f"{RUNS.name} names a task or a recipe that does not exist: {sorted(unknown)}.")
    return runs[runs["variant"].isna()]


def describe(scores: pd.Series) -> str | None:
    """Give a single score as it is, and several as their mean and range."""
    if scores.empty:
        return None
    if len(scores) == 1:
        return f"{scores.item():.1f}"
    return f"{scores.mean():.1f} ({len(scores)} runs, {scores.min():.1f} to {scores.max():.1f})"


def _table_row(task: str, runs: pd.DataFrame) -> ReportRow:
    row: ReportRow = {"task": task, "metric": TASKS[task].metric, _PAPER: TASKS[task].paper[""]}
    for recipe, heading in _HEADING_BY_RECIPE.items():
        row[heading] = describe(runs.loc[runs["recipe"] == recipe, "score"])

    standard_error = runs["standard_error"].mean()
    row["standard error"] = None if pd.isna(standard_error) else float(standard_error)
    row["scored on"] = _shared_value(runs, "split")
    row["trained on"] = _shared_value(runs, "trained_on")
    return row


def _shared_value(runs: pd.DataFrame, column: str) -> str | None:
    values = runs[column].unique()
    if len(values) > 1:
        raise ValueError(f"The runs of {runs['task'].iloc[0]} differ in {column}. Give the odd ones a variant.")
    return values[0] if len(values) else None


def draw_chart() -> Figure:
    """Draw three bars for each task: the paper's score, and the mean of each recipe's runs."""
    means = read_runs().pivot_table(index="task", columns="recipe", values="score")
    means = means.reindex(index=list(TASKS), columns=list(_HEADING_BY_RECIPE)).rename(columns=_HEADING_BY_RECIPE)
    means.insert(0, _PAPER, [task.paper[""] for task in TASKS.values()])

    figure = Figure(figsize=(8, 8), layout="constrained")
    axes = figure.add_subplot()
    means.plot.barh(ax=axes, width=0.8, legend=False, xlabel="score", ylabel="", xlim=(0, 100))
    for bars in axes.containers:
        assert isinstance(bars, BarContainer)
        # pandas draws a missing score as a bar of no length.
        axes.bar_label(bars, fmt=lambda score: f"{score:.1f}" if score else "", padding=2)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=3)
    return figure


if __name__ == "__main__":
    PAGE.write_text(make(), encoding="utf-8")
    draw_chart().savefig(CHART)
