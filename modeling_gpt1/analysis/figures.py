"""The analyses' figures, each drawn from the rows of its table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = Sequence[dict[str, Any]]


def _by(rows: Rows, column: str) -> dict[Any, list[dict[str, Any]]]:
    return {
        value: [row for row in rows if row[column] == value] for value in dict.fromkeys(row[column] for row in rows)
    }


def _panels(figure: Figure, rows: Rows) -> Iterator[tuple[Axes, Rows]]:
    """One for each task."""
    tasks = _by(rows, "task")
    across = min(4, len(tasks))
    down = -(-len(tasks) // across)
    figure.set_size_inches(max(5.5, 3.6 * across), 3.6 * down)
    for number, (task, own) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(down, across, number, title=f"{task} ({own[0]['split']})", ylabel=own[0]["metric"])
        axes.grid(alpha=0.3)
        yield axes, own


def plot_zero_shot(rows: Rows) -> Figure:
    """A run is a curve and a single model a level. The band holds 95% of random guessing's scores."""
    figure = Figure(layout="constrained")
    for axes, own in _panels(figure, rows):
        chance, margin = own[0]["chance"], 1.96 * own[0]["standard error"]
        axes.axhspan(chance - margin, chance + margin, color="0.9", label="chance, 95%")
        axes.axhline(chance, color="0.5", linewidth=1)
        for number, (model, points) in enumerate(_by(own, "model").items()):
            style = {"color": f"C{number}", "label": model.replace("$", r"\$")}
            if points[0]["updates"] is None:
                axes.axhline(points[0]["score"], linestyle="--", **style)
            else:
                axes.plot([point["updates"] for point in points], [point["score"] for point in points], "o-", **style)
                axes.set_xlabel("pre-training updates")
        if not axes.get_xlabel():
            axes.set_xticks([])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def plot_layers(rows: Rows) -> Figure:
    figure = Figure(layout="constrained")
    for axes, own in _panels(figure, rows):
        blocks = [row["blocks"] for row in own]
        axes.errorbar(blocks, [row["score"] for row in own], [row["standard error"] or 0 for row in own], fmt="o-")
        axes.set(xlabel="blocks transferred", xticks=blocks)
    return figure


def plot_beside_paper(rows: Rows) -> Figure:
    figure = Figure(figsize=(8, 1.4 + 0.5 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlabel="score")
    places = np.arange(len(rows))
    for offset, column, name in ((-0.2, "score", "here, ± its standard error"), (0.2, "paper (test)", "paper (test)")):
        shown = [index for index, row in enumerate(rows) if row[column] is not None]
        errors = [rows[index]["standard error"] or 0 for index in shown] if column == "score" else None
        bars = axes.barh(places[shown] + offset, [rows[index][column] for index in shown], 0.4, xerr=errors, label=name)
        axes.bar_label(bars, fmt="%.1f", padding=2)
    axes.set_yticks(places, [f"{row['task']} {row.get('variant') or ''} ({row['split']})" for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    figure.legend(loc="outside upper right", ncols=2)
    return figure
