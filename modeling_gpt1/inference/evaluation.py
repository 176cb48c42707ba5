"""Scores a fine-tuned model on a user's labelled rows or on one of the paper's tasks."""

import logging
import math
import os
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any, Literal, Unpack

import numpy as np
from accelerate import PartialState
from accelerate.utils import gather_object
from datasets import Dataset, DatasetDict
from tqdm.auto import tqdm
from transformers.trainer_utils import speed_metrics

from ..data.columns import ColumnOptions
from ..data.keywords import LabelKeywords
from ..data.labels import Target
from ..data.tables import Table, TableOptions, TableSource, check_options_apply, open_table
from ..data.task_data import TaskData
from ..data.tasks.definitions import get_task
from ..data.transformations import SCORES, Transform
from ..data.user_data import load_labelled_table
from ..loading.models import Model
from ..metrics.results import RESULTS, files_of, write_split
from ..metrics.split_scores import prefix_of, score_split
from ..support.interface import PathLike, Positive, pick, refuse, subcommand
from ..support.outputs import RUN_RECORD, OutputFolder, claim, is_first_process
from .head import Head

logger = logging.getLogger(__name__)

_SAMPLE_SEED = 42
_ROWS_PER_CHUNK = 4096


@subcommand(ColumnOptions, TableOptions, validation_file="input_file")
def evaluate(
    model: Model,
    input_file: TableSource | None = None,
    *,
    task: str | None = None,
    data_dir: PathLike | None = None,
    split: Literal["validation", "test"] | None = None,
    output_dir: PathLike | None = None,
    max_eval_samples: Positive | None = None,
    per_device_eval_batch_size: Positive = 32,
    transform: Transform | None = None,
    **options: Unpack[LabelKeywords],
) -> dict[str, Any]:
    """Score a fine-tuned model on labelled rows, or on one of the paper's tasks.

    It returns the scores, named as `finetune` names them. Those of `input_file` start with `eval_`.

    Args:
        model: a folder, a Hub id or a PEFT adapter
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        input_file: labelled rows, as CSV, TSV, JSON, JSON Lines, Parquet or Excel
            Or a DataFrame, a Dataset or a list of rows.
        task: one of the paper's tasks, such as rte, instead of a file
        data_dir: the folder of the task's official download; default: use the Hub
        split: which of the task's splits to score; default: both
        output_dir: where to save the scores, predictions, plots and GLUE submissions
        max_eval_samples: score only this many random rows of each split
        per_device_eval_batch_size: rows in a batch
        transform: the input transformation, if the checkpoint does not record it
    """
    column_options = pick(ColumnOptions, options)
    table_options = pick(TableOptions, options)
    if (task is None) == (input_file is None):
        raise ValueError("Pass either --input_file or --task.")
    if task is None:
        refuse("goes with --task", data_dir=data_dir, split=split)
    else:
        refuse("has no part in a --task, which has its own", transform=transform, **asdict(column_options))
        check_options_apply(table_options, [])

    output = nullcontext() if output_dir is None else claim(output_dir, [input_file])
    with output as folder:
        if folder:
            check_no_run(folder)

        if task is None:
            table = open_table(input_file, table_options, "the input")
            check_options_apply(table_options, [table])
            head = Head.load(model, transform)
            data = _load_table(table, head, column_options)
        else:
            head = Head.load(model, get_task(task).transform)
            data = _load_task(task, data_dir, split, keep_unlabelled=folder is not None)

        data = data.sample(None, max_eval_samples, _SAMPLE_SEED)
        if not data.splits:
            raise ValueError(
                f"The test labels of {task} are not public. For predictions, pass --output_dir and no "
                "--max_eval_samples."
            )
        return _score_all(head, data, per_device_eval_batch_size, folder)


def _score_all(head: Head, data: TaskData, batch_size: int, folder: OutputFolder | None) -> dict[str, Any]:
    """Score every split, and save the results if there is a folder."""
    if folder:  # A file that may not be overwritten stops the work before it starts.
        folder.check(RESULTS)
        for split in data.splits:
            folder.check(*files_of(data, split))

    output_order = _match_outputs_to_task(head, data)
    encoded = data.encode(head.tokenizer, head.max_length)
    scores = score_head(head, data, encoded, batch_size, folder, data.metric, output_order)
    results = dict(sorted(scores.items()))
    if folder:
        folder.write_json(RESULTS, results)
    return results


def score_head(
    head: Head,
    data: TaskData,
    encoded: Mapping[str, Dataset],
    batch_size: int,
    folder: OutputFolder | None,
    judged_by: str,
    output_order: list[int] | None = None,
) -> dict[str, Any]:
    """Run a head on each of the `encoded` splits of `data`, and return the scores.

    Args:
        folder: It gets each split's predictions and plot.
        judged_by: The metric in which the head should beat the majority baseline.
        output_order: For each of the data's classes, the index of the head's output, if their orders differ.
    """
    results: dict[str, Any] = {}
    for split, rows in encoded.items():
        start_time = time.time()
        logits = _distributed_logits(head, rows, batch_size)
        if output_order is not None:
            logits = logits[:, output_order]
        num_batches = math.ceil(len(rows) / batch_size)
        speed = speed_metrics(prefix_of(split), start_time, num_samples=len(rows), num_steps=num_batches)

        if "label" in data.splits[split].column_names:
            results.update(score_split(data, split, logits, judged_by))
            results.update(speed)
        if folder and folder.is_writer:
            write_split(data, split, logits, folder)
    return results


def check_no_run(folder: OutputFolder) -> None:
    """Raise if a folder belongs to a training run."""
    if (folder.path / RUN_RECORD).exists():
        raise FileExistsError(
            f"{folder.path} holds a run, whose results this would overwrite. Use another --output_dir."
        )


def _load_table(table: Table, head: Head, options: ColumnOptions) -> TaskData:
    """Read a table's texts and labels as the head was trained to see them."""
    if head.problem_type != SCORES:
        target = Target(head.problem_type, head.names)
    elif len(head.names) == 1:
        target = Target(SCORES, None)
    else:
        raise ValueError(f"The model gives {len(head.names)} scores for a row, and there is one label.")
    return load_labelled_table(table, head.transformation(table, options), target, head.columns, options)


def _load_task(task: str, data_dir: PathLike | None, split: str | None, keep_unlabelled: bool) -> TaskData:
    """Load a task's validation and test splits. `test` also stands for MNLI's `test_mismatched`."""
    kinds = (split,) if split else ("validation", "test")
    names = {name for name in ("validation", *get_task(task).files) if name.startswith(kinds)}
    data = TaskData.from_task(task, data_dir, names)
    if keep_unlabelled:
        return data
    labelled = {name: rows for name, rows in data.splits.items() if "label" in rows.column_names}
    return replace(data, splits=DatasetDict(labelled))


def _match_outputs_to_task(head: Head, data: TaskData) -> list[int] | None:
    """Return the index of the head's output for each of a task's classes. None keeps their order."""
    if data.task is None or head.has_choices:
        return None
    task_labels = data.labels or ("score",)
    if head.problem_type == data.problem_type and len(head.names) == len(task_labels):
        if data.problem_type == SCORES:
            return None
        head_labels = [name.casefold() for name in head.names]
        if set(head_labels) == set(task_labels):
            return [head_labels.index(name) for name in task_labels]
        if all(name in (f"LABEL_{index}", str(index)) for index, name in enumerate(head.names)):
            listed = ", ".join(task_labels)
            logger.info(f"The model's classes have no names. Taking them for {listed}, in this order.")
            return None
    raise ValueError(
        f"The model's labels are {list(head.names[:20])}, and those of {data.task} are {list(task_labels)}."
    )


def _distributed_logits(head: Head, rows: Dataset, batch_size: int) -> np.ndarray:
    """Return the logits of all rows. Under `torchrun`, each process computes its share."""
    world_size = int(os.environ.get("WORLD_SIZE", "1"))
    if world_size == 1 or len(rows) < world_size:
        return _logits(head, rows, batch_size)

    is_on_cpu = head.model.device.type == "cpu"
    state = PartialState(cpu=is_on_cpu)
    if not is_on_cpu:
        head.model.to(state.device)
    share = rows.shard(state.num_processes, state.process_index, contiguous=True)
    return np.concatenate(gather_object([_logits(head, share, batch_size)]))


def _logits(head: Head, rows: Dataset, batch_size: int) -> np.ndarray:
    disable = None if is_first_process() else True  # With None, tqdm draws only on a terminal.
    with tqdm(desc="Scoring", total=len(rows), delay=1, leave=False, disable=disable) as progress:
        chunks = [head.logits(chunk, batch_size, progress.update) for chunk in rows.iter(_ROWS_PER_CHUNK)]
    return np.concatenate(chunks)
