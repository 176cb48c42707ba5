"""The optimizer and schedule that `Trainer` builds from the arguments, for loops that do without it."""

from torch import nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler
from transformers import TrainingArguments, get_scheduler

from .arguments import FastArguments
from .muon import Muon


def make_optimizer(model: nn.Module, args: TrainingArguments, updates: int) -> tuple[Optimizer, LRScheduler]:
    """Fused Adam, or `Muon` for `FastArguments`. Biases and norm gains do not decay. Step the schedule each update."""
    optimizer = make_muon(model, args) if isinstance(args, FastArguments) else _make_adam(model, args)
    warmup = args.get_warmup_steps(updates)
    return optimizer, get_scheduler(args.lr_scheduler_type, optimizer, warmup, updates, args.lr_scheduler_kwargs)


def make_muon(model: nn.Module, args: TrainingArguments) -> Muon:
    return Muon(model, args.learning_rate, (args.adam_beta1, args.adam_beta2), args.adam_epsilon, args.weight_decay)


def _make_adam(model: nn.Module, args: TrainingArguments) -> AdamW:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": args.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return AdamW(groups, args.learning_rate, (args.adam_beta1, args.adam_beta2), args.adam_epsilon, fused=True)
