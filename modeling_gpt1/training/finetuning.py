"""`finetune`: from a task or a table to a saved model and its scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from ..data.tables.columns import ColumnOptions
from ..data.tables.labelled import Rows, load_user_data
from ..data.tables.readers import TableOptions, check_heeded
from ..data.task_data import TaskData
from ..data.transformations import TRANSFORMATIONS, Transform
from ..loading.models import Model, as_checkpoint
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..runs.migrations import rules_of
from ..runs.records import run_to_follow
from ..support.interface import PathLike, Positive, pick, refuse, subcommand, without
from ..support.outputs import output_path
from .arguments import FinetuningArguments
from .initial_model import InitialModel
from .keywords import FinetuneKeywords
from .recipes import Recipe
from .seeds import run_seeds
from .task_run import TaskRun


@subcommand(ColumnOptions, TableOptions, training=FinetuningArguments)
def finetune(
    train_file: Rows | None = None,
    output_dir: PathLike | None = None,
    *,
    transform: Transform | None = None,
    validation_file: Rows | None = None,
    test_file: Rows | None = None,
    task: str | None = None,
    data_dir: PathLike | None = None,
    model: Model = RELEASED_MODEL,
    recipe: Recipe | None = None,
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
        train_file: CSV, TSV, JSON, JSON Lines, Parquet or Excel, or a Hub data set
            Or a DataFrame, a Dataset or a list of rows, as the other two files may be.
        output_dir: required: the folder for the model and its results
        transform: classification, entailment, similarity or multiple_choice; default: by the columns
        validation_file: chooses the best epoch; default: a tenth of the training rows
        test_file: scored once, at the end
        task: in place of these files, one of the paper's tasks, such as rte
        data_dir: the task's official download, or its parent; default: the Hub's copy
        model: a folder or a Hub id
            Or a loaded model or a (model, tokenizer) pair, which is copied and stays as it is.
        recipe: auto suits the settings to the table; default: auto, and paper for a --task
        class_weights: balanced gives every class the same share of the loss; default: with --recipe auto
        early_stopping_patience: stop after this many validations without a better one
        max_length: cut each example to this many tokens; default: the context
        lora_rank: train LoRA adapters of this rank
        fit_head: first fit the linear layer alone, for a steadier start; default: with --recipe auto
        seeds: a run for each of these; the best by validation is kept
        lm_loss_weight: of the auxiliary loss, which 0 drops; default: 0, and 0.5 with --recipe paper
        transfer_layers: load the embeddings and this many blocks; the others start anew
        from_scratch: no pre-training: take only the shape and the vocabulary
        freeze_backbone: train the linear layer alone
        max_train_samples: for a trial, train on this many random rows
        max_eval_samples: for a trial, score this many of each other split
    """
    path = output_path(output_dir)
    columns = pick(ColumnOptions, options)
    how = pick(TableOptions, options)
    training = without(options, ColumnOptions, TableOptions)
    sources = {"train": train_file, "validation": validation_file, "test": test_file}
    sources = {split: source for split, source in sources.items() if source is not None}
    rules = rules_of(run_to_follow(path, training, sorted(path.glob("seed-*"))))
    with as_checkpoint(model) as checkpoint:
        start = InitialModel(
            checkpoint,
            lm_loss_weight=lm_loss_weight,
            transfer_layers=transfer_layers,
            from_scratch=from_scratch,
            freeze_backbone=freeze_backbone,
            lora_rank=lora_rank,
        )
        if task is not None:
            own = {f"{split}_file": True for split in sources} | {"transform": transform} | vars(columns)
            refuse("has no part in a --task, which has its own files and transformation", **own)
            check_heeded(how, [])
            data = TaskData.from_task(task, data_dir)
        elif train_file is None:
            raise ValueError("Pass either --train_file or --task.")
        else:
            refuse("goes with --task", data_dir=data_dir)
            if not rules.reads_text_pair:
                columns = replace(columns, text_pair_column=None)
            transformation = TRANSFORMATIONS[transform] if transform else None
            data = load_user_data(transformation, sources, how, columns, rules.labels)
        recipe = recipe or rules.recipe or ("auto" if task is None else "paper")
        run = TaskRun(
            data,
            start,
            training=training,
            inputs=[*sources.values()],
            max_train_samples=max_train_samples,
            max_eval_samples=max_eval_samples,
            max_length=max_length,
            class_weights=class_weights,
            early_stopping_patience=early_stopping_patience,
            fit_head=fit_head,
            recipe=recipe,
        )
        return run.run(path) if seeds is None else run_seeds(run, seeds, path)
