"""Writes the table and the chart of docs/scores.md from docs/scores.csv: python docs/make_scores.py."""

import re
from pathlib import Path

import pandas as pd

from modeling_gpt1.analysis.figures import plot_beside_paper
from modeling_gpt1.analysis.report import ReportRow, markdown_table
from modeling_gpt1.data import TASKS

PAGE = Path(__file__).with_name("scores.md")
RUNS = PAGE.with_suffix(".csv")
CHART = PAGE.parent / "images" / "scores.png"
_TABLE_AFTER_MARKER = re.compile(r"(?<=<!-- made from scores.csv -->\n)(\|.*\n)*")


def make() -> str:
    """Return the page with its table brought up to date."""
    table = markdown_table(summary()) + "\n"
    return _TABLE_AFTER_MARKER.sub(lambda match: table, PAGE.read_text(encoding="utf-8"))


def summary() -> list[ReportRow]:
    """Return a row for each of the twelve tasks, run or not, and one for each of its variants."""
    runs = pd.read_csv(RUNS).fillna({"variant": ""})
    rows = []
    for task in TASKS:
        task_runs = runs[runs["task"] == task]
        variants = [variant for variant in task_runs["variant"].unique() if variant]
        for variant in ["", *variants]:
            rows.append(_summarize(task, variant, task_runs[task_runs["variant"] == variant]))
    return rows


def _summarize(task: str, variant: str, runs: pd.DataFrame) -> ReportRow:
    splits = set(runs["split"]) or {"not run"}
    if len(splits) > 1:
        raise ValueError(f"The runs of {task} {variant} have different splits, so they have no mean.")
    scores = runs["score"]
    return {
        "task": task,
        "variant": variant,
        "metric": TASKS[task].metric,
        "split": splits.pop(),
        "runs": len(runs) or None,
        "score": _mean(scores),
        "standard error": _mean(runs["standard_error"]),
        "range": f"{scores.min():.1f} to {scores.max():.1f}" if len(runs) > 1 else None,
        "paper (test)": TASKS[task].paper[""],
    }


def _mean(values: pd.Series) -> float | None:
    mean = values.mean()
    return None if pd.isna(mean) else float(mean)


if __name__ == "__main__":
    PAGE.write_text(make(), encoding="utf-8")
    plot_beside_paper(summary()).savefig(CHART)
