"""Fine-tune GPT-1 with the paper's recipe. Every flag of transformers' TrainingArguments works too."""

from ..data.task_data import TaskData
from ..data.tasks import TASKS
from ..training.arguments import FinetuningArguments
from ..training.finetuning import finetune
from .common import Parser, print_results


def run(argv: list[str]) -> None:
    parser = Parser("finetune", __doc__, FinetuningArguments)
    parser.add_model()
    parser.add_argument("--task", required=True, help=", ".join(TASKS))
    parser.add_argument("--data_dir", help="the task's official download, or its parent; default: the Hub's copy")
    flags, args = parser.parse_with_arguments(argv)
    print_results(finetune(TaskData.from_task(flags.task, flags.data_dir), args, flags.model))
