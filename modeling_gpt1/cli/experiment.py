"""The flags that `reproduce`, `ablate` and `transfer` share."""

import argparse
from collections.abc import Sequence

from ..analysis.experiments import Experiment
from ..data.task_data import TaskData
from ..data.tasks.definitions import TASKS
from ..training.arguments import FinetuningArguments
from ..training.start import Start
from .common import Parser, keep_freed_memory


def parse_experiment(parser: Parser, argv: list[str], tasks: Sequence[str]) -> tuple[argparse.Namespace, Experiment]:
    """All the data is read here, so that a missing file does not stop the work hours later."""
    parser.add_argument(
        "--tasks", "--task", nargs="+", choices=TASKS, default=tasks, metavar="TASK", help=f"default: {' '.join(tasks)}"
    )
    parser.add_model()
    parser.add_data_dir()
    parser.add_sample_limits()
    flags, args = parser.parse(argv, FinetuningArguments)
    limits = (flags.max_train_samples, flags.max_eval_samples, args.seed)
    data = {task: TaskData.from_task(task, flags.data_dir).sample(*limits) for task in flags.tasks}
    keep_freed_memory()
    return flags, Experiment(data, args, Start(flags.model))
