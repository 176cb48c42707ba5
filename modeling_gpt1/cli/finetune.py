"""Fine-tune GPT-1 with the paper's recipe, on one of its tasks or on your own table. Every flag of transformers'
TrainingArguments works too. The same command resumes an interrupted run."""

from ..data.tables.columns import ColumnOptions
from ..data.tables.labelled import load_user_data
from ..data.tables.readers import TableOptions
from ..data.task_data import TaskData
from ..data.tasks.definitions import TASKS
from ..data.transformations import TRANSFORMS
from ..training.arguments import FinetuningArguments
from ..training.finetuning import finetune
from ..training.start import Start
from .common import Parser, keep_freed_memory, print_results


def run(argv: list[str]) -> None:
    parser = Parser("finetune", __doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--task", help=", ".join(TASKS))
    source.add_argument("--train_file", help="CSV, TSV, JSON, JSON Lines, Parquet or Excel, or a Hub data set")
    parser.add_data_dir()
    parser.add_argument("--transform", choices=TRANSFORMS, help="what kind of task --train_file is")
    parser.add_argument("--validation_file", help="chooses the best epoch; default: a tenth of --train_file")
    parser.add_argument("--test_file", help="scored once, at the end")
    parser.add_sample_limits()
    flags, start, columns, reading, args = parser.parse(argv, Start, ColumnOptions, TableOptions, FinetuningArguments)

    files = {split: path for split in ("train", "validation", "test") if (path := getattr(flags, f"{split}_file"))}
    if flags.task is not None:
        if files or flags.transform:
            parser.error("a --task has its own transformation and files")
        data = TaskData.from_task(flags.task, flags.data_dir)
    elif flags.transform is None:
        parser.error(f"--train_file needs --transform, one of {', '.join(TRANSFORMS)}")
    else:
        data = load_user_data(flags.transform, files, reading, columns, args.seed)
    keep_freed_memory()
    print_results(finetune(data.sample(flags.max_train_samples, flags.max_eval_samples, args.seed), args, start))
