"""`HeadTrainer`, which `finetune` uses. It weights the classes, and logs the task loss by itself."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import EvalPrediction

from ...metrics.losses import row_losses
from ..trainer import GPT1Trainer, average_over_batch

if TYPE_CHECKING:  # Training alone needs none of the libraries that score.
    from ...metrics.problems import Problem


def balanced_weights(labels: np.ndarray, classes: int) -> Tensor:
    """Return weights that give every class the same share of the loss, and the rows a mean weight of 1.

    Their shape is (classes,). For multi-label rows it is (2, classes): for a label's absence, and for its
    presence.
    """
    rows = len(labels)
    if labels.ndim == 1:
        counts = np.bincount(labels, minlength=classes)
    else:
        present = labels.sum(axis=0)
        counts = np.stack([rows - present, present])
    # Unlike scikit-learn's `compute_class_weight`, this allows a class that has no rows.
    classes_with_rows = np.count_nonzero(counts, axis=0)
    return torch.tensor(rows / (classes_with_rows * counts.clip(min=1)), dtype=torch.float32)


class HeadTrainer(GPT1Trainer):
    """Trains a task head, and validates it with the metrics of its problem.

    Args:
        problem: What the head's outputs mean. Without it, validation gives only the loss.
        class_weights: From `balanced_weights`. They apply to training only, so `eval_loss` is the true loss.
    """

    def __init__(
        self,
        *args: Any,
        problem: "Problem | None" = None,
        class_weights: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        self.problem = problem
        self.class_weights = class_weights
        # A replayed step cannot copy from the host, so each device keeps its own copy.
        self._class_weights_by_device: dict[torch.device, Tensor] = {}
        self._unlogged_task_losses: list[Tensor] = []
        loss_function = None if class_weights is None else self._weighted_loss
        super().__init__(*args, compute_metrics=self._scores, compute_loss_func=loss_function, **kwargs)
        if class_weights is not None:
            weights_on_device = class_weights.to(self.args.device)
            self._class_weights_by_device[weights_on_device.device] = weights_on_device

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        self._unlogged_task_losses.append(self.step_metrics["task_loss"])
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        labels = inputs["labels"]  # Trainer may remove them from `inputs`.
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if model.training:
            task_losses = row_losses(outputs["logits"].detach(), labels)
            self.step_metrics["task_loss"] = task_losses.mean()
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Add `task_loss`: the training loss without class weights, smoothing or the auxiliary loss."""
        if "loss" in logs and self._unlogged_task_losses:
            own_mean = torch.stack(self._unlogged_task_losses).mean()
            logs["task_loss"] = self.accelerator.gather(own_mean).mean().item()
            self._unlogged_task_losses.clear()
        super().log(logs, *args, **kwargs)

    def weighted_losses(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the terms whose sum is the task loss, each multiplied by the weight of its class."""
        if self.class_weights is None:
            return _summed_over_labels(logits, labels)
        weights = self._class_weights_by_device.get(logits.device, self.class_weights).to(logits.device)
        if weights.ndim == 1:
            losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
            return weights[labels] * losses
        label_weights = weights.gather(0, labels.long())  # (rows, classes)
        return F.binary_cross_entropy_with_logits(logits, labels, weight=label_weights, reduction="none")

    def _weighted_loss(
        self,
        outputs: Any,
        labels: Tensor,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor:
        logits = outputs["logits"].float()
        if self.model.training:
            losses = self.weighted_losses(logits, labels, smoothing=self.args.label_smoothing_factor)
        else:
            losses = _summed_over_labels(logits, labels)
        return average_over_batch(losses.sum(), labels.numel(), num_items_in_batch)

    def _scores(self, outputs: EvalPrediction) -> dict[str, float]:
        if self.problem is None:
            return {}
        guesses = self.problem.guesses(outputs.predictions)
        return self.problem.scores(outputs.label_ids, guesses)


def _summed_over_labels(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each row's loss. Where a row has several labels, it is their sum and not their mean."""
    labels_per_row = labels[0].numel()
    return row_losses(logits, labels) * labels_per_row
