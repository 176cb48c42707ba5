"""Turns the samples of `benchmarks.speed` into figures, a table and a chart."""

from statistics import median
from typing import Any

from matplotlib.figure import Figure

from .contenders import CONTENDERS
from .measuring import Sample

_COLOURS = {"ours": "#1f6fb2", "stock": "#8c8c8c", "gpt2": "#e0a458"}
_BAR_HEIGHT = 0.28

# Rows are printed as each workload finishes, so the columns have fixed widths.
_ROW = "{work:<14}{model:<15}{ratio:<24}{speed:>9}{memory:>9}{share:>12}"
HEADER = _ROW.format(
    work="Work",
    model="Model",
    ratio="Times stock (range)",
    speed="Tokens/s",
    memory="Peak GB",
    share="Of ceiling",
)


def summarize(
    samples: list[Sample],
    stock: list[Sample],
    tokens: list[int],
    ceiling: float,
) -> dict[str, Any]:
    """Return one contender's figures. Each ratio compares it with OpenAIGPT on the same batch.

    Args:
        tokens: The number of tokens in each batch.
        ceiling: The most tokens per second that the machine could reach.
    """
    ratios = [theirs.seconds / own.seconds for own, theirs in zip(samples, stock, strict=True)]
    speed = median(count / sample.seconds for count, sample in zip(tokens, samples, strict=True))
    return {
        "seconds": [sample.seconds for sample in samples],
        "times_stock": {"median": median(ratios), "least": min(ratios), "most": max(ratios)},
        "tokens_per_second": speed,
        "peak_gb": max(sample.peak_bytes for sample in samples) / 1e9,
        "share_of_ceiling": speed / ceiling,
    }


def table_rows(result: dict[str, Any]) -> str:
    """Format one workload's result, with a line for each contender."""
    lines = []
    for contender, name in CONTENDERS.items():
        figures = result[contender]
        line = _ROW.format(
            work=result["title"],
            model=name,
            ratio="{median:.2f} ({least:.2f} to {most:.2f})".format(**figures["times_stock"]),
            speed=f"{figures['tokens_per_second']:,.1f}",
            memory=f"{figures['peak_gb']:.1f}",
            share=f"{figures['share_of_ceiling']:.0%}",
        )
        lines.append(line)
    if "same_tokens_as_stock" in result:
        verdict = "equal" if result["same_tokens_as_stock"] else "DIFFER from"
        lines.append(f"{'':<14}Our tokens {verdict} stock's.")
    return "\n".join(lines)


def chart(report: dict[str, Any]) -> Figure:
    """Draw each contender's speed relative to OpenAIGPT, with a group of bars for each workload."""
    results = list(report["workloads"].values())
    positions = range(len(results))
    figure = Figure(figsize=(8, 1.2 + 0.55 * len(results)), dpi=120, layout="constrained")
    axes = figure.subplots()
    for offset, (contender, name) in enumerate(CONTENDERS.items(), start=-1):
        ratios = [result[contender]["times_stock"] for result in results]
        below = [ratio["median"] - ratio["least"] for ratio in ratios]
        above = [ratio["most"] - ratio["median"] for ratio in ratios]
        bars = axes.barh(
            [position + _BAR_HEIGHT * offset for position in positions],
            [ratio["median"] for ratio in ratios],
            xerr=[below, above],
            height=_BAR_HEIGHT,
            color=_COLOURS[contender],
            error_kw={"linewidth": 0.8},
            label=name,
        )
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(positions, [result["title"] for result in results])
    axes.invert_yaxis()
    axes.set(xlabel="Times the speed of transformers' OpenAIGPT (median and range)", title=report["machine"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure
