"""Takes a job's model through its recipe: it fits the head, trains, and calibrates."""

import logging
from typing import Any

import numpy as np
from datasets import Dataset

from ...data.task_data import TaskData
from ...data.transformations import SCORES
from ...inference.head import Head
from ...metrics.problems import problem_of
from ..callbacks import EarlyStopping, PreferLaterOnTie
from ..running.run import Run
from .calibration import Correction, calibrate, match_spread
from .head_fitting import fit_cautiously, read_states
from .head_trainer import HeadTrainer
from .job import FinetuningJob
from .ridge_head import HeadSolver, mean_embeddings

logger = logging.getLogger(__name__)

# A head that goes on to train is fitted to a sample of the rows.
_MIN_ROWS = 512
_ROWS_PER_CLASS = 16
_MAX_ROWS = 2048
_MOST_NAME_FEATURES = 256
_ROWS_FOR_SPREAD = 64


def units_of(data: TaskData) -> Correction:
    """Return what turns standardized scores into those of the training rows."""
    mean, deviation = data.units()
    return Correction(scale=deviation, shift=mean)


def fit_head(job: FinetuningJob, run: Run, data: TaskData) -> np.ndarray | None:
    """Fit the linear layer. If the job cross-validates, return each training row's logits from the other folds."""
    steps = job.steps
    head = _head(job, run)
    rows = run.trainer.train_dataset
    if steps.trains and not steps.cross_validates:
        rows = _sample(rows, min(max(_MIN_ROWS, _ROWS_PER_CLASS * len(head.names)), _MAX_ROWS), run.args.seed)
    examples = rows[:]
    if not steps.cue:
        assert isinstance(run.trainer, HeadTrainer)
        fit_cautiously(head, examples, run.trainer)
        return None

    names = data.names_as_texts()
    states, _ = read_states(head, examples, run.args.per_device_eval_batch_size)
    solver = HeadSolver(
        states,
        np.array(examples["label"]),
        head,
        steps.weighs_classes,
        mean_embeddings(head, names) if 1 < len(names) <= _MOST_NAME_FEATURES else None,
    )
    solver.solve().load_into(head.model)
    return solver.cross_validate(data.folds()) if steps.cross_validates else None


def train(job: FinetuningJob, run: Run) -> dict[str, Any]:
    """Train the model to the end, or on from the run's checkpoint."""
    args = run.args
    keeps_last_unasked = not args.load_best_model_at_end and "load_best_model_at_end" not in job.flags
    if keeps_last_unasked and args.eval_strategy != "no":
        logger.warning("Validation and saving have different intervals, so the last model is kept, not the best.")

    if job.recipe.is_auto:
        run.trainer.add_callback(PreferLaterOnTie())
    patience = job.recipe.early_stopping_patience
    early_stopping = EarlyStopping(patience) if patience else None
    return run.train(shown_scores=list(problem_of(job.data).scorers), early_stopping=early_stopping)


def correct_head(
    job: FinetuningJob, run: Run, data: TaskData, fold_logits: np.ndarray | None, metric: str
) -> np.ndarray | None:
    """Calibrate the head, or give its scores their units. Return `fold_logits`, corrected in the same way."""
    steps = job.steps
    trainer = run.trainer
    problem = problem_of(data)
    if not (steps.standardizes_scores or steps.calibrates):
        return fold_logits
    run.make_model_whole()

    if data.problem_type == SCORES:
        correction = units_of(data)
    elif fold_logits is None:
        logits, labels = _logits_of_sample(job, run, trainer.eval_dataset, _MAX_ROWS)
        correction = calibrate(problem, logits, labels, trainer.class_weights, metric)
    else:
        distinct = data.distinct_rows()
        labels = np.array(data.splits["train"]["label"][:])[distinct]
        # So few rows cannot show that a shift costs no score, and a temperature changes no answer.
        correction = calibrate(problem, fold_logits[distinct], labels, class_weights=None, metric=metric)

    if fold_logits is not None:
        fold_logits = correction.of(fold_logits)
        if steps.calibrates and steps.trains:
            logits, _ = _logits_of_sample(job, run, trainer.train_dataset, _ROWS_FOR_SPREAD)
            correction = match_spread(logits, fold_logits, data.has_classes)
    correction.apply_to(trainer.model)
    return fold_logits


def _logits_of_sample(job: FinetuningJob, run: Run, rows: Dataset, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's logits for some of the rows, and their labels."""
    examples = _sample(rows, count, seed=0)[:]
    return _head(job, run).logits(examples, run.args.per_device_eval_batch_size), np.array(examples["label"])


def _head(job: FinetuningJob, run: Run) -> Head:
    return Head(run.trainer.model, run.trainer.processing_class, job.data.transformation.has_choices, None)


def _sample(rows: Dataset, count: int, seed: int) -> Dataset:
    """Return random rows, and draw nothing from the global generators."""
    return rows.select(np.sort(np.random.default_rng(seed).permutation(len(rows))[:count]))
