"""Draws a run's learning curve."""

from typing import Any

from matplotlib.figure import Figure


def plot_learning_curve(
    history: list[dict[str, Any]], loss: str, metric: str | None = None, is_smoothed: bool = False
) -> Figure:
    """Plot the training loss, the validation loss and a metric against the updates.

    Args:
        history: Trainer's `log_history`.
        loss: The key of the training loss in `history`.
        metric: A validation metric, which gets a panel of its own.
        is_smoothed: Whether the training loss has label smoothing, and so needs a panel of its own.
    """
    # Each panel has the label of its vertical axis, and the keys that it plots.
    if is_smoothed:
        panels = {"smoothed loss": [loss], "loss": ["eval_loss"]}
    else:
        panels = {loss.replace("_", " "): [loss, "eval_loss"]}
    if metric:
        panels[metric] = [f"eval_{metric}"]

    figure = Figure(figsize=(5.5 * len(panels), 3.8), layout="constrained")
    for position, (label, keys) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), position, xlabel="updates", ylabel=label)
        for key in keys:
            steps = [entry["step"] for entry in history if key in entry]
            values = [entry[key] for entry in history if key in entry]
            if key == loss:
                axes.plot(steps, values, color="C0", marker=".", label="training")
            else:
                axes.plot(steps, values, color="C1", marker="o", label="validation")
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
