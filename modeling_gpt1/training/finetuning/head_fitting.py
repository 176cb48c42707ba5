"""Fits a head's linear layer to the states of a fixed backbone, before the blocks train (Kumar et al., 2022).

A random layer would push the backbone in a random direction, and a short run hardly moves that layer.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...inference.head import Head, length_order
from ..trainer import is_missing_choice
from .head_trainer import HeadTrainer

_L2_PENALTY = 50.0  # It is added to the sum of the rows' losses, so it equals scikit-learn's C=0.01.


def linear_layer(model: Any) -> nn.Linear:
    """Return the head's layer or, under LoRA, the copy of it that trains."""
    layers = [module for module in model.classifier.modules() if isinstance(module, nn.Linear)]
    return max(layers, key=lambda layer: layer.weight.requires_grad)


def read_states(head: Head, examples: Mapping[str, Sequence[Any]], batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return what the linear layer reads, as (rows, hidden) or (rows, choices, hidden), and the logits."""
    recorded: list[Tensor] = []
    with linear_layer(head.model).register_forward_pre_hook(lambda _, args: recorded.append(args[0].float().cpu())):
        logits = head.logits(examples, batch_size)
    return torch.cat(recorded).numpy()[length_order(examples["input_ids"]).argsort()], logits


def fit_cautiously(head: Head, examples: Mapping[str, Sequence[Any]], trainer: HeadTrainer) -> None:
    """Minimize the trainer's own loss under a strong penalty.

    The frozen state of `<extract>` says little about a pair, so a closer fit would start training from noise.
    """
    states, first_logits = map(torch.from_numpy, read_states(head, examples, trainer.args.per_device_eval_batch_size))
    is_missing = is_missing_choice(first_logits)  # (rows, outputs)
    labels = torch.tensor(examples["label"])
    # Similarity sums the states of two orders. That doubles them, which would weaken the penalty fourfold.
    summed_states = 2 if head.model.config.symmetric else 1

    layer = linear_layer(head.model)
    weight = torch.zeros(layer.weight.shape, requires_grad=True)
    bias = torch.zeros(layer.bias.shape, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, history_size=20, line_search_fn="strong_wolfe")

    def compute_gradient() -> Tensor:
        optimizer.zero_grad()
        logits = (states @ weight.T + bias).view_as(is_missing).masked_fill(is_missing, -torch.inf)
        penalty = _L2_PENALTY * ((summed_states * weight).square().sum() + bias.square().sum())
        loss = (trainer.weighted_losses(logits, labels).sum() + penalty) / len(labels)
        loss.backward()
        return loss

    optimizer.step(compute_gradient)
    layer.load_state_dict({"weight": weight, "bias": bias})
