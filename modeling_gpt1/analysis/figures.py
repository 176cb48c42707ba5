"""Draws each analysis's figure from the rows of its report."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .report import ReportRow

_MAX_PANELS_ACROSS = 4
_PANEL_INCHES = 3.6
_BAR_HEIGHT = 0.4


def plot_zero_shot(rows: Sequence[ReportRow]) -> Figure:
    """Draw a curve for each run and a level line for each single model, over the band of chance."""
    figure = Figure(layout="constrained")
    for axes, task_rows in _panel_for_each_task(figure, rows):
        chance = task_rows[0]["chance"]
        margin = 1.96 * task_rows[0]["standard error"]  # Random guessing stays within it 95% of the time.
        axes.axhspan(chance - margin, chance + margin, color="0.9", label="chance, 95%")
        axes.axhline(chance, color="0.5", linewidth=1)

        for index, (model, points) in enumerate(_group_by(task_rows, "model").items()):
            color = f"C{index}"
            label = model.replace("$", r"\$")  # matplotlib reads text between dollar signs as a formula.
            updates = [point["updates"] for point in points]
            scores = [point["score"] for point in points]
            if updates[0] is None:
                axes.axhline(scores[0], linestyle="--", color=color, label=label)
            else:
                axes.plot(updates, scores, "o-", color=color, label=label)
                axes.set_xlabel("pre-training updates")
        if not axes.get_xlabel():
            axes.set_xticks([])

    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


def plot_layers(rows: Sequence[ReportRow]) -> Figure:
    """Draw each task's score against the number of pre-trained blocks that were transferred."""
    figure = Figure(layout="constrained")
    for axes, task_rows in _panel_for_each_task(figure, rows):
        blocks = [row["blocks"] for row in task_rows]
        scores = [row["score"] for row in task_rows]
        errors = [row["standard error"] or 0 for row in task_rows]
        axes.errorbar(blocks, scores, yerr=errors, fmt="o-")
        axes.set(xlabel="blocks transferred", xticks=blocks)
    return figure


def plot_beside_paper(rows: Sequence[ReportRow]) -> Figure:
    """Draw a pair of bars for each row: its score, and the paper's."""
    figure = Figure(figsize=(8, 1.4 + 0.5 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlabel="score")

    errors = [row["standard error"] or 0 for row in rows if row["score"] is not None]
    label = "here, ± its standard error"
    _draw_bars(axes, rows, "score", offset=-_BAR_HEIGHT / 2, label=label, xerr=errors)
    _draw_bars(axes, rows, "paper (test)", offset=_BAR_HEIGHT / 2, label="paper (test)")

    names = [f"{row['task']} {row.get('variant') or ''} ({row['split']})" for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _draw_bars(axes: Axes, rows: Sequence[ReportRow], column: str, offset: float, **style: Any) -> None:
    """Draw a bar, labelled with its value, for each row that has a value in `column`."""
    positions = [index + offset for index, row in enumerate(rows) if row[column] is not None]
    values = [row[column] for row in rows if row[column] is not None]
    bars = axes.barh(positions, values, height=_BAR_HEIGHT, **style)
    axes.bar_label(bars, fmt="%.1f", padding=2)


def _panel_for_each_task(figure: Figure, rows: Sequence[ReportRow]) -> Iterator[tuple[Axes, list[ReportRow]]]:
    """Lay out a grid of panels, and yield each with the rows of its task."""
    tasks = _group_by(rows, "task")
    across = min(_MAX_PANELS_ACROSS, len(tasks))
    down = math.ceil(len(tasks) / across)
    figure.set_size_inches(max(5.5, _PANEL_INCHES * across), _PANEL_INCHES * down)
    for number, (task, task_rows) in enumerate(tasks.items(), start=1):
        first = task_rows[0]
        title = f"{task} ({first['split']})"
        axes = figure.add_subplot(down, across, number, title=title, ylabel=first["metric"])
        axes.grid(alpha=0.3)
        yield axes, task_rows


def _group_by(rows: Sequence[ReportRow], column: str) -> dict[Any, list[ReportRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups
