"""Solves the linear layer of a head that reads a cue, by ridge regression, and cross-validates it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.linear_model import Ridge

from ...data.encoders import bare_ids
from ...data.transformations import SCORES, SEVERAL_LABELS
from ...inference.head import Head
from .head_fitting import linear_layer
from .head_trainer import balanced_weights

_PENALTY = 0.5
_WEIGHT_OF_NAMES = 0.5
# Ridge regression gives differences of 1 at most. Sharper logits than these make training unstable.
_SHARPNESS = 0.65
_SHARPNESS_OF_A_LABEL = 4.0


class Layer(NamedTuple):
    weight: np.ndarray  # (outputs, hidden)
    bias: np.ndarray

    def logits(self, states: np.ndarray) -> np.ndarray:
        return states @ self.weight.T + self.bias

    def load_into(self, model: Any) -> None:
        linear_layer(model).load_state_dict({"weight": torch.tensor(self.weight), "bias": torch.tensor(self.bias)})


def mean_embeddings(head: Head, texts: Sequence[str]) -> np.ndarray:
    """Return the mean of each text's token embeddings, as (texts, hidden)."""
    table = head.model.get_input_embeddings().weight.detach()
    return torch.stack([table[ids].mean(dim=0).nan_to_num() for ids in bare_ids(head.tokenizer, texts)]).cpu().numpy()


class HeadSolver:
    """Solves the layer for some or all of the rows.

    Args:
        states: From `read_states`, as (rows, hidden).
        name_embeddings: Each class's name, as (classes, hidden). How much the language model expects a name as
            its next word is one more feature.
    """

    def __init__(
        self,
        states: np.ndarray,
        labels: np.ndarray,
        head: Head,
        weighs_classes: bool,
        name_embeddings: np.ndarray | None = None,
    ) -> None:
        self.labels = labels
        self.problem_type = head.problem_type
        self.num_classes = len(head.names)
        self.weighs_classes = weighs_classes
        self.states = states
        self.mean = states.mean(axis=0)
        centred = states - self.mean
        self.projection = _projection(centred, name_embeddings)
        self.features = centred @ self.projection

    def solve(self, rows: Any = slice(None)) -> Layer:
        """Return the layer that these rows give."""
        features = self.features[rows]
        labels = self.labels[rows]
        if self.problem_type == SCORES:
            weight, bias = _ridge(features, labels[:, None])
        elif self.problem_type == SEVERAL_LABELS:
            weight, bias = _solve_label_sets(features, labels)
        else:
            weight, bias = _solve_classes(features, labels, self.num_classes, self.weighs_classes)
        weight = weight @ self.projection.T
        return Layer(weight, bias - weight @ self.mean)

    def cross_validate(self, folds: np.ndarray) -> np.ndarray:
        """Return each row's logits from a layer that did not see its fold. The rows after `folds` always train."""
        all_folds = np.pad(folds, (0, len(self.labels) - len(folds)), constant_values=-1)
        logits = np.zeros((len(all_folds), self.num_classes), np.float32)
        for fold in np.unique(folds):
            is_held_out = all_folds == fold
            logits[is_held_out] = self.solve(~is_held_out).logits(self.states[is_held_out])
        return logits[: len(folds)]


def _projection(centred: np.ndarray, name_embeddings: np.ndarray | None) -> np.ndarray:
    """Return the matrix that turns centred states into features of like sizes, whose mean length is about 1."""
    tiny = np.finfo(np.float32).eps
    deviations = centred.std(axis=0)
    divisors = deviations + deviations.mean() + tiny
    length = np.linalg.norm(deviations / divisors) + tiny
    projection = np.diag(1 / (divisors * length))
    if name_embeddings is None:
        return projection
    directions = (name_embeddings - name_embeddings.mean(axis=0)).T  # (hidden, classes)
    spreads = (centred @ directions).std(axis=0) * len(name_embeddings) ** 0.5 + tiny
    return np.hstack([projection, _WEIGHT_OF_NAMES * directions / spreads])


def _ridge(features: np.ndarray, targets: np.ndarray, row_weights: np.ndarray | None = None) -> Layer:
    regression = Ridge(_PENALTY).fit(features, targets, sample_weight=row_weights)
    return Layer(regression.coef_.reshape(targets.shape[1], -1), regression.intercept_)


def _solve_classes(features: np.ndarray, labels: np.ndarray, num_classes: int, is_weighted: bool) -> Layer:
    targets = (labels[:, None] == np.arange(num_classes)).astype(np.float32)
    row_weights = balanced_weights(labels, num_classes).numpy()[labels] if is_weighted else None
    weight, bias = _ridge(features, targets, row_weights)
    sharpness = _SHARPNESS * num_classes**0.5
    return Layer(sharpness * weight, sharpness * bias)


def _solve_label_sets(features: np.ndarray, labels: np.ndarray) -> Layer:
    """Put each label's threshold midway between the rows that have it and those that don't."""
    layer = _ridge(features, labels)
    outputs = layer.logits(features)
    with_label = np.ma.masked_array(outputs, labels == 0).mean(axis=0).filled(1)
    without_label = np.ma.masked_array(outputs, labels == 1).mean(axis=0).filled(0)
    threshold = (with_label + without_label) / 2
    return Layer(_SHARPNESS_OF_A_LABEL * layer.weight, _SHARPNESS_OF_A_LABEL * (layer.bias - threshold))
