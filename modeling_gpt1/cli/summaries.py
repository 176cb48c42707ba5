"""Results as lines for a person."""

import shlex
from collections.abc import Mapping
from typing import Any

_MOST_CLASSES = 20
_UNSHOWN = ("_per_second", "_flos", "_preparation_time", "_runtime", "_stderr", "_mean", "_std")
_BASELINES = {"majority": "commonest class", "tfidf": "TF-IDF"}
_BY_CLASS = ("precision", "recall", "support")


def _number(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def score_lines(results: Mapping[str, Any]) -> list[str]:
    """A line for each score, with its standard error, its seeds' mean, and the baselines' scores."""
    lines = []
    for name, value in results.items():
        is_detail = any(f"_{part}_" in name for part in (*_BY_CLASS, *_BASELINES, "seed"))
        if is_detail or name.endswith(_UNSHOWN):
            continue
        line = f"{name:<36}{_number(value)}"
        if f"{name}_stderr" in results:
            line += f" +/- {results[f'{name}_stderr']:.4f}"
        if f"{name}_mean" in results:
            line += f"   mean of seeds {results[f'{name}_mean']:.4f}, spread {results.get(f'{name}_std', 0):.4f}"
        for mark, title in _BASELINES.items():
            for key in (key for key in results if f"_{mark}_" in key and key.replace(f"_{mark}_", "_") == name):
                line += f"   {title} {results[key]:.4f}"
        lines.append(line)
    return lines


def class_lines(results: Mapping[str, Any]) -> list[str]:
    """A table for each split, of its commonest classes."""
    lines = []
    for prefix in (name.removesuffix("_samples") for name in results if name.endswith("_samples")):
        start = f"{prefix}_support_"
        support = {name.removeprefix(start): count for name, count in results.items() if name.startswith(start)}
        if support:
            lines += ["", f"{prefix + ', by class':<36}" + "".join(f"{kind:<11}" for kind in _BY_CLASS).rstrip()]
        for name in sorted(support, key=lambda name: -support[name])[:_MOST_CLASSES]:
            cells = "".join(f"{_number(results[f'{prefix}_{kind}_{name}']):<11}" for kind in _BY_CLASS)
            lines.append(f"  {' '.join(name.split())[:32]:<34}{cells.rstrip()}")
        if len(support) > _MOST_CLASSES:
            lines.append(f"  and {len(support) - _MOST_CLASSES:,} more")
    return lines


def run_lines(results: Mapping[str, Any], folder: str, next_command: str) -> list[str]:
    scores = {name: value for name, value in results.items() if name.startswith(("eval_", "test_"))}
    lines = [*score_lines(scores), *class_lines(scores), ""]
    if "kept_step" in results:
        seed = (
            f"seed {results['best_seed']}, the best of {results['seeds']} by validation, " if "seeds" in results else ""
        )
        update = f"update {results['kept_step']:,} of {results['train_steps']:,}"
        lines.append(f"Kept {seed}epoch {results['kept_epoch']:.3g} ({update}).")
    return [*lines, f"The model and its results are in {folder}", f"Next: {next_command.format(shlex.quote(folder))}"]
