"""The optimizer and schedule that `Trainer` builds from the arguments, for loops that do without it."""

from torch import nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import LRScheduler
from transformers import TrainingArguments, get_scheduler


def make_optimizer(model: nn.Module, args: TrainingArguments, updates: int) -> tuple[AdamW, LRScheduler]:
    """Fused Adam, with decoupled decay on all but biases and norm gains. Step the schedule once per update."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": args.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = AdamW(groups, args.learning_rate, (args.adam_beta1, args.adam_beta2), args.adam_epsilon, fused=True)
    warmup = args.get_warmup_steps(updates)
    return optimizer, get_scheduler(args.lr_scheduler_type, optimizer, warmup, updates, args.lr_scheduler_kwargs)
