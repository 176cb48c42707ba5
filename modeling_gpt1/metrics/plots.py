"""Plots predictions with scikit-learn. The figures are made outside `pyplot`, so they need no display."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay, confusion_matrix

_MOST_NAMED_CLASSES = 20
_MOST_CLASSES = 200


def plot_confusion(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str], title: str) -> Figure:
    """Plot the confusion matrix. With many classes it has numbers for names, and colours for counts."""
    num_classes = len(names)
    if num_classes > _MOST_CLASSES:
        # The commonest classes keep a row each, and all others share the last.
        commonest_first = np.argsort(-np.bincount(labels, minlength=num_classes), kind="stable")
        row_of_class = commonest_first.argsort().clip(max=_MOST_CLASSES)
        labels = row_of_class[labels]
        predictions = row_of_class[predictions]
        num_classes = _MOST_CLASSES + 1
        title = f"{title}, the {_MOST_CLASSES} commonest classes"

    figure = Figure(figsize=(6, 5.5), layout="constrained")
    axes = figure.add_subplot(title=title)
    has_few_classes = num_classes <= _MOST_NAMED_CLASSES
    counts = confusion_matrix(labels, predictions, labels=range(num_classes))
    ConfusionMatrixDisplay(counts).plot(
        ax=axes,
        cmap="Blues",
        include_values=has_few_classes,
        values_format="d",
        colorbar=not has_few_classes,
    )

    if has_few_classes:
        # Without `parse_math=False`, matplotlib would read a name with two dollar signs as a formula.
        short_names = [textwrap.fill(name, 20, max_lines=2, placeholder="…") for name in names]
        axes.set_xticklabels(short_names, rotation=45, ha="right", parse_math=False)
        axes.set_yticklabels(short_names, parse_math=False)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_scores(labels: np.ndarray, predictions: np.ndarray, title: str) -> Figure:
    """Plot the true scores against the predicted ones."""
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.add_subplot(title=title)
    display = PredictionErrorDisplay(y_true=labels, y_pred=predictions)
    display.plot(ax=axes, kind="actual_vs_predicted", scatter_kwargs={"s": 8, "alpha": 0.4})
    return figure
