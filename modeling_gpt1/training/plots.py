"""A run's learning curve."""

from typing import Any

from matplotlib.figure import Figure


def plot_learning_curve(
    history: list[dict[str, Any]], loss: str, metric: str | None = None, is_smoothed: bool = False
) -> Figure:
    """From Trainer's log. The training `loss` shares a panel with validation's, unless smoothing makes it another."""
    panels = {loss.replace("_", " "): {loss: "training", "eval_loss": "validation"}}
    if is_smoothed:
        panels = {"smoothed loss": {loss: "training"}, "loss": {"eval_loss": "validation"}}
    if metric:
        panels[metric] = {f"eval_{metric}": "validation"}
    figure = Figure(figsize=(5.5 * len(panels), 3.8), layout="constrained")
    for number, (measure, series) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, xlabel="updates", ylabel=measure)
        for key, name in series.items():
            entries = [entry for entry in history if key in entry]
            style = "C0.-" if key == loss else "C1o-"
            axes.plot([entry["step"] for entry in entries], [entry[key] for entry in entries], style, label=name)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
