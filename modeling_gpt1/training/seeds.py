"""The same run on several seeds: the scores' mean and spread, and the best run by validation."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from transformers import TrainingArguments

from ..metrics.results import PREDICTIONS, RESULTS
from ..model.checkpoints_gpt1 import MODEL_CODE, TOKENIZER_CODE, save_code
from ..runs.checkpoints import MODEL_FILES
from ..runs.records import saved_run
from ..support.files import read_json
from ..support.interface import refuse
from ..support.outputs import LEDGER, LOCK, RUN_RECORD, claim
from .runs import CURVE
from .task_run import TaskRun

logger = logging.getLogger(__name__)


def check_many_runs(training: dict[str, Any]) -> None:
    flags = {name: training.get(name) for name in ("resume_from_checkpoint", "hub_model_id")}
    refuse("is for a single run, and these are several", **flags)


def run_seeds(run: TaskRun, seeds: Sequence[int], path: Path) -> dict[str, Any]:
    """Each run has a folder `seed-N`. `path` gets a copy of the best, whose results gain `*_mean` and `*_std`."""
    if len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise ValueError("--seeds takes different whole numbers, from 0.")
    refuse("does not go with --seeds", seed=run.training.get("seed"), push_to_hub=run.training.get("push_to_hub"))
    check_many_runs(dict(run.training))
    # The rows that are held out are those of a run with the default seed.
    runs = {n: replace(run, training={**run.training, "seed": n}, split_seed=TrainingArguments.seed) for n in seeds}
    folders, copied = {seed: path / f"seed-{seed}" for seed in seeds}, [*MODEL_FILES, CURVE, *run.files(run.data)]
    with claim(path, run.inputs) as folder:
        if (earlier := saved_run(path)) and "seeds" not in earlier["settings"]:
            raise FileExistsError(f"{path} holds a run on one seed. Use another --output_dir.")
        folder.check(*copied, RUN_RECORD, RESULTS)
        for seed in seeds:
            runs[seed].check(folders[seed])
        results = {}
        for seed in seeds:
            logger.info(f"Seed {seed}: {folders[seed]}")
            results[seed] = runs[seed].run(folders[seed], other_seeds=sorted(path.glob("seed-*")))

        settings = read_json(folders[seeds[0]] / RUN_RECORD)["settings"]
        key = "eval_" + settings["metric_for_best_model"].removeprefix("eval_")
        best = (max if settings["greater_is_better"] else min)(seeds, key=lambda seed: results[seed][key])
        summary = dict(sorted((results[best] | _spread(results) | {"best_seed": best, "seeds": len(seeds)}).items()))
        if folder.is_writer:
            record = read_json(folders[best] / RUN_RECORD)
            record["settings"]["seeds"] = list(seeds)
            folder.keep_off_the_hub(PREDICTIONS, LEDGER, LOCK)
            folder.remove(RESULTS, PREDICTIONS, "*.png", "*.tsv", *copied)
            folder.write_json(RUN_RECORD, record)
            with folder.writing(*copied):
                for source in (source for pattern in copied for source in folders[best].glob(pattern)):
                    shutil.copy(source, path)
            for module in (MODEL_CODE, TOKENIZER_CODE):
                save_code(module, path)
            folder.write_json(RESULTS, summary)
    return summary


def _spread(results: dict[int, dict[str, Any]]) -> dict[str, float]:
    """Of each score that has a standard error."""
    first = next(iter(results.values()))
    spread: dict[str, float] = {}
    for name in (name for name in first if all(f"{name}_stderr" in each for each in results.values())):
        scores = {f"{name}_seed_{seed}": each[name] for seed, each in results.items()}
        spread |= scores | {f"{name}_mean": fmean(scores.values())}
        if len(scores) > 1:
            spread[f"{name}_std"] = stdev(scores.values())
    return spread
