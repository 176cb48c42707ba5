"""Turns the samples into figures, a table and a chart."""

from statistics import median
from typing import Any

from matplotlib.figure import Figure

from .contenders import CONTENDERS
from .measuring import Sample

_COLOURS = {"ours": "#1f6fb2", "stock": "#8c8c8c", "gpt2": "#e0a458"}


def summarize(samples: list[Sample], stock: list[Sample], tokens: list[int], ceiling: float) -> dict[str, Any]:
    """One contender's figures. Each ratio is between two runs on one batch. `ceiling` is in tokens per second."""
    ratios = [theirs.seconds / own.seconds for own, theirs in zip(samples, stock, strict=True)]
    speed = median(count / sample.seconds for count, sample in zip(tokens, samples, strict=True))
    return {
        "seconds": [sample.seconds for sample in samples],
        "times_stock": {"median": median(ratios), "least": min(ratios), "most": max(ratios)},
        "tokens_per_second": speed,
        "peak_gb": max(sample.peak_bytes for sample in samples) / 1e9,
        "share_of_ceiling": speed / ceiling,
    }


HEADER = f"{'Work':<14}{'Model':<15}{'Times stock (range)':<24}{'Tokens/s':>9}{'Peak GB':>9}{'Of ceiling':>12}"


def table_rows(result: dict[str, Any]) -> str:
    lines = []
    for contender, name in CONTENDERS.items():
        own = result[contender]
        ratio = "{median:.2f} ({least:.2f} to {most:.2f})".format(**own["times_stock"])
        lines.append(
            f"{result['title']:<14}{name:<15}{ratio:<24}"
            f"{own['tokens_per_second']:>9,.1f}{own['peak_gb']:>9.1f}{own['share_of_ceiling']:>12.0%}"
        )
    if "same_tokens_as_stock" in result:
        lines.append(f"{'':<14}Our tokens {'equal' if result['same_tokens_as_stock'] else 'DIFFER from'} stock's.")
    return "\n".join(lines)


def chart(report: dict[str, Any]) -> Figure:
    results = list(report["workloads"].values())
    figure = Figure(figsize=(8, 1.2 + 0.55 * len(results)), dpi=120, layout="constrained")
    axes = figure.subplots()
    for offset, (contender, name) in enumerate(CONTENDERS.items(), start=-1):
        ratios = [result[contender]["times_stock"] for result in results]
        bars = axes.barh(
            [place + 0.28 * offset for place in range(len(results))],
            [ratio["median"] for ratio in ratios],
            xerr=[[abs(ratio[end] - ratio["median"]) for ratio in ratios] for end in ("least", "most")],
            height=0.28,
            color=_COLOURS[contender],
            error_kw={"linewidth": 0.8},
            label=name,
        )
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(results)), [result["title"] for result in results])
    axes.invert_yaxis()
    axes.set(xlabel="Times the speed of transformers' OpenAIGPT (median and range)", title=report["machine"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure
