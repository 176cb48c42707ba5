"""Turns results into lines for a person to read."""

import math
import shlex
from collections.abc import Mapping
from typing import Any

_NAME_WIDTH = 36
_MOST_CLASSES = 20
_MOST_PROBABILITIES = 5
_BASELINES = {"majority": "commonest class", "tfidf": "TF-IDF"}
_CLASS_COLUMNS = ("precision", "recall", "support")
# Results with these in their names get no line of their own: they are timings, or belong to another line.
_MINOR_PARTS = (*_CLASS_COLUMNS, *_BASELINES, "seed")
_MINOR_ENDINGS = ("_per_second", "_flos", "_preparation_time", "_runtime", "_stderr", "_mean", "_std")


def run_lines(results: Mapping[str, Any], folder: str, next_command: str) -> list[str]:
    """Summarize a training run. In `next_command`, `{}` stands for the run's folder."""
    scores = {name: value for name, value in results.items() if name.startswith(("eval_", "test_"))}
    lines = ["", *score_lines(scores), ""]
    if "kept_step" in results:
        lines.append(_kept_line(results))
    lines.append(f"The model and its results are in {folder}")
    lines.append(f"Next: {next_command.format(shlex.quote(folder))}")
    return lines


def _kept_line(results: Mapping[str, Any]) -> str:
    update = f"update {results['kept_step']:,} of {results['train_steps']:,}"
    epoch = f"epoch {results['kept_epoch']:.3g} ({update})"
    if "seeds" in results and "eval_method" in results:
        return f"Kept seed {results['best_seed']}, the first of {results['seeds']}: no rows were held out to choose by."
    if "seeds" in results:
        return f"Kept seed {results['best_seed']}, the best of {results['seeds']} by validation, {epoch}."
    return f"Kept {epoch}."


def score_lines(results: Mapping[str, Any]) -> list[str]:
    """Give a line for each score, then a table of the classes for each split."""
    lines = [_score_line(name, results) for name in results if not _is_minor(name)]
    for name in results:
        if name.endswith("_samples"):
            lines += _class_table(name.removesuffix("_samples"), results)
    return lines


def _is_minor(name: str) -> bool:
    return name.endswith(_MINOR_ENDINGS) or any(f"_{part}_" in name for part in _MINOR_PARTS)


def _score_line(name: str, results: Mapping[str, Any]) -> str:
    """Give a score with its standard error, its mean over seeds, and the baselines' scores."""
    line = f"{name:<{_NAME_WIDTH}}{_number(results[name])}"
    if f"{name}_stderr" in results:
        line += f" +/- {results[f'{name}_stderr']:.4f}"
    if f"{name}_mean" in results:
        mean = results[f"{name}_mean"]
        spread = results.get(f"{name}_std", 0)
        line += f"   mean of seeds {mean:.4f}, spread {spread:.4f}"
    for baseline, title in _BASELINES.items():
        # The baseline's score for `eval_accuracy` is named like `eval_tfidf_accuracy`.
        for other, value in results.items():
            if other != name and other.replace(f"_{baseline}_", "_") == name:
                line += f"   {title} {value:.4f}"
    return line


def _class_table(split: str, results: Mapping[str, Any]) -> list[str]:
    """Give the precision, recall and support of a split's commonest classes."""
    support = _with_prefix(results, f"{split}_support_")
    if not support:
        return []
    labels = sorted(support, key=lambda label: support[label], reverse=True)
    lines = ["", _table_row(f"{split}, by class", list(_CLASS_COLUMNS))]
    for label in labels[:_MOST_CLASSES]:
        one_line = " ".join(label.split())
        cells = [_number(results[f"{split}_{column}_{label}"]) for column in _CLASS_COLUMNS]
        lines.append(_table_row(f"  {one_line[:32]}", cells))
    if len(labels) > _MOST_CLASSES:
        lines.append(f"  and {len(labels) - _MOST_CLASSES:,} more")
    return lines


def _table_row(title: str, cells: list[str]) -> str:
    row = title.ljust(_NAME_WIDTH) + "".join(cell.ljust(11) for cell in cells)
    return row.rstrip()


def prediction_line(row: Mapping[str, Any]) -> str:
    """Give the prediction for one text, and its likeliest classes."""
    prediction = row["prediction"]
    if prediction is None or (isinstance(prediction, float) and math.isnan(prediction)):
        raise ValueError("The text is empty.")
    if isinstance(prediction, list):
        prediction = ", ".join(map(_label_or_span, prediction)) or "no label"

    probabilities = _with_prefix(row, "probability_")
    if not probabilities:
        return str(prediction)
    labels = sorted(probabilities, key=lambda label: probabilities[label], reverse=True)
    likeliest = ", ".join(f"{label} {probabilities[label]:.2f}" for label in labels[:_MOST_PROBABILITIES])
    return f"{prediction}\t({likeliest})"


def _label_or_span(item: Any) -> str:
    return f"{item['text']} ({item['label']})" if isinstance(item, dict) else str(item)


def demo_lines(tour: Mapping[str, Any]) -> list[str]:
    """Tell what each step of `demo` gave."""
    results = tour["results"]
    accuracy = f"Held-out accuracy {results['eval_accuracy']:.1%} of {results['eval_samples']}"
    lines = [
        "\n1. Continuing a prompt\n",
        tour["text"],
        "\n2. Fine-tuning\n",
        f"{accuracy}, majority baseline {results['eval_majority_accuracy']:.1%}",
        "\n3. Reloading the saved model with pipeline()\n",
    ]
    for text, answer in tour["predictions"].items():
        lines.append(f"{answer['label']:<8} {answer['score']:.2f}  {text}")
    return lines


def _with_prefix(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the values whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def _number(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)
