"""Solve a task with the language model alone, by the paper's heuristics. Given the folders of pre-training runs, it
scores each checkpoint and plots the scores against updates."""

from ..analysis.heuristics import HEURISTICS
from ..analysis.report import markdown_table
from ..analysis.zero_shot import zero_shot
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from .common import Parser, checkpoint, local_path, positive


def run(argv: list[str]) -> None:
    parser = Parser("zero-shot", __doc__)
    parser.add_argument(
        "--task", "--tasks", nargs="+", choices=HEURISTICS, default=list(HEURISTICS), help="default: all"
    )
    parser.add_argument(
        "--model",
        nargs="+",
        type=checkpoint,
        default=[RELEASED_MODEL],
        help="models or runs; default: the released weights",
    )
    parser.add_data_dir()
    parser.add_argument("--max_eval_samples", type=positive, help="score this many random rows of each split")
    parser.add_argument("--output_dir", type=local_path, help="for the results, the table and the figure")
    (flags,) = parser.parse(argv)
    print(markdown_table(zero_shot(flags.model, flags.task, flags.data_dir, flags.output_dir, flags.max_eval_samples)))
