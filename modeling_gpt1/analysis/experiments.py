"""Reproduces the paper's results, ablations and layer transfer. Each is a set of fine-tuning runs and a report."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..data.task_data import TaskData
from ..data.tasks.definitions import GLUE, TASKS, get_task
from ..integration.models import RELEASED_MODEL
from ..loading.models import Model, as_checkpoint
from ..loading.names import locate
from ..loading.pretrained import load_config
from ..runs.migrations import adopt_reports
from ..runs.records import read_record
from ..support.interface import PathLike, Positive, refuse, subcommand
from ..support.outputs import OutputFolder, claim
from ..training.arguments import FinetuningArguments
from ..training.finetuning.finetune import run_job
from ..training.finetuning.initial_model import InitialModel
from ..training.finetuning.job import FinetuningJob, Limits
from ..training.finetuning.recipes import Recipe, RecipeName
from ..training.finetuning.seeds import refuse_single_run_flags, run_on_seeds
from .figures import plot_beside_paper, plot_layers
from .report import ReportRow, report_files, write_report

logger = logging.getLogger(__name__)

Variant = Literal["full", "no_auxiliary_loss", "no_pretraining", "frozen", "lstm"]

# The paper's ablation table has these scores, here in the order of `GLUE`.
_PAPER_ABLATIONS = {
    "no_auxiliary_loss": (47.9, 92.0, 84.9, 83.2, 69.8, 81.1, 86.9, 54.4),
    "no_pretraining": (18.9, 84.0, 79.4, 30.9, 65.5, 75.7, 71.2, 53.8),
    "lstm": (30.3, 90.5, 83.2, 71.8, 68.1, 73.7, 81.1, 54.6),
}
_REPORTS = ("results", "ablations", "transfer")


@dataclass(frozen=True)
class _ExperimentOptions:
    """The options that all three experiments take."""

    model: Model = field(
        metadata={
            "help": "the model to start from: a folder or a Hub id\n"
            "In Python, also a loaded model, which is not changed."
        }
    )
    data_dir: PathLike | None = field(
        metadata={"help": "the folder with the tasks' official downloads; default: use the Hub's copies"}
    )
    max_train_samples: int | None = field(
        metadata={"help": "train on at most this many random rows, for a quick trial"}
    )
    max_eval_samples: int | None = field(metadata={"help": "score at most this many random rows of each other split"})


@subcommand(_ExperimentOptions, training=FinetuningArguments, task="tasks")
def reproduce(
    output_dir: PathLike,
    *,
    tasks: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    intermediate_task: str | None = None,
    recipe: RecipeName = "paper",
    fit_head: bool | None = None,
    model: Model = RELEASED_MODEL,
    data_dir: PathLike | None = None,
    max_train_samples: Positive | None = None,
    max_eval_samples: Positive | None = None,
    **training: Any,
) -> list[ReportRow]:
    """Fine-tune on the paper's tasks, and compare the scores with the paper's. Finished runs are skipped.

    It returns the rows of `results.json`. Further keywords are those of `FinetuningArguments`.

    Args:
        output_dir: the folder for the table, its chart and the runs
        tasks: the tasks to run; default: all twelve
        seeds: run each task with each of these seeds, and report the mean and the spread
        intermediate_task: also run each task from a model fine-tuned on this one, such as mnli
        recipe: paper, or auto, which `finetune` uses for your own tables
        fit_head: fit the linear layer alone before training; default: on with --recipe auto
    """
    options = _ExperimentOptions(model, data_dir, max_train_samples, max_eval_samples)
    tasks = _unique(tasks or list(TASKS))
    all_tasks = [*tasks, intermediate_task] if intermediate_task else tasks
    chosen_recipe = Recipe(recipe, fit_head=fit_head)

    with _open_experiment(output_dir, "results", all_tasks, options, training, chosen_recipe) as experiment:
        experiment.check([_Trial(task) for task in experiment.jobs])
        rows = []
        for task in tasks:
            rows += experiment.run(_Trial(task), seeds)
        if intermediate_task:
            rows = [{"variant": None, **row} for row in rows]
            rows += _run_after(experiment, intermediate_task, tasks, seeds)
        write_report(experiment.folder, "results", rows, plot_beside_paper(rows))
    return rows


@subcommand(_ExperimentOptions, training=FinetuningArguments, task="tasks")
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
) -> list[ReportRow]:
    """Run the paper's ablations, and compare the scores with the paper's. Finished runs are skipped.

    It returns the rows of `ablations.json`. Further keywords are those of `FinetuningArguments`.

    Args:
        output_dir: the folder for the table, its chart and the runs
        tasks: the tasks to run; default: the paper's eight from GLUE
        variants: any of full, no_auxiliary_loss, no_pretraining, frozen and lstm; default: all
        lstm_model: the model for the lstm variant, made by `gpt1 pretrain --config lstm`
    """
    options = _ExperimentOptions(model, data_dir, max_train_samples, max_eval_samples)
    ablations = _choose_ablations(variants, lstm_model)

    with _open_experiment(output_dir, "ablations", tasks or GLUE, options, training, Recipe()) as experiment:
        trials = []
        for task in experiment.jobs:
            trials += [_Trial(task, variant, changes) for variant, changes in ablations.items()]
        experiment.check(trials)

        rows = []
        for trial in trials:
            row = experiment.run(trial)[0]
            if trial.variant != "full":
                row["paper (test)"] = _paper_ablation_score(trial)
            rows.append({"task": trial.task, "variant": trial.variant, **row})
        write_report(experiment.folder, "ablations", rows, plot_beside_paper(rows))
    return rows


@subcommand(_ExperimentOptions, training=FinetuningArguments, task="tasks")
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
) -> list[ReportRow]:
    """Fine-tune with more and more pre-trained blocks, and plot the scores. Finished runs are skipped.

    It returns the rows of `transfer.json`. Further keywords are those of `FinetuningArguments`.

    Args:
        output_dir: the folder for the table, its chart and the runs
        tasks: the tasks to run; default: mnli and race, as in the paper
        layers: the numbers of pre-trained blocks to try; default: every number from 0 to all
    """
    options = _ExperimentOptions(model, data_dir, max_train_samples, max_eval_samples)
    tasks = tasks or ["mnli", "race"]

    with _open_experiment(output_dir, "transfer", tasks, options, training, Recipe()) as experiment:
        depth = load_config(experiment.checkpoint).num_hidden_layers
        block_counts = sorted(set(layers or range(depth + 1)))
        if block_counts[0] < 0 or block_counts[-1] > depth:
            raise ValueError(f"--layers must be 0 to {depth}, the model's blocks.")

        trials = []
        for task in experiment.jobs:
            for blocks in block_counts:
                variant = "full" if blocks == depth else f"{blocks}_blocks"
                trials.append(_Trial(task, variant, {"transfer_layers": blocks}))
        experiment.check(trials)

        rows = []
        for trial in trials:
            row = experiment.run(trial)[0]
            row["paper (test)"] = None
            rows.append({"task": trial.task, "blocks": trial.changes["transfer_layers"], **row})
        write_report(experiment.folder, "transfer", rows, plot_layers(rows))
    return rows


class _Trial(NamedTuple):
    """One run of an experiment. `changes` are the fields of `InitialModel` that make it a variant."""

    task: str
    variant: str = "full"
    changes: Mapping[str, Any] = {}


@dataclass(frozen=True)
class _Experiment:
    """A locked folder, and the unchanged job of each task. Experiments in one folder share their `full` runs."""

    folder: OutputFolder
    checkpoint: str
    jobs: Mapping[str, FinetuningJob]

    def check(self, trials: Sequence[_Trial]) -> None:
        """Raise now for a mistake that would stop a later trial."""
        for trial in trials:
            self._job_of(trial).check(self.path_of(trial))

    def run(self, trial: _Trial, seeds: Sequence[int] | None = None) -> list[ReportRow]:
        """Run a trial unless it is finished, and return its rows of the report."""
        job = self._job_of(trial)
        path = self.path_of(trial)
        logger.info(f"\n{trial.task}, {trial.variant}: {path}")
        results = run_job(job, path) if seeds is None else run_on_seeds(run_job, job, path, seeds)
        return _report_rows(trial.task, job.data.metric, results)

    def path_of(self, trial: _Trial) -> Path:
        name = trial.task if trial.variant == "full" else f"{trial.task}-{trial.variant}"
        return self.folder.path / name

    def _job_of(self, trial: _Trial) -> FinetuningJob:
        job = self.jobs[trial.task]
        return replace(job, initial_model=replace(job.initial_model, **trial.changes))


@contextmanager
def _open_experiment(
    output_dir: PathLike,
    report: str,
    tasks: Sequence[str],
    options: _ExperimentOptions,
    flags: Mapping[str, Any],
    recipe: Recipe,
) -> Iterator[_Experiment]:
    """Lock the folder and read all the data, so that a missing file does not stop the work hours later."""
    for task in tasks:
        get_task(task)  # It raises for an unknown name.
    refuse_single_run_flags(flags)
    limits = Limits(max_train_samples=options.max_train_samples, max_eval_samples=options.max_eval_samples)

    with as_checkpoint(options.model) as checkpoint, claim(output_dir) as folder:
        if _holds_runs(folder):
            for name in _REPORTS:
                adopt_reports(folder, report_files(name))
        folder.check(*report_files(report))

        jobs = {}
        for task in _unique(tasks):
            data = TaskData.from_task(task, options.data_dir)
            jobs[task] = FinetuningJob(data, InitialModel(checkpoint), recipe=recipe, limits=limits, flags=flags)
        yield _Experiment(folder, checkpoint, jobs)


def _holds_runs(folder: OutputFolder) -> bool:
    return any(read_record(path) for task in TASKS for path in folder.find(task, f"{task}-*"))


def _run_after(
    experiment: _Experiment, intermediate_task: str, tasks: Sequence[str], seeds: Sequence[int] | None
) -> list[ReportRow]:
    """Fine-tune on the intermediate task, and then on each other task from that model."""
    first = _Trial(intermediate_task)
    experiment.run(first, seeds)
    changes = {"checkpoint": str(experiment.path_of(first))}

    rows = []
    for task in tasks:
        if task == intermediate_task:
            continue
        for row in experiment.run(_Trial(task, f"after_{intermediate_task}", changes), seeds):
            rows.append({"variant": f"after {intermediate_task}", **row})
    return rows


def _choose_ablations(variants: Sequence[str] | None, lstm_model: PathLike | None) -> dict[str, dict[str, Any]]:
    """Return how each of the wanted variants changes the initial model."""
    ablations: dict[str, dict[str, Any]] = {
        "full": {},
        "no_auxiliary_loss": {"lm_loss_weight": 0.0},
        "no_pretraining": {"from_scratch": True},
        "frozen": {"freeze_backbone": True},
    }
    if lstm_model:
        ablations["lstm"] = {"checkpoint": locate(lstm_model, "--lstm_model")}
    variants = variants or list(ablations)

    if "lstm" not in variants:
        refuse("is for the variant lstm", lstm_model=lstm_model)
    elif not lstm_model or not load_config(ablations["lstm"]["checkpoint"]).lstm_size:
        raise ValueError("The lstm variant needs --lstm_model, the result of `gpt1 pretrain --config lstm`.")
    return {variant: ablations[variant] for variant in variants}


def _paper_ablation_score(trial: _Trial) -> float | None:
    if trial.variant not in _PAPER_ABLATIONS or trial.task not in GLUE:
        return None
    return _PAPER_ABLATIONS[trial.variant][GLUE.index(trial.task)]


def _report_rows(task: str, metric: str, results: Mapping[str, Any]) -> list[ReportRow]:
    """Make a row for each score that the paper reports: on the test split if it has labels, else on validation."""
    rows = []
    # Some tasks have scores for their parts too, such as RACE's middle and high school questions.
    for part, paper_score in TASKS[task].paper.items():
        name = f"{part}_{metric}" if part else metric
        if f"test_{name}" in results:
            split = "test"
            key = f"test_{name}"
        elif f"eval_{name}" in results:
            split = "validation"
            key = f"eval_{name}"
        else:
            continue

        score_key = f"{key}_mean" if "seeds" in results else key
        row = {
            "task": f"{task} {part}".strip(),
            "metric": metric,
            "split": split,
            "score": _as_points(results.get(score_key)),
            "standard error": _as_points(results.get(f"{key}_stderr")),
            "spread of seeds": _as_points(results.get(f"{key}_std")),
            "runs": results.get("seeds", 1),
            "paper (test)": paper_score,
            "trained on": results["train_samples"],
            "epochs": float(results["epoch"]),
        }
        rows.append(row)
    return rows


def _as_points(score: float | None) -> float | None:
    return None if score is None else 100 * score


def _unique(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(names))
