"""Fine-tune with more and more pre-trained blocks, and plot the scores. Finished runs are skipped."""

from .common import Parser
from .experiment import parse_experiment


def run(argv: list[str]) -> None:
    parser = Parser("transfer", __doc__)
    parser.add_argument("--layers", nargs="+", type=int, help="numbers of blocks; default: each from 0 to all")
    flags, experiment = parse_experiment(parser, argv, ["mnli", "race"])
    print(experiment.sweep_layers(flags.layers))
