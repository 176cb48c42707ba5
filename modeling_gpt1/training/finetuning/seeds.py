"""Runs one job with several seeds, reports the scores' mean and spread, and keeps the best model by validation."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from transformers import TrainingArguments

from ...integration.saving import MODEL_CODE, TOKENIZER_CODE, save_code
from ...metrics.results import PREDICTIONS, RESULTS
from ...runs.checkpoints import MODEL_FILES
from ...runs.folder import LEARNING_CURVE
from ...runs.records import Record, read_saved_run
from ...support.interface import refuse
from ...support.outputs import LEDGER, LOCK, RUN_RECORD, OutputFolder, claim
from .job import FinetuningJob, score_files

logger = logging.getLogger(__name__)

Results = dict[str, Any]


def run_on_seeds(
    run_job: Callable[[FinetuningJob, Path, Sequence[Path]], Results],
    job: FinetuningJob,
    path: Path,
    seeds: Sequence[int],
) -> Results:
    """Call `run_job` for each seed, in the folder `path/seed-N`, and copy the best run into `path`.

    It returns the best run's results, with each score's `*_mean` and `*_std` over the seeds.
    """
    _check_seeds(seeds, job.flags)
    jobs = {seed: _with_seed(job, seed) for seed in seeds}
    paths = {seed: path / f"seed-{seed}" for seed in seeds}
    copied_files = [*MODEL_FILES, LEARNING_CURVE, *score_files(job.data)]

    with claim(path, job.input_files) as folder:
        earlier = read_saved_run(path)
        if earlier is not None and "seeds" not in earlier["settings"]:
            raise FileExistsError(f"{path} holds a run on one seed. Use another --output_dir.")
        folder.check(*copied_files, RUN_RECORD, RESULTS)
        for seed in seeds:
            jobs[seed].check(paths[seed])

        results = {}
        for seed in seeds:
            logger.info(f"Seed {seed}: {paths[seed]}")
            results[seed] = run_job(jobs[seed], paths[seed], seed_folders(path))

        best_seed = _choose_best_seed(results, _read_finished_record(paths[seeds[0]]))
        summary = _summarize(results, best_seed)
        if folder.is_writer:
            _copy_run(paths[best_seed], folder, copied_files, seeds)
            folder.write_json(RESULTS, summary)
    return summary


def seed_folders(path: Path) -> list[Path]:
    """Return the folders of the seeds that have been run in `path`."""
    return sorted(path.glob("seed-*"))


def refuse_single_run_flags(flags: Mapping[str, Any]) -> None:
    """Raise for a flag that cannot apply to several runs."""
    refuse(
        "is for a single run, and these are several",
        resume_from_checkpoint=flags.get("resume_from_checkpoint"),
        hub_model_id=flags.get("hub_model_id"),
    )


def _check_seeds(seeds: Sequence[int], flags: Mapping[str, Any]) -> None:
    if len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise ValueError("--seeds takes different whole numbers, from 0.")
    refuse("does not go with --seeds", seed=flags.get("seed"), push_to_hub=flags.get("push_to_hub"))
    refuse_single_run_flags(flags)


def _with_seed(job: FinetuningJob, seed: int) -> FinetuningJob:
    # Every seed validates on the rows that the default seed holds out, so that their scores can be compared.
    return replace(job, flags={**job.flags, "seed": seed}, split_seed=TrainingArguments.seed)


def _read_finished_record(path: Path) -> Record:
    record = read_saved_run(path)
    if record is None:
        raise FileNotFoundError(f"The run in {path} is gone. All machines need one --output_dir that they share.")
    return record


def _choose_best_seed(results: dict[int, Results], record: Record) -> int:
    """Choose by the same validation score that chose each run's best epoch."""
    settings = record["settings"]
    key = "eval_" + settings["metric_for_best_model"].removeprefix("eval_")
    best_of = max if settings["greater_is_better"] else min
    return best_of(results, key=lambda seed: results[seed][key])


def _summarize(results: dict[int, Results], best_seed: int) -> Results:
    summary = {**results[best_seed], "best_seed": best_seed, "seeds": len(results)}
    for name in results[best_seed]:
        # Of the results, only the scores have standard errors.
        if not all(f"{name}_stderr" in one_run for one_run in results.values()):
            continue
        scores = []
        for seed, one_run in results.items():
            summary[f"{name}_seed_{seed}"] = one_run[name]
            scores.append(one_run[name])
        summary[f"{name}_mean"] = fmean(scores)
        if len(scores) > 1:
            summary[f"{name}_std"] = stdev(scores)
    return dict(sorted(summary.items()))


def _copy_run(source: Path, folder: OutputFolder, patterns: list[str], seeds: Sequence[int]) -> None:
    """Replace the run in `folder` with the one in `source`, and note the seeds in its record."""
    record = _read_finished_record(source)
    record["settings"]["seeds"] = list(seeds)

    folder.keep_off_the_hub(PREDICTIONS, LEDGER, LOCK)
    folder.remove(RESULTS, PREDICTIONS, "*.png", "*.tsv", *patterns)
    folder.write_json(RUN_RECORD, record)
    with folder.writing(*patterns):
        for pattern in patterns:
            for file in source.glob(pattern):
                shutil.copy(file, folder.path)
    save_code(MODEL_CODE, folder.path)
    save_code(TOKENIZER_CODE, folder.path)
