"""Scores models, or every checkpoint of pre-training runs, with the zero-shot heuristics."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from ..inference.evaluation import check_no_run
from ..loading.models import Model, is_name, load_language_model, locate
from ..metrics.results import RESULTS
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..runs.checkpoints import list_checkpoints, step_of
from ..support.files import read_json
from ..support.interface import PathLike, Positive, subcommand
from ..support.outputs import claim
from .figures import plot_zero_shot
from .heuristics import HEURISTICS, Splits, load_splits
from .report import Row, report_files, write_report


@subcommand(tasks="task")
def zero_shot(
    model: Sequence[Model] | Model = RELEASED_MODEL,
    *,
    task: Sequence[Literal["sst2", "cola", "race", "dprd"]] | None = None,
    data_dir: PathLike | None = None,
    max_eval_samples: Positive | None = None,
    output_dir: PathLike | None = None,
) -> list[Row]:
    """Solve tasks with the language model alone, by the paper's heuristics. A run is scored at each checkpoint.

    It returns a row for each model, checkpoint and task.

    Args:
        model: folders, Hub ids or pre-training runs
            Or loaded models.
        task: sst2, cola, race, dprd; default: all
        data_dir: the folder of the tasks' downloads; default: the Hub's copies
        max_eval_samples: score this many random rows of each split
        output_dir: for the table and its figure
    """
    models: list[Any] = [
        locate(one) if is_name(one) else one for one in (model if isinstance(model, list) else [model])
    ]
    names = [Path(one).name if isinstance(one, str) else f"model {n}" for n, one in enumerate(models, 1)]
    if len(set(names)) < len(names):
        names = [one if isinstance(one, str) else name for one, name in zip(models, names, strict=True)]
    files = [*report_files("zero_shot"), RESULTS]
    with nullcontext() if output_dir is None else claim(output_dir) as folder:
        if folder:
            check_no_run(folder)
            if len(folder.find(*files)) == len(files):
                folder.adopt(*files)
            folder.check(*files)
        data = {name: load_splits(name, data_dir, max_eval_samples) for name in task or HEURISTICS}
        table: list[Row] = []
        results: dict[str, float] = {}
        for name, one in zip(names, models, strict=True):
            for updates, checkpoint in _stages(one):
                for row, scores in _score(checkpoint, data):
                    table.append({"model": name, "updates": updates} | row)
                    results |= {f"{row['task']}_{key}" if len(data) > 1 else key: x for key, x in scores.items()}
        if folder:
            write_report(folder, "zero_shot", table, plot_zero_shot(table))
            folder.write_json(RESULTS, results)  # the last model's
    return table


def _stages(model: Model) -> list[tuple[int | None, Model]]:
    """A run's complete checkpoints with their updates, or else the model alone."""
    if not isinstance(model, str):
        return [(None, model)]
    saved = [path for path in list_checkpoints(model) if (path / "trainer_state.json").exists()]
    stages: dict[int | None, Model] = {step_of(path): path for path in saved}
    if saved and (Path(model) / RESULTS).exists():
        last = read_json(Path(model) / "trainer_state.json")["global_step"]
        stages[read_json(Path(model) / RESULTS).get("kept_step", last)] = model
    return sorted(stages.items(), key=lambda stage: stage[0] or 0) or [(None, model)]


def _score(checkpoint: Model, data: Mapping[str, Splits]) -> Iterator[tuple[Row, dict[str, float]]]:
    model, tokenizer = load_language_model(checkpoint)
    for task, splits in data.items():
        heuristic = HEURISTICS[task]
        scores, samples = heuristic.run(model, tokenizer, splits), len(splits[heuristic.split])
        row: Row = {"task": task, "split": heuristic.split, "samples": samples, "metric": heuristic.metric}
        row |= {"score": 100 * scores[f"{heuristic.prefix}_{heuristic.metric}"], "chance": 100 * heuristic.chance}
        yield row | {"standard error": 100 * heuristic.standard_error(samples)}, scores
