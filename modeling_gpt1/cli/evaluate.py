"""Score a fine-tuned model on one of the paper's tasks, or on a labelled table."""

import tempfile
from dataclasses import replace

from transformers import TrainingArguments

from ..data.tables.columns import ColumnOptions
from ..data.tables.labelled import load_labelled_file
from ..data.tables.readers import TableOptions, open_table
from ..data.task_data import TaskData
from ..data.tasks.definitions import TASKS, get_task
from ..training.start import best_device
from ..training.trained import TrainedHead
from .common import Parser, checkpoint, local_path, positive, print_results


def run(argv: list[str]) -> None:
    parser = Parser("evaluate", __doc__)
    parser.add_argument("--model", type=checkpoint, required=True, help="a folder or a Hub id")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--task", help=", ".join(TASKS))
    source.add_argument("--input_file", "--validation_file", help="CSV, TSV, JSON, JSON Lines, Parquet or Excel")
    parser.add_data_dir()
    parser.add_argument("--split", choices=["validation", "test"], help="default: both")
    parser.add_argument("--max_eval_samples", type=positive, help="for a trial: score this many rows of each split")
    parser.add_argument("--per_device_eval_batch_size", type=positive, default=32)
    parser.add_argument("--output_dir", type=local_path, help="for the results, pictures and GLUE submissions")
    flags, columns, reading = parser.parse(argv, ColumnOptions, TableOptions)

    head = TrainedHead.load(flags.model)
    if flags.task is not None:
        splits = [
            name
            for name in ("validation", *get_task(flags.task).files)
            if name.startswith(flags.split or ("validation", "test"))
        ]
        data = head.fit_labels(TaskData.from_task(flags.task, flags.data_dir, set(splits)))
        if flags.output_dir is None:  # with nowhere to write predictions, only labelled splits are worth the time
            data = replace(data, splits={k: v for k, v in data.splits.items() if "label" in v.column_names})
        if not data.splits:
            raise ValueError(f"The test labels of {flags.task} are not public. Pass --output_dir to get predictions.")
    else:
        table = open_table(flags.input_file, reading)
        data = load_labelled_file(table, head.transform(table, columns), head.labels, head.columns, columns)
    with tempfile.TemporaryDirectory() as unused:
        batch_size, on_cpu = flags.per_device_eval_batch_size, best_device().type == "cpu"
        args = TrainingArguments(unused, per_device_eval_batch_size=batch_size, use_cpu=on_cpu)
        print_results(head.evaluate(data.sample(None, flags.max_eval_samples, args.seed), args, flags.output_dir))
