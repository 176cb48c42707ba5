import io

import numpy as np
from matplotlib import pyplot

from modeling_gpt1.metrics.plots import plot_confusion, plot_scores


def test_the_confusion_matrix_shows_names_as_plain_text_and_leaves_pyplot_alone():
    names = [r"$5 \or {$6", "never seen", "other"]  # As a formula, the first would not parse.
    open_figures = pyplot.get_fignums()
    figure = plot_confusion(np.array([0] * 120 + [2]), np.array([2] * 120 + [2]), names, "test")
    figure.savefig(io.BytesIO())

    (axes,) = figure.axes
    assert axes.images[0].get_array().tolist() == [[0, 0, 120], [0, 0, 0], [0, 0, 1]]
    assert "120" in [text.get_text() for text in axes.texts]
    for ticks in (axes.get_xticklabels(), axes.get_yticklabels()):
        assert [tick.get_text() for tick in ticks] == names
    assert pyplot.get_fignums() == open_figures


def test_of_many_classes_the_rare_ones_share_the_last_row():
    labels = np.array([*range(300), *range(100, 300), 299])
    axes = plot_confusion(labels, labels, [str(n) for n in range(300)], "test").axes[0]
    assert axes.images[0].get_array().diagonal().tolist() == [3] + [2] * 199 + [100]
    assert len(axes.get_xticks()) < 15


def test_scores_are_plotted_with_the_prediction_on_the_x_axis():
    open_figures = pyplot.get_fignums()
    (axes,) = plot_scores(np.array([1.0, 2.0]), np.array([3.0, 5.0]), "test").axes
    assert axes.collections[0].get_offsets().tolist() == [[3, 1], [5, 2]]
    assert "Predicted" in axes.get_xlabel()
    assert pyplot.get_fignums() == open_figures
