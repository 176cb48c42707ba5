"""The training recipes, for `Trainer` or for a loop of your own."""

from typing import TYPE_CHECKING

from ..support.imports import on_first_use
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

# `load_metric` loads on first use: it brings the `evaluate` library, which no training command needs.
if TYPE_CHECKING:
    from ..metrics.paper import load_metric
else:
    __getattr__ = on_first_use(__name__, {"load_metric": ".metrics.paper"})
