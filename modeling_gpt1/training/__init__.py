"""The training recipes, for `Trainer` or for a loop of your own."""

from typing import TYPE_CHECKING, Any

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

    def __getattr__(name: str) -> Any:
        if name != "load_metric":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ..metrics.paper import load_metric

        return load_metric
