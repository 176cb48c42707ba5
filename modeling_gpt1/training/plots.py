"""The pictures that a run leaves. They use no `pyplot`, and so no display and no global state."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

_MOST_ANNOTATED_CLASSES = 20


def plot_learning_curve(history: list[dict[str, Any]], metric: str | None = None) -> Figure:
    """The losses in Trainer's log and, beside them, a validation metric."""
    panels = [{"loss": "training", "eval_loss": "validation"}] + ([{f"eval_{metric}": "validation"}] if metric else [])
    figure = Figure(figsize=(5.5 * len(panels), 3.8), layout="constrained")
    for number, series in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), number, xlabel="updates", ylabel="loss" if number == 1 else metric)
        for key, name in series.items():
            entries = [entry for entry in history if key in entry]
            style = "C0-" if key == "loss" else "C1o-"
            axes.plot([entry["step"] for entry in entries], [entry[key] for entry in entries], style, label=name)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def plot_confusion(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str], title: str) -> Figure:
    counts = confusion_matrix(labels, predictions, labels=range(len(names)))
    figure = Figure(figsize=(6, 5.5), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true", title=title)
    image = axes.imshow(counts, cmap="Blues", vmin=0)
    if len(names) > _MOST_ANNOTATED_CLASSES:
        figure.colorbar(image)
        return figure
    short = [textwrap.fill(name, 20, max_lines=2, placeholder="…") for name in names]
    axes.set_xticks(range(len(names)), short, rotation=45, ha="right", parse_math=False)  # a $ in a name is a $
    axes.set_yticks(range(len(names)), short, parse_math=False)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, count, ha="center", va="center", color="white" if count > counts.max() / 2 else "black")
    return figure


def plot_scores(labels: np.ndarray, predictions: np.ndarray, title: str) -> Figure:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="true", ylabel="predicted", title=title)
    axes.scatter(labels, predictions, s=8, alpha=0.4)
    axes.axline((labels.mean(), labels.mean()), slope=1, color="gray", linewidth=1)
    return figure
