"""Corrects a head's logits, so that its answers are right as often as its probabilities say.

The correction goes into the linear layer, so every program that loads the model gets it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from ...metrics.losses import row_losses
from ...metrics.problems import Problem
from ..trainer import is_missing_choice
from .head_fitting import linear_layer

_SHARES_OF_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_MOST_LOSS_OF_SCORE = 0.005
_MOST_LOG_SCALE = 3.0
# Logits spread further on rows that a model has learned than on new ones, and training makes it more often right.
_SPREAD_AFTER_TRAINING = 1.4


class Correction(NamedTuple):
    """Turns logits into `scale * logits + shift`."""

    scale: float
    shift: Any = 0.0

    def of(self, logits: np.ndarray) -> np.ndarray:
        return self.scale * logits + self.shift

    @torch.no_grad()
    def apply_to(self, model: Any) -> None:
        layer = linear_layer(model)
        layer.weight.mul_(self.scale)
        layer.bias.mul_(self.scale)
        layer.bias.add_(torch.as_tensor(self.shift).to(layer.bias))

    def inverse(self) -> "Correction":
        return Correction(1 / self.scale, -self.shift / self.scale)


def calibrate(
    problem: Problem, logits: np.ndarray, labels: np.ndarray, class_weights: Tensor | None, metric: str
) -> Correction:
    """Return the correction that best fits rows that the head did not train on.

    Its scale is a temperature (Guo et al., 2017). Class weights make a head overstate the rare classes, so the shift
    takes back a share of their logarithms (Menon et al., 2021), but no share that would lower `metric`.
    """
    is_missing = is_missing_choice(torch.from_numpy(logits)).numpy()
    logits = np.where(is_missing, 0, logits).astype(np.float64)  # Rounding errors would move a flat minimum.

    def mean_loss(values: np.ndarray) -> float:
        offered = np.where(is_missing, -np.inf, values)
        return row_losses(torch.from_numpy(offered), torch.from_numpy(labels)).mean().item()

    def cost(correction: Correction) -> float:
        # As in Laplace's rule, one more row goes the other way. So a few right answers do not lead to certainty.
        return mean_loss(correction.of(logits)) + mean_loss(-correction.scale * logits) / len(labels)

    def with_best_scale(shift: Any) -> Correction:
        bounds = (-_MOST_LOG_SCALE, _MOST_LOG_SCALE)
        best = minimize_scalar(lambda log_scale: cost(Correction(math.exp(log_scale), shift)), bounds=bounds)
        return Correction(math.exp(best.x), shift)

    def score(correction: Correction) -> float:
        return problem.scorers[metric](labels, problem.guesses(correction.of(logits)))

    if class_weights is None:
        return with_best_scale(0.0)
    candidates = [with_best_scale(-share * _log_odds(class_weights)) for share in _SHARES_OF_WEIGHTS]
    least_score = score(candidates[0]) - _MOST_LOSS_OF_SCORE
    return min((each for each in candidates if score(each) >= least_score), key=cost)


def match_spread(logits: np.ndarray, calibrated: np.ndarray, has_one_class: bool) -> Correction:
    """Return a temperature for a model that has trained on every row, and so has none left to be calibrated on.

    Args:
        logits: The trained model's, on training rows.
        calibrated: The cross-validated ones of its head from before training, which show how hard the table is.
    """

    def spread(values: np.ndarray) -> float:
        offsets = values.mean(axis=1, keepdims=True) if has_one_class else 0  # A softmax ignores them.
        return float(np.sqrt(np.square(values - offsets).mean())) or 1.0

    return Correction(_SPREAD_AFTER_TRAINING * spread(calibrated) / spread(logits))


def _log_odds(class_weights: Tensor) -> np.ndarray:
    """Return what the class weights add to the logits of a model that has learned the true probabilities."""
    logarithms = class_weights.log().numpy()
    if logarithms.ndim == 1:
        return logarithms
    when_absent, when_present = logarithms
    return when_present - when_absent
