"""Fine-tune on the paper's tasks, and write the scores beside the paper's. Finished runs are skipped."""

from ..data.tasks.definitions import TASKS
from .common import Parser
from .experiment import parse_experiment


def run(argv: list[str]) -> None:
    _, experiment = parse_experiment(Parser("reproduce", __doc__), argv, list(TASKS))
    print(experiment.reproduce())
