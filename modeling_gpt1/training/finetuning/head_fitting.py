"""Fits a head's linear layer on a fixed backbone: `fit_head` before training, and `calibrate` after it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.nn import functional as F

from ...inference.head import Head, length_order
from ...metrics.problems import LabelSets, Problem
from ..trainer import is_missing_choice
from .head_trainer import HeadTrainer

_MIN_ROWS = 512
_ROWS_PER_CLASS = 16
_MAX_ROWS = 2048
_L2_PENALTY = 50.0  # It is added to the sum of the rows' losses, so it equals scikit-learn's C=0.01.

# Calibration fits two numbers to the validation rows, which may be very few. So each has a normal prior.
_PRIOR_STD = 0.5
# A calibrated head that trained on a small table has about this between its top two logits.
_TYPICAL_MARGIN = 2.5


def fit_head(trainer: HeadTrainer, rows: Dataset, has_choices: bool) -> None:
    """Fit the linear layer to a sample of the encoded rows, before training (Kumar et al., 2022).

    A random layer would push the backbone in a random direction, and a short run hardly moves that layer.
    This draws nothing from the global random generators.
    """
    head = Head(trainer.model, trainer.processing_class, has_choices, None)
    sample_size = min(max(_MIN_ROWS, _ROWS_PER_CLASS * len(head.names)), _MAX_ROWS)
    sample = rows.select(_random_indices(len(rows), sample_size, seed=trainer.args.seed))
    # `Head.logits` runs the rows in this order, so the recorded features line up with the labels.
    examples = sample.select(length_order(sample["input_ids"]))[:]
    labels = torch.tensor(examples["label"])

    layer = _trained_linear_layer(head.model.classifier)
    recorded: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, args: recorded.append(args[0].float().cpu())):
        first_logits = head.logits(examples, trainer.args.per_device_eval_batch_size)
    features = torch.cat(recorded)
    is_missing = is_missing_choice(torch.from_numpy(first_logits))  # (rows, outputs)

    # Similarity sums the states of two orders. That doubles the features, which would weaken the penalty fourfold.
    summed_states = 2 if head.model.config.symmetric else 1

    weight = torch.zeros(layer.weight.shape, requires_grad=True)
    bias = torch.zeros(layer.bias.shape, requires_grad=True)

    def regularized_loss() -> Tensor:
        logits = (features @ weight.T + bias).view_as(is_missing)
        loss = trainer.weighted_losses(logits.masked_fill(is_missing, -torch.inf), labels).sum()
        weight_per_state = summed_states * weight
        penalty = _L2_PENALTY * (weight_per_state.square().sum() + bias.square().sum())
        return (loss + penalty) / len(labels)

    _minimize(regularized_loss, [weight, bias], max_iter=200, history_size=20)
    layer.load_state_dict({"weight": weight, "bias": bias})


def _trained_linear_layer(classifier: nn.Module) -> nn.Linear:
    """Return the classifier itself or, under LoRA, the copy of it that trains."""
    layers = [module for module in classifier.modules() if isinstance(module, nn.Linear)]
    return next(layer for layer in layers if layer.weight.requires_grad)


@torch.no_grad()
def calibrate(trainer: HeadTrainer, has_choices: bool) -> None:
    """Correct a trained head on the validation rows, so that its probabilities are calibrated.

    Training makes a head overconfident, so its logits are scaled (Guo et al., 2017). Class weights make it
    overstate the rare classes, so their logarithms are subtracted (Menon et al., 2021). Both corrections
    go into the linear layer, so every program that loads the model gets them.
    """
    rows = trainer.eval_dataset
    examples = rows.select(np.sort(_random_indices(len(rows), _MAX_ROWS, seed=0)))[:]
    labels = torch.tensor(examples["label"])
    head = Head(trainer.model, trainer.processing_class, has_choices, None)
    logits = torch.from_numpy(head.logits(examples, trainer.args.per_device_eval_batch_size))

    offsets = _logit_offsets(trainer.class_weights)
    scale, offset_share = _fit_correction(trainer.problem, logits, labels, offsets)

    layer = trainer.model.classifier
    layer.weight.mul_(scale)
    layer.bias.mul_(scale)
    layer.bias.sub_(offset_share * offsets.to(layer.bias.device))


def _logit_offsets(class_weights: Tensor | None) -> Tensor:
    """Return what the class weights add to the logits of a model that has learned the true probabilities."""
    if class_weights is None:
        return torch.zeros(1)
    if class_weights.ndim == 1:
        return class_weights.log()
    when_absent, when_present = class_weights.log()
    return when_present - when_absent


def _fit_correction(
    problem: Problem,
    logits: Tensor,
    labels: Tensor,
    offsets: Tensor,
) -> tuple[float, float]:
    """Return the most probable scale of the logits, and the share of `offsets` to subtract.

    The share is fitted because a model that has memorized its training rows shows only part of the offsets.
    """
    is_missing = is_missing_choice(logits)
    margin = _mean_margin(problem, logits.masked_fill(is_missing, -torch.inf))
    prior_log_scale = math.log(_TYPICAL_MARGIN / margin) if margin > _TYPICAL_MARGIN else 0.0
    finite_logits = logits.masked_fill(is_missing, 0)
    labels_per_row = labels[0].numel()

    log_scale = torch.tensor(prior_log_scale, requires_grad=True)
    share = torch.tensor(0.0, requires_grad=True)

    def negative_log_posterior() -> Tensor:
        corrected = log_scale.exp() * finite_logits - share * offsets
        loss = problem.losses(corrected.masked_fill(is_missing, -torch.inf), labels).sum() * labels_per_row
        prior = ((log_scale - prior_log_scale).square() + share.square()) / (2 * _PRIOR_STD**2)
        return loss + prior

    _minimize(negative_log_posterior, [log_scale, share], max_iter=50)
    return log_scale.exp().item(), share.item()


def _mean_margin(problem: Problem, logits: Tensor) -> float:
    """Return how confident the head is: how far, on average, its answer's logit leads the next likeliest."""
    if isinstance(problem, LabelSets):
        return logits.abs().amin(dim=1).mean().item()
    padded = F.pad(logits, (0, 1), value=-torch.inf)  # Every row needs a runner-up.
    best, runner_up = padded.topk(2, dim=1).values.unbind(dim=1)
    margins = best - runner_up
    return margins[margins.isfinite()].mean().nan_to_num().item()  # A single choice has no margin.


def _random_indices(rows: int, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(rows)[:count]


def _minimize(objective: Callable[[], Tensor], parameters: list[Tensor], **lbfgs_options: Any) -> None:
    """Minimize `objective` with L-BFGS, changing `parameters` in place."""
    optimizer = torch.optim.LBFGS(parameters, line_search_fn="strong_wolfe", **lbfgs_options)

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = objective()
        loss.backward()
        return loss

    optimizer.step(closure)
