"""Corrects a trained head so that its probabilities come true as often as they say.

Training makes a head too sure of itself, and class weights make it overstate the rare classes. So the logits are
scaled (Guo et al. 2017), and the logarithms of the weights are taken off them (Menon et al. 2021). Both go into the
linear layer, so that every program that loads the model gets them.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..inference.head import Head
from ..metrics.problems import LabelSets, Problem
from .head_trainer import HeadTrainer

# Two numbers are fitted to the validation rows, which may be very few. So each has a normal prior.
_PRIOR_SPREAD = 0.5
_USUAL_MARGIN = 2.5  # between the two highest logits of a calibrated head that has trained on a small table
_MOST_ROWS = 2048


@torch.no_grad()
def calibrate(trainer: HeadTrainer, has_choices: bool) -> None:
    """Fit the correction to the validation rows, and change the model's linear layer by it."""
    rows = trainer.eval_dataset
    sample = rows.select(np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]))
    inputs = {name: values for name, values in sample[:].items() if name != "group"}
    labels = torch.tensor(inputs.pop("label"))
    head = Head(trainer.model, trainer.processing_class, has_choices, None)
    logits = torch.from_numpy(head.logits(inputs, trainer.args.per_device_eval_batch_size))

    lean = _lean_towards_rare_classes(trainer.class_weights)
    scale, share = _fit(trainer.problem, logits, labels, lean)
    layer = trainer.model.classifier
    layer.weight.mul_(scale)
    layer.bias.mul_(scale).sub_(share * lean.to(layer.bias.device))


def _lean_towards_rare_classes(class_weights: Tensor | None) -> Tensor:
    """Return what the weights add to the logits of a model that has learned the true probabilities."""
    if class_weights is None:
        return torch.zeros(1)
    if class_weights.ndim == 1:
        return class_weights.log()
    when_absent, when_present = class_weights.log()
    return when_present - when_absent


def _mean_margin(problem: Problem, logits: Tensor) -> float:
    """Return how sure the head is: how far its answers lead the next likeliest."""
    if isinstance(problem, LabelSets):
        return logits.abs().amin(dim=1).mean().item()
    ranked = F.pad(logits, (0, 1), value=-torch.inf).sort(dim=1, descending=True).values
    margins = ranked[:, 0] - ranked[:, 1]
    return margins[margins.isfinite()].mean().nan_to_num().item()  # A single choice has no margin.


def _fit(problem: Problem, logits: Tensor, labels: Tensor, lean: Tensor) -> tuple[float, float]:
    """Return the likeliest scale, and the share of `lean` to take off. Rows that were learned by heart need less."""
    is_missing = logits < -torch.finfo(torch.float16).max  # a choice that a row does not offer
    margin = _mean_margin(problem, logits.masked_fill(is_missing, -torch.inf))
    expected_log_scale = math.log(_USUAL_MARGIN / margin) if margin > _USUAL_MARGIN else 0.0
    logits = logits.masked_fill(is_missing, 0)
    log_scale = torch.tensor(expected_log_scale, requires_grad=True)
    share = torch.tensor(0.0, requires_grad=True)
    optimizer = torch.optim.LBFGS([log_scale, share], max_iter=50, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        corrected = (log_scale.exp() * logits - share * lean).masked_fill(is_missing, -torch.inf)
        loss = problem.losses(corrected, labels).sum() * labels[0].numel()  # each of several labels counts in full
        loss += ((log_scale - expected_log_scale).square() + share.square()) / (2 * _PRIOR_SPREAD**2)
        loss.backward()
        return loss

    optimizer.step(objective)
    return log_scale.exp().item(), share.item()
