"""Fine-tunes a model on a table or on one of the paper's tasks.

`finetune` reads the data and gathers the options into a job. `run_job` loads the model, trains, saves and scores it.

A row of a CSV file reaches the loss in five steps:

1. `load_user_data` (data/user_data.py) reads it as its texts and the index of its label.
2. `FinetuningJob.split_data` (job.py) keeps it for training, or holds it out for validation.
3. `TaskData.encode` (data/task_data.py) has the transformation (data/transformations.py) turn the texts into ids, such
   as `<start> text <extract>`, or the text and its cue (cue.py).
4. The transformation's collator pads the ids into a batch.
5. `HeadTrainer` calls the model (model/architecture_gpt1.py). Its `read` runs the decoder, and its
   linear layer turns the state of the last token into logits.

recipes.py chooses what happens around the updates, and steps.py does it.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import torch
from datasets import DatasetDict
from transformers import set_seed

from ...data.columns import ColumnOptions
from ...data.tables import TableOptions, TableSource, check_options_apply
from ...data.task_data import TaskData
from ...data.transformations import SCORES, TRANSFORMATIONS, Transform
from ...data.user_data import load_user_data
from ...inference.evaluation import score_head
from ...inference.head import Head, length_order
from ...integration.models import RELEASED_MODEL
from ...integration.tokenizer import GPT1Tokenizer
from ...loading.models import Model, as_checkpoint
from ...loading.pretrained import load_tokenizer, load_weights
from ...metrics.cross_validation import score_folds
from ...metrics.problems import problem_of
from ...metrics.results import RESULTS, files_of
from ...metrics.tfidf import compare_with_tfidf
from ...runs.folder import LEARNING_CURVE, open_run_folder
from ...runs.records import defaults_of, find_earlier_run
from ...support.interface import PathLike, Positive, pick, refuse, subcommand, without
from ...support.outputs import RUN_RECORD, output_path
from ..arguments import FinetuningArguments
from ..model_shapes import check_vocabulary
from ..running.keywords import FinetuneKeywords
from ..running.plots import plot_learning_curve
from ..running.recording import digest_weights
from ..running.run import Run
from . import steps
from .cue import set_cue
from .head_trainer import HeadTrainer, balanced_weights
from .initial_model import InitialModel
from .job import FinetuningJob, Limits, data_setting, score_files
from .label_guessing import guess_labels
from .recipes import Recipe, RecipeName
from .seeds import run_on_seeds, seed_folders
from .task_tokens import start_as_words

logger = logging.getLogger(__name__)


@subcommand(ColumnOptions, TableOptions, training=FinetuningArguments)
def finetune(
    train_file: TableSource | None = None,
    output_dir: PathLike | None = None,
    *,
    transform: Transform | None = None,
    validation_file: TableSource | None = None,
    test_file: TableSource | None = None,
    task: str | None = None,
    data_dir: PathLike | None = None,
    model: Model = RELEASED_MODEL,
    recipe: RecipeName | None = None,
    class_weights: Literal["balanced", "none"] | None = None,
    early_stopping_patience: Positive | None = None,
    max_length: Positive | None = None,
    lora_rank: Positive | None = None,
    fit_head: bool | None = None,
    seeds: Sequence[int] | None = None,
    lm_loss_weight: float | None = None,
    transfer_layers: int | None = None,
    from_scratch: bool = False,
    freeze_backbone: bool = False,
    max_train_samples: Positive | None = None,
    max_eval_samples: Positive | None = None,
    **options: Unpack[FinetuneKeywords],
) -> dict[str, Any]:
    """Fine-tune on your own rows, or on one of the paper's tasks. Run it again to resume.

    It returns the scores that it writes to `all_results.json`, such as `eval_accuracy`. Further keywords are those of
    `FinetuningArguments`, such as `learning_rate`.

    Args:
        train_file: the training rows: CSV, TSV, JSON, JSON Lines, Parquet, Excel or a Hub dataset
            In Python, any of the three files may be a DataFrame, a Dataset or a list of rows.
        output_dir: required: the folder for the model and its results
        transform: classification, entailment, similarity or multiple_choice; default: from the columns
        validation_file: the rows that choose the best epoch; default: a tenth of a large table
        test_file: rows that are scored once, after training
        task: train on one of the paper's tasks, such as rte, instead of on files
        data_dir: the folder with the task's official download; default: use the Hub's copy
        model: the model to start from: a folder or a Hub id
            In Python, also a loaded model or a (model, tokenizer) pair, which is not changed.
        recipe: auto suits the settings to the table's size; default: auto, or paper for a --task
        class_weights: balanced gives each class an equal share of the loss; default: on with --recipe auto
        early_stopping_patience: stop after this many validations without improvement
        max_length: truncate each example to this many tokens; default: the model's context length
        lora_rank: train LoRA adapters of this rank instead of all the weights
        fit_head: fit the linear layer alone before training; default: on with --recipe auto
        seeds: train once with each of these seeds, and keep the best model by validation
        lm_loss_weight: the weight of the auxiliary loss; default: 0, or 0.5 with --recipe paper
        transfer_layers: load only the embeddings and this many blocks; the rest start at random
        from_scratch: start from random weights, with the model's shape and vocabulary
        freeze_backbone: fit only the linear layer, which takes seconds
        max_train_samples: train on at most this many random rows, for a quick trial
        max_eval_samples: score at most this many random rows of each other split
    """
    path = output_path(output_dir)
    flags = without(options, ColumnOptions, TableOptions)
    earlier = find_earlier_run(path, flags.get("resume_from_checkpoint"), seed_folders(path))
    column_options = pick(ColumnOptions, options)
    table_options = pick(TableOptions, options)
    files = {"train": train_file, "validation": validation_file, "test": test_file}
    files = {split: file for split, file in files.items() if file is not None}

    with as_checkpoint(model) as checkpoint:
        initial_model = InitialModel(
            checkpoint,
            lm_loss_weight=lm_loss_weight,
            transfer_layers=transfer_layers,
            from_scratch=from_scratch,
            freeze_backbone=freeze_backbone,
            lora_rank=lora_rank,
        )

        default_recipe: RecipeName
        if task is not None:
            _refuse_table_options(files, transform, column_options, table_options)
            data = TaskData.from_task(task, data_dir)
            default_recipe = "paper"
        elif train_file is not None:
            refuse("goes with --task", data_dir=data_dir)
            transformation = TRANSFORMATIONS[transform] if transform else None
            data = load_user_data(transformation, files, table_options, column_options, earlier and earlier["settings"])
            default_recipe = "auto"
            if "label" not in data.splits["train"].column_names:
                refuse("needs labelled rows", seeds=seeds, from_scratch=from_scratch, recipe=recipe == "paper" or None)
                data = guess_labels(data, initial_model)
        else:
            raise ValueError("Pass either --train_file or --task.")

        job = FinetuningJob(
            data=data,
            initial_model=initial_model,
            recipe=Recipe(
                name=recipe or defaults_of(earlier).get("recipe", default_recipe),
                fit_head=fit_head,
                class_weights=class_weights,
                early_stopping_patience=early_stopping_patience,
            ),
            limits=Limits(
                max_train_samples=max_train_samples,
                max_eval_samples=max_eval_samples,
                max_length=max_length,
            ),
            flags=flags,
            input_files=list(files.values()),
        )
        if seeds is not None:
            return run_on_seeds(run_job, job, path, seeds)
        return run_job(job, path)


def run_job(job: FinetuningJob, path: Path, other_seeds: Sequence[Path] = ()) -> dict[str, Any]:
    """Run or resume a job in the folder `path`, and return what `all_results.json` then holds.

    Args:
        other_seeds: The folders of runs from which this one may differ only in its seed.
    """
    earlier = find_earlier_run(path, job.flags.get("resume_from_checkpoint"), other_seeds)
    job = job.continuing(earlier)
    args = job.training_arguments(path, earlier)
    data, held_out = job.split_data(args, earlier)

    with open_run_folder(args, job.input_files, score_files(data)) as folder:
        # Load the model.
        set_seed(args.seed)
        tokenizer = load_tokenizer(job.initial_model.checkpoint, task_tokens=True)
        set_cue(tokenizer, job.steps.cue)
        model = job.initial_model.load(data, job.recipe.default_lm_loss_weight, job.steps.cue)
        check_vocabulary(model.config, tokenizer)
        starting_weights = digest_weights(model)
        if job.steps.starts_task_tokens_as_words:
            start_as_words(model, tokenizer)

        # Turn the texts into token ids.
        tokenizer.model_max_length = job.max_length(tokenizer, model.config.max_position_embeddings)
        encoded = job.rows_to_learn(data).encode(tokenizer, tokenizer.model_max_length)

        # Check the run against what the folder holds.
        trainer = _make_trainer(job, model, tokenizer, args, encoded)
        record = job.record(trainer, encoded, starting_weights, earlier) | {"held_out": held_out}
        run = Run(trainer, folder, record, job.flags)
        run.begin(other_seeds)
        if folder.results is not None:
            return _score_added_splits(run, data, encoded)

        # Train, save and score.
        data.warn_of_weak_splits()
        results = _train_and_save(job, run, data)
        results |= _score(run, data, encoded, splits=[split for split in encoded if split != "train"])
        return run.finish(results)


def _make_trainer(
    job: FinetuningJob, model: Any, tokenizer: GPT1Tokenizer, args: FinetuningArguments, encoded: DatasetDict
) -> HeadTrainer:
    train_rows = encoded["train"]
    args.adapt_to(train_rows, job.data.metric, model.config.symmetric)
    if args.dataloader_drop_last and len(train_rows) < args.train_batch_size * args.world_size:
        raise ValueError(f"--dataloader_drop_last would leave none of the {len(train_rows)} training rows.")

    # Batches of rows with similar lengths need little padding.
    validation_rows = encoded.get("validation")
    if validation_rows is not None:
        validation_rows = validation_rows.select(length_order(validation_rows["input_ids"]))
    if job.steps.cross_validates and not model.config.lm_loss_weight:
        model.get_input_embeddings().requires_grad_(False)  # So few updates would hardly move them.

    class_weights = None
    if job.steps.weighs_classes:
        class_weights = balanced_weights(np.array(train_rows[:]["label"]), len(job.data.labels or ()))

    return HeadTrainer(
        model=job.initial_model.with_adapter(model),
        args=args,
        data_collator=job.data.transformation.collator(tokenizer),
        train_dataset=train_rows,
        eval_dataset=validation_rows,
        processing_class=tokenizer,
        problem=problem_of(job.data),
        class_weights=class_weights,
    )


def _train_and_save(job: FinetuningJob, run: Run, data: TaskData) -> dict[str, Any]:
    """Take the recipe's steps, and save the model. Return the figures of training, and any cross-validated scores."""
    logger.info(job.describe(run.args))
    metric = _main_metric(run.args, data)
    if job.steps.standardizes_scores and job.initial_model.has_head_for(data):
        steps.units_of(data).inverse().apply_to(run.trainer.model)

    fold_logits = None
    if job.steps.cross_validates or (job.steps.fits_head and run.checkpoint is None):
        fold_logits = steps.fit_head(job, run, data)
    results = steps.train(job, run) if job.steps.trains else {}
    results["train_samples"] = len(data.splits["train"])
    fold_logits = steps.correct_head(job, run, data, fold_logits, metric)

    run.save_model()
    if job.steps.trains:
        validated_metric = None if job.steps.cross_validates else metric
        curve = plot_learning_curve(run.trainer.state.log_history, "task_loss", validated_metric)
        run.folder.output.write(LEARNING_CURVE, curve.savefig)
    if fold_logits is not None and not data.has_guessed_labels:
        results |= score_folds(data, fold_logits, metric, run.folder.output, precedes_training=job.steps.trains)
    return results


def _score(run: Run, data: TaskData, encoded: DatasetDict, splits: list[str]) -> dict[str, Any]:
    """Score the model as it was saved, in the precision that validated it, and write its predictions."""
    if not splits:
        return {}
    args = run.args
    transformation = data.transformation
    model = load_weights(transformation.head, str(run.folder.path)).to(args.device)
    head = Head(model, run.trainer.processing_class, transformation.has_choices, transformation.name)
    metric = _main_metric(args, data)
    rows = {split: encoded[split] for split in splits}

    uses_fp16 = args.fp16 or args.fp16_full_eval
    uses_bf16 = args.bf16 or args.bf16_full_eval
    half_precision = torch.float16 if uses_fp16 else torch.bfloat16
    # Half precision could not tell one year from the next.
    uses_half_precision = (uses_fp16 or uses_bf16) and (data.problem_type != SCORES or data.task is not None)
    with torch.autocast(args.device.type, dtype=half_precision, enabled=uses_half_precision):
        results = score_head(head, data, rows, args.per_device_eval_batch_size, run.folder.output, metric)

    if data.task is None:
        results |= compare_with_tfidf(data, splits, results, metric)
    return results


def _score_added_splits(run: Run, data: TaskData, encoded: DatasetDict) -> dict[str, Any]:
    """Return the results of a finished run, with the scores of any test split that is new to it."""
    folder = run.folder
    assert folder.record is not None
    assert folder.results is not None
    settings = folder.record["settings"]
    added = [split for split in encoded if split != "train" and data_setting(split) not in settings]
    if not added:
        return folder.results

    folder.output.check(RUN_RECORD, RESULTS)
    for split in added:
        folder.output.check(*files_of(data, split))
        settings[data_setting(split)] = run.record["settings"][data_setting(split)]
    results = folder.write_results(folder.results | _score(run, data, encoded, added))
    folder.output.write_json(RUN_RECORD, folder.record)
    run.trainer.accelerator.wait_for_everyone()
    return results


def _main_metric(args: FinetuningArguments, data: TaskData) -> str:
    """Return the score that chooses the best model or, if the loss does, the task's own."""
    metric = str(args.metric_for_best_model).removeprefix("eval_")
    return data.metric if metric == "loss" else metric


def _refuse_table_options(
    files: Mapping[str, Any], transform: str | None, column_options: ColumnOptions, table_options: TableOptions
) -> None:
    reason = "has no part in a --task, which has its own files and transformation"
    if files:
        raise ValueError(f"--{next(iter(files))}_file {reason}.")
    refuse(reason, transform=transform, **asdict(column_options))
    check_options_apply(table_options, [])
