"""Scores a fine-tuned head on a task or on labelled rows."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np
from accelerate import PartialState
from accelerate.utils import gather_object
from datasets import Dataset, DatasetDict
from tqdm.auto import tqdm
from transformers.trainer_utils import speed_metrics

from ..data.keywords import LabelKeywords
from ..data.tables.columns import ColumnOptions
from ..data.tables.labelled import Rows, Target, load_labelled_table
from ..data.tables.readers import TableOptions, check_heeded, open_table
from ..data.task_data import TaskData
from ..data.tasks.definitions import get_task
from ..data.transformations import SCORES, Transform
from ..loading.models import Model
from ..metrics.results import RESULTS, files_of, prefix_of, score_split, write_split
from ..support.interface import PathLike, Positive, pick, refuse, subcommand
from ..support.outputs import RUN_RECORD, OutputFolder, claim, is_first_process
from .head import Head

logger = logging.getLogger(__name__)

_SAMPLE_SEED = 42


@subcommand(ColumnOptions, TableOptions, validation_file="input_file")
def evaluate(
    model: Model,
    input_file: Rows | None = None,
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
        input_file: CSV, TSV, JSON, JSON Lines, Parquet or Excel
            Or a DataFrame, a Dataset or a list of rows.
        task: in place of a file, one of the paper's tasks, such as rte
        data_dir: the task's official download, or its parent; default: the Hub's copy
        split: the task's validation or test split; default: both
        output_dir: for the scores, the predictions, pictures and GLUE submissions
        max_eval_samples: for a trial, score this many random rows of each split
        per_device_eval_batch_size: rows in one pass
        transform: for a checkpoint that does not record its transformation
    """
    columns = pick(ColumnOptions, options)
    how = pick(TableOptions, options)
    if (task is None) == (input_file is None):
        raise ValueError("Pass either --input_file or --task.")
    if task is None:
        refuse("goes with --task", data_dir=data_dir, split=split)
    else:
        refuse("has no part in a --task, which has its own", transform=transform, **vars(columns))
    table = None if input_file is None else open_table(input_file, how, "the input")
    check_heeded(how, [table] if table else [])

    with nullcontext() if output_dir is None else claim(output_dir, [input_file]) as folder:
        if folder:
            check_no_run(folder)
        if table:
            head = Head.load(model, transform)
            names = None if head.problem_type == SCORES else head.names
            if names is None and len(head.names) > 1:
                raise ValueError(f"The model gives {len(head.names)} scores for a row, and there is one label column.")
            target, transformation = Target(head.problem_type, names), head.transformation(table, columns)
            data = load_labelled_table(table, transformation, target, head.columns, columns)
        else:
            head = Head.load(model, get_task(str(task)).transform)
            data = _task_splits(str(task), data_dir, split, wants_submissions=folder is not None)
        data = data.sample(None, max_eval_samples, _SAMPLE_SEED)
        if not data.splits:
            raise ValueError(
                f"The test labels of {task} are not public. For predictions, pass --output_dir and no "
                "--max_eval_samples."
            )
        return _evaluate(head, data, per_device_eval_batch_size, folder)


def check_no_run(folder: OutputFolder) -> None:
    if (folder.path / RUN_RECORD).exists():
        raise FileExistsError(
            f"{folder.path} holds a run, whose results this would overwrite. Use another --output_dir."
        )


def _task_splits(task: str, data_dir: PathLike | None, split: str | None, wants_submissions: bool) -> TaskData:
    wanted = {
        name for name in ("validation", *get_task(task).files) if name.startswith(split or ("validation", "test"))
    }
    data = TaskData.from_task(task, data_dir, wanted)
    kept = {name: rows for name, rows in data.splits.items() if wants_submissions or "label" in rows.column_names}
    return replace(data, splits=DatasetDict(kept))


def _outputs_for(head: Head, data: TaskData) -> list[int] | slice:
    """Which of the head's outputs stands for each of a task's classes."""
    ours, theirs = head.names, data.labels or ("score",)
    if data.task is None or head.has_choices:
        return slice(None)
    if head.problem_type == data.problem_type and len(ours) == len(theirs):
        spellings = [name.casefold() for name in ours]
        if set(spellings) == set(theirs):
            return [spellings.index(name) for name in theirs]
        if data.labels is None:
            return slice(None)
        if all(name.removeprefix("LABEL_") == str(index) for index, name in enumerate(ours)):
            logger.warning(f"The model's classes have no names. Taking them for {', '.join(theirs)}, in this order.")
            return slice(None)
    raise ValueError(f"The model's labels are {list(ours[:20])}, and those of {data.task} are {list(theirs)}.")


def _evaluate(head: Head, data: TaskData, batch_size: int, folder: OutputFolder | None) -> dict[str, Any]:
    if folder:
        files = [RESULTS, *(name for split in data.splits for name in files_of(data, split))]
        if folder.find(RESULTS) and folder.find("*_confusion.png", "*_scatter.png"):  # as we have always left them
            folder.adopt(*(name for name in files if not name.endswith(".csv")))
        folder.check(*files)
    outputs = _outputs_for(head, data)
    encoded = data.encode(head.tokenizer, head.max_length)
    results = dict(sorted(score_head(head, data, encoded, batch_size, folder, data.metric, outputs).items()))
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
    outputs: list[int] | slice = slice(None),
) -> dict[str, Any]:
    """The scores of the `encoded` splits. `folder` gets their predictions and pictures."""
    results: dict[str, Any] = {}
    for split, rows in encoded.items():
        start = time.time()
        logits = _shared_logits(head, rows, batch_size)[:, outputs]
        speed = speed_metrics(prefix_of(split), start, len(rows), -(-len(rows) // batch_size))
        if scores := score_split(data, split, logits, judged_by):
            results |= scores | speed
        if folder and folder.is_writer:
            write_split(data, split, logits, folder)
    return results


def _shared_logits(head: Head, rows: Dataset, batch_size: int) -> np.ndarray:
    """Under a launcher, each process computes its part."""
    rows, state = rows.select_columns([name for name in rows.column_names if name not in ("label", "group")]), None
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and len(rows) >= int(os.environ["WORLD_SIZE"]):
        state = PartialState(cpu=head.model.device.type == "cpu")
        rows = rows.shard(state.num_processes, state.process_index, contiguous=True)
        head.model.to(state.device if head.model.device.type != "cpu" else "cpu")
    with tqdm(desc="Scoring", total=len(rows), delay=1, leave=False, disable=not is_first_process() or None) as bar:
        logits = np.concatenate([head.logits(chunk, batch_size, bar.update) for chunk in rows.iter(4096)])
    return np.concatenate(gather_object([logits])) if state else logits
