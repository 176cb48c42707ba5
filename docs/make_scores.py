"""Writes the table and the chart of docs/scores.md from the runs in docs/scores.csv: python docs/make_scores.py."""

import re
from pathlib import Path

import pandas as pd

from modeling_gpt1.analysis.figures import plot_beside_paper
from modeling_gpt1.analysis.report import Row, markdown_table
from modeling_gpt1.data import TASKS

PAGE = Path(__file__).with_name("scores.md")
RUNS = PAGE.with_suffix(".csv")
_TABLE = re.compile(r"(?<=<!-- made from scores.csv -->\n)(\|.*\n)*")


def summary() -> list[Row]:
    """A row for each of the twelve tasks, run or not, and for each of its variants."""
    runs, rows = pd.read_csv(RUNS).fillna({"variant": ""}), []
    for name, task in TASKS.items():
        for variant in dict.fromkeys(["", *runs.variant[runs.task == name]]):
            own = runs[(runs.task == name) & (runs.variant == variant)]
            (split,) = set(own.split) or {"not run"}
            means = {"score": own.score.mean(), "standard error": own.standard_error.mean()}
            rows.append(
                {"task": name, "variant": variant, "metric": task.metric, "split": split, "runs": len(own) or None}
                | {column: None if pd.isna(mean) else float(mean) for column, mean in means.items()}
                | {"range": f"{own.score.min():.1f} to {own.score.max():.1f}" if len(own) > 1 else None}
                | {"paper (test)": task.paper[""]}
            )
    return rows


def make() -> str:
    return _TABLE.sub(lambda _: markdown_table(summary()) + "\n", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(make(), encoding="utf-8")
    plot_beside_paper(summary()).savefig(PAGE.parent / "images" / "scores.png")
