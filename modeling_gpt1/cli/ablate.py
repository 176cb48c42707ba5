"""Run the paper's ablations, and write the scores beside the paper's. Finished runs are skipped."""

from ..analysis.experiments import ABLATIONS, GLUE
from .common import Parser, checkpoint
from .experiment import parse_experiment


def run(argv: list[str]) -> None:
    parser = Parser("ablate", __doc__)
    parser.add_argument("--variants", nargs="+", choices=ABLATIONS, help="default: all, but lstm only with its model")
    parser.add_argument("--lstm_model", type=checkpoint, help="the result of `gpt1 pretrain --config lstm`")
    flags, experiment = parse_experiment(parser, argv, GLUE)
    variants = flags.variants or [name for name in ABLATIONS if name != "lstm" or flags.lstm_model]
    print(experiment.ablate(variants, flags.lstm_model))
