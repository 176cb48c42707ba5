"""Pictures of a split's predictions. They use no `pyplot`, and so no display and no global state."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

_MOST_ANNOTATED_CLASSES, _MOST_CLASSES = 20, 200


def plot_confusion(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str], title: str) -> Figure:
    if len(names) > _MOST_CLASSES:  # the commonest, and one place for all the others
        ranks = np.argsort(-np.bincount(labels, minlength=len(names)), kind="stable").argsort()
        places = ranks.clip(max=_MOST_CLASSES)
        labels, predictions, title = (
            places[labels],
            places[predictions],
            f"{title}, the {_MOST_CLASSES} commonest classes",
        )
    counts = np.zeros((min(len(names), _MOST_CLASSES + 1),) * 2, dtype=int)
    np.add.at(counts, (labels, predictions), 1)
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
