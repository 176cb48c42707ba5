"""The paper's recipes for the stock `Trainer`."""

from .arguments import FinetuningArguments
from .metrics import load_metric

__all__ = ["FinetuningArguments", "load_metric"]
