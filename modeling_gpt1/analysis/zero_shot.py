"""`zero_shot` scores models, or all of a run's checkpoints, with the paper's zero-shot heuristics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from ..inference.evaluation import check_no_run
from ..integration.models import RELEASED_MODEL
from ..loading.models import Model, load_language_model
from ..loading.names import is_name, locate
from ..metrics.results import RESULTS
from ..runs.checkpoints import list_checkpoints, step_of
from ..support.files import read_json
from ..support.interface import PathLike, Positive, subcommand
from ..support.outputs import OutputFolder, claim
from .figures import plot_zero_shot
from .heuristics import HEURISTICS, Splits, load_splits
from .report import ReportRow, report_files, write_report

_REPORT_NAME = "zero_shot"


@subcommand(tasks="task")
def zero_shot(
    model: Sequence[Model] | Model = RELEASED_MODEL,
    *,
    task: Sequence[Literal["sst2", "cola", "race", "dprd"]] | None = None,
    data_dir: PathLike | None = None,
    max_eval_samples: Positive | None = None,
    output_dir: PathLike | None = None,
) -> list[ReportRow]:
    """Solve tasks with the language model alone, by the paper's zero-shot heuristics.

    A pre-training run is scored at each checkpoint. It returns a row for each model, checkpoint and task.

    Args:
        model: the models to score: folders, Hub ids or pre-training runs
            In Python, they may also be loaded models.
        task: any of sst2, cola, race and dprd; default: all four
        data_dir: the folder with the tasks' downloaded files; default: load them from the Hub
        max_eval_samples: score only this many random rows of each split
        output_dir: a folder for the table of scores and its figure
    """
    given: list[Any] = model if isinstance(model, list) else [model]
    sources = [locate(source) if is_name(source) else source for source in given]

    with _report_folder(output_dir) as folder:
        data = {name: load_splits(name, data_dir, max_eval_samples) for name in task or HEURISTICS}

        rows = []
        for name, source in zip(_display_names(sources), sources, strict=True):
            for updates, checkpoint in _checkpoints_of(source):
                results = _evaluate(checkpoint, data)
                for task_name, splits in data.items():
                    rows.append(_report_row(name, updates, task_name, splits, results[task_name]))

        if folder is not None:
            write_report(folder, _REPORT_NAME, rows, plot_zero_shot(rows))
            folder.write_json(RESULTS, _flatten(results))  # These are the last checkpoint's.
    return rows


@contextmanager
def _report_folder(output_dir: PathLike | None) -> Iterator[OutputFolder | None]:
    """Lock the output folder, if there is one, and check that the report may be written there."""
    if output_dir is None:
        yield None
        return
    files = [*report_files(_REPORT_NAME), RESULTS]
    with claim(output_dir) as folder:
        check_no_run(folder)
        folder.check(*files)
        yield folder


def _display_names(sources: Sequence[Model]) -> list[str]:
    """Name each model by the last part of its path, or by the whole path if two would have the same name."""
    full_names = []
    for number, source in enumerate(sources, start=1):
        full_names.append(source if isinstance(source, str) else f"model {number}")
    short_names = [Path(name).name for name in full_names]
    are_distinct = len(set(short_names)) == len(short_names)
    return short_names if are_distinct else full_names


def _checkpoints_of(source: Model) -> Sequence[tuple[int | None, Model]]:
    """Return (updates, checkpoint) for a run's complete checkpoints, or (None, model) for a model."""
    if not isinstance(source, str):
        return [(None, source)]

    by_updates: dict[int, Model] = {}
    for path in list_checkpoints(source):
        if (path / "trainer_state.json").exists():
            by_updates[step_of(path)] = path
    if not by_updates:
        return [(None, source)]

    # A finished run also has the model that it kept. Only the results of our commands say which one that is.
    results = Path(source, RESULTS)
    kept_step = read_json(results).get("kept_step") if results.exists() else None
    if kept_step is not None:
        by_updates[kept_step] = source
    return sorted(by_updates.items())


def _evaluate(checkpoint: Model, data: dict[str, Splits]) -> dict[str, dict[str, float]]:
    """Return one model's metrics on each task."""
    model, tokenizer = load_language_model(checkpoint)
    return {task: HEURISTICS[task].evaluate(model, tokenizer, splits) for task, splits in data.items()}


def _report_row(
    name: str,
    updates: int | None,
    task: str,
    splits: Splits,
    metrics: dict[str, float],
) -> ReportRow:
    heuristic = HEURISTICS[task]
    samples = len(splits[heuristic.split])
    return {
        "model": name,
        "updates": updates,
        "task": task,
        "split": heuristic.split,
        "samples": samples,
        "metric": heuristic.metric,
        "score": 100 * metrics[heuristic.metric_key],
        "chance": 100 * heuristic.chance,
        "standard error": 100 * heuristic.chance_standard_error(samples),
    }


def _flatten(results: dict[str, dict[str, float]]) -> dict[str, float]:
    """Join the tasks' metrics in one mapping. With several tasks, each key starts with its task's name."""
    flat = {}
    for task, metrics in results.items():
        prefix = f"{task}_" if len(results) > 1 else ""
        for key, value in metrics.items():
            flat[prefix + key] = value
    return flat
