"""The paper's tables and its layer sweep: sets of fine-tuning runs, of which the finished ones are skipped."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from matplotlib.figure import Figure

from ..data.task_data import TaskData
from ..data.tasks.definitions import GLUE, TASKS, get_task
from ..loading.models import Model, as_checkpoint, load_config, locate
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..runs.records import read_record
from ..support.interface import PathLike, Positive, refuse, subcommand
from ..support.outputs import OutputFolder, claim
from ..training.arguments import FinetuningArguments
from ..training.initial_model import InitialModel
from ..training.recipes import Recipe
from ..training.seeds import check_many_runs, run_seeds
from ..training.task_run import TaskRun
from .figures import plot_beside_paper, plot_layers
from .report import Row, report_files, write_report

logger = logging.getLogger(__name__)

Variant = Literal["full", "no_auxiliary_loss", "no_pretraining", "frozen", "lstm"]
ABLATIONS: dict[str, dict[str, Any]] = {
    "full": {},
    "no_auxiliary_loss": {"lm_loss_weight": 0.0},
    "no_pretraining": {"from_scratch": True},
    "frozen": {"freeze_backbone": True},
    "lstm": {},
}
# The paper's ablation table, in the order of `GLUE`.
_PAPER_ABLATIONS = {
    "no_auxiliary_loss": (47.9, 92.0, 84.9, 83.2, 69.8, 81.1, 86.9, 54.4),
    "no_pretraining": (18.9, 84.0, 79.4, 30.9, 65.5, 75.7, 71.2, 53.8),
    "lstm": (30.3, 90.5, 83.2, 71.8, 68.1, 73.7, 81.1, 54.6),
}


@dataclass
class _Shared:
    """The help of the keywords that all three take."""

    model: Model = field(metadata={"help": "a folder or a Hub id\nOr a loaded model, which stays as it is."})
    data_dir: PathLike = field(metadata={"help": "the folder of the tasks' downloads; default: the Hub's copies"})
    max_train_samples: int = field(metadata={"help": "for a trial, train on this many random rows"})
    max_eval_samples: int = field(metadata={"help": "for a trial, score this many of each other split"})


@subcommand(_Shared, training=FinetuningArguments, task="tasks")
def reproduce(
    output_dir: PathLike,
    *,
    tasks: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    intermediate_task: str | None = None,
    recipe: Recipe = "paper",
    fit_head: bool | None = None,
    model: Model = RELEASED_MODEL,
    data_dir: PathLike | None = None,
    max_train_samples: Positive | None = None,
    max_eval_samples: Positive | None = None,
    **training: Any,
) -> list[Row]:
    """Fine-tune on the paper's tasks, and set the scores beside the paper's. Finished runs are skipped.

    It returns the rows of `results.json`. Further keywords are those of `FinetuningArguments`.

    Args:
        output_dir: for the table, its chart, and a folder for each run
        tasks: default: all twelve
        seeds: run each task on these, and give the mean and the spread
        intermediate_task: also run each task from a model trained on this one, such as mnli
        recipe: paper, or auto, which `finetune` takes for your own tables
        fit_head: first fit the linear layer alone; default: with --recipe auto
    """
    tasks, first = list(dict.fromkeys(tasks or TASKS)), intermediate_task
    with _experiment("results", [*tasks, *filter(None, [first])], locals()) as experiment:
        experiment.check([(task, "full", {}) for task in experiment.runs])
        rows = [row for task in tasks for row in experiment.run(task, "full", seeds)]
        if first:
            experiment.run(first, "full", seeds)
            rows, start = [{"variant": None} | row for row in rows], str(experiment.folder.path / first)
            for task in (task for task in tasks if task != first):
                later = experiment.run(task, f"after_{first}", seeds, model=start)
                rows += [{"variant": f"after {first}"} | row for row in later]
        return experiment.report(rows, plot_beside_paper)


@subcommand(_Shared, training=FinetuningArguments, task="tasks")
def ablate(
    output_dir: PathLike,
    *,
    tasks: Sequence[str] | None = None,
    variants: Sequence[Variant] | None = None,
    lstm_model: PathLike | None = None,
    model: Model = RELEASED_MODEL,
    data_dir: PathLike | None = None,
    max_train_samples: Positive | None = None,
    max_eval_samples: Positive | None = None,
    **training: Any,
) -> list[Row]:
    """Run the paper's ablations, and set the scores beside the paper's. Finished runs are skipped.

    It returns the rows of `ablations.json`. Further keywords are those of `FinetuningArguments`.

    Args:
        output_dir: for the table, its chart, and a folder for each run
        tasks: default: the paper's eight from GLUE
        variants: full, no_auxiliary_loss, no_pretraining, frozen, lstm; default: all
        lstm_model: for the lstm variant: the result of `gpt1 pretrain --config lstm`
    """
    lstm = lstm_model and locate(lstm_model, "--lstm_model")
    variants = variants or [name for name in ABLATIONS if name != "lstm" or lstm]  # type: ignore[misc]
    if "lstm" not in variants:
        refuse("is for the variant lstm", lstm_model=lstm_model)
    elif not (lstm and load_config(lstm).lstm_size):
        raise ValueError("The lstm variant needs --lstm_model, the result of `gpt1 pretrain --config lstm`.")
    with _experiment("ablations", tasks or GLUE, locals()) as experiment:
        changes: dict[str, Any] = ABLATIONS | {"lstm": {"model": lstm}}
        plan: _Plan = [
            (task, variant, changes[variant]) for task in experiment.runs for variant in dict.fromkeys(variants)
        ]
        rows = []
        for task, variant, change in experiment.check(plan):
            row = experiment.run(task, variant, **change)[0]
            if variant != "full":
                row["paper (test)"] = dict(zip(GLUE, _PAPER_ABLATIONS.get(variant, ()), strict=False)).get(task)
            rows.append({"task": task, "variant": variant} | row)
        return experiment.report(rows, plot_beside_paper)


@subcommand(_Shared, training=FinetuningArguments, task="tasks")
def transfer(
    output_dir: PathLike,
    *,
    tasks: Sequence[str] | None = None,
    layers: Sequence[int] | None = None,
    model: Model = RELEASED_MODEL,
    data_dir: PathLike | None = None,
    max_train_samples: Positive | None = None,
    max_eval_samples: Positive | None = None,
    **training: Any,
) -> list[Row]:
    """Fine-tune with more and more pre-trained blocks, and plot the scores. Finished runs are skipped.

    It returns the rows of `transfer.json`. Further keywords are those of `FinetuningArguments`.

    Args:
        output_dir: for the table, its chart, and a folder for each run
        tasks: default: mnli and race, as in the paper
        layers: numbers of blocks; default: each from 0 to all
    """
    with _experiment("transfer", tasks or ["mnli", "race"], locals()) as experiment:
        depth = load_config(next(iter(experiment.runs.values())).start.model).num_hidden_layers
        if not all(0 <= blocks <= depth for blocks in layers or ()):
            raise ValueError(f"--layers must be 0 to {depth}, the model's blocks.")
        plan = [
            (task, "full" if blocks == depth else f"{blocks}_blocks", {"transfer_layers": blocks})
            for task in experiment.runs
            for blocks in sorted(set(layers or range(depth + 1)))
        ]
        rows = []
        for task, variant, change in experiment.check(plan):
            row = experiment.run(task, variant, **change)[0]
            rows.append({"task": task, "blocks": change["transfer_layers"]} | row | {"paper (test)": None})
        return experiment.report(rows, plot_layers)


_Plan = list[tuple[str, str, dict[str, Any]]]  # each run's task, variant and changes to the initial model


@dataclass(frozen=True)
class _Experiment:
    """A run lives in `folder/TASK`, or `TASK-VARIANT`."""

    name: str
    folder: OutputFolder
    runs: Mapping[str, TaskRun]

    def check(self, plan: _Plan) -> _Plan:
        for task, variant, changes in plan:
            self._changed(task, changes).check(self._path(task, variant))
        return plan

    def run(self, task: str, variant: str, seeds: Sequence[int] | None = None, **changes: Any) -> list[Row]:
        """A row for each of the task's scores: on the test split if that has labels, else on validation."""
        run, path = self._changed(task, changes), self._path(task, variant)
        logger.info(f"\n{task}, {variant}: {path}")
        results, rows = run.run(path) if seeds is None else run_seeds(run, seeds, path), []
        for part, paper in TASKS[task].paper.items():
            test, validation = ("_".join(filter(None, (x, part, run.data.metric))) for x in ("test", "eval"))
            split, key = ("test", test) if test in results else ("validation", validation)
            if key in results:
                score, error, spread = (results.get(key + end) for end in ("_mean" if seeds else "", "_stderr", "_std"))
                points = {"score": score, "standard error": error, "spread of seeds": spread}
                row: Row = {"task": f"{task} {part}".strip(), "metric": run.data.metric, "split": split}
                row |= {name: value and 100 * value for name, value in points.items()}
                row |= {"runs": results.get("seeds", 1), "paper (test)": paper}
                rows.append(row | {"trained on": results["train_samples"], "epochs": float(results["epoch"])})
        return rows

    def report(self, rows: list[Row], plot: Callable[[list[Row]], Figure]) -> list[Row]:
        write_report(self.folder, self.name, rows, plot(rows))
        return rows

    def _changed(self, task: str, changes: dict[str, Any]) -> TaskRun:
        return replace(self.runs[task], start=replace(self.runs[task].start, **changes))

    def _path(self, task: str, variant: str) -> Path:
        return self.folder.path / (task if variant == "full" else f"{task}-{variant}")


@contextmanager
def _experiment(name: str, tasks: Sequence[str], keywords: Mapping[str, Any]) -> Iterator[_Experiment]:
    """All the data is read here, so that a missing file does not stop the work hours later."""
    for task in tasks:
        get_task(task)
    check_many_runs(keywords["training"])
    shared = {key: keywords[key] for key in ("training", "max_train_samples", "max_eval_samples")}
    shared |= {key: keywords[key] for key in ("recipe", "fit_head") if key in keywords}
    with as_checkpoint(keywords["model"]) as model, claim(keywords["output_dir"]) as folder:
        if any(read_record(path) for task in TASKS for path in folder.find(task, f"{task}-*")):
            folder.adopt(*(file for each in ("results", "ablations", "transfer") for file in report_files(each)))
        folder.check(*report_files(name))
        data = {task: TaskData.from_task(task, keywords["data_dir"]) for task in dict.fromkeys(tasks)}
        yield _Experiment(name, folder, {task: TaskRun(data[task], InitialModel(model), **shared) for task in data})
