"""The training recipes, for `Trainer` or for a loop of your own."""

from ..metrics.paper import load_metric
from .arguments import FastArguments, FinetuningArguments, PretrainingArguments
from .model_shapes import new_config
from .optimizers import make_optimizer
from .trainer import GPT1Trainer

__all__ = [
    "FastArguments",
    "FinetuningArguments",
    "GPT1Trainer",
    "PretrainingArguments",
    "load_metric",
    "make_optimizer",
    "new_config",
]
