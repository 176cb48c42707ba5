"""The paper's recipes for the stock `Trainer`, or for a loop of your own."""

from .arguments import FinetuningArguments, PretrainingArguments
from .metrics import load_metric
from .optimization import make_optimizer
from .start import new_config

__all__ = ["FinetuningArguments", "PretrainingArguments", "load_metric", "make_optimizer", "new_config"]
