"""Fits the linear layer to the fixed backbone before both train (Kumar et al. 2022).

A random layer sends the backbone a random direction, and in a short run the rate moves that layer very little.
"""

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn

from ..inference.head import Head, length_order
from .head_trainer import HeadTrainer

_USUAL_ROWS, _ROWS_PER_CLASS, _MOST_ROWS = 512, 16, 2048
_PENALTY = 50.0  # on the squared weights, beside the sum of the rows' losses: scikit-learn's C=0.01


def fit_head(trainer: HeadTrainer, rows: Dataset, has_choices: bool) -> None:
    """Fit on a sample of the encoded rows. It draws nothing from the global generators."""
    head = Head(trainer.model, trainer.processing_class, has_choices, None)
    batch_size = trainer.args.per_device_eval_batch_size
    sample_size = min(max(_USUAL_ROWS, _ROWS_PER_CLASS * len(head.names)), _MOST_ROWS)
    rows = rows.select(np.random.default_rng(trainer.args.seed).permutation(len(rows))[:sample_size])
    inputs = rows.select(length_order(rows["input_ids"]))[:]  # the order in which `logits` runs them
    labels, seen = torch.tensor(inputs.pop("label")), []
    # Under LoRA a copy of the layer trains.
    (layer,) = (x for x in head.model.classifier.modules() if isinstance(x, nn.Linear) and x.weight.requires_grad)
    with layer.register_forward_pre_hook(lambda _, args: seen.append(args[0].float().cpu())):
        is_missing = torch.from_numpy(head.logits(inputs, batch_size) < -torch.finfo(torch.float16).max)

    states, weight, bias = torch.cat(seen), *(torch.zeros(x.shape, requires_grad=True) for x in layer.parameters())
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, history_size=20, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits = (states @ weight.T + bias).view_as(is_missing).masked_fill(is_missing, -torch.inf)
        loss = trainer.weighted_losses(logits, labels).sum()
        loss = (loss + _PENALTY * (weight.square().sum() + bias.square().sum())) / len(labels)
        loss.backward()
        return loss

    optimizer.step(objective)
    layer.load_state_dict({"weight": weight, "bias": bias})
