"""The Trainer of `finetune`: it weighs classes, and logs the task's loss apart from the auxiliary one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import EvalPrediction

from ..metrics.problems import Problem
from .trainer import GPT1Trainer


def balanced_weights(labels: np.ndarray, classes: int) -> Tensor:
    """With these, every class has the same share of the loss, and a row's mean weight is 1.

    Where a row has several labels, they are (2, labels): for a label's absence, and for its presence.
    """
    if labels.ndim == 1:
        counts = np.bincount(labels, minlength=classes)
    else:
        counts = np.stack([len(labels) - labels.sum(axis=0), labels.sum(axis=0)])
    return torch.tensor(len(labels) / (np.count_nonzero(counts, axis=0) * counts.clip(min=1)), dtype=torch.float32)


class HeadTrainer(GPT1Trainer):
    def __init__(self, *args: Any, problem: Problem, class_weights: Tensor | None = None, **kwargs: Any) -> None:
        self.problem, self.class_weights = problem, class_weights
        self._task_losses: list[Tensor] = []
        loss = None if class_weights is None else self._weighted_loss
        super().__init__(*args, compute_metrics=self._scores, compute_loss_func=loss, **kwargs)

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        """With every row, also under `dataloader_drop_last`."""
        drops, self.args.dataloader_drop_last = self.args.dataloader_drop_last, False
        try:
            return super().get_eval_dataloader(*args, **kwargs)
        finally:
            self.args.dataloader_drop_last = drops

    def _scores(self, outputs: EvalPrediction) -> dict[str, float]:
        return self.problem.scores(outputs.label_ids, self.problem.guesses(outputs.predictions))

    def weighted_losses(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the terms of the task loss, each times its class's weight. Each of several labels counts in full."""
        if self.class_weights is None:
            return self.problem.losses(logits, labels) * labels[0].numel()
        weights = self.class_weights.to(logits.device)
        if weights.ndim == 1:
            return weights[labels] * F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        return F.binary_cross_entropy_with_logits(logits, labels, weights.gather(0, labels.long()), reduction="none")

    def _weighted_loss(self, outputs: Any, labels: Tensor, num_items_in_batch: Tensor | int | None = None) -> Tensor:
        logits = outputs["logits"].float()
        if self.model.training:
            losses = self.weighted_losses(logits, labels, self.args.label_smoothing_factor)
        else:
            losses = self.problem.losses(logits, labels) * (labels.numel() / len(labels))
        return losses.sum() / (
            labels.numel() if num_items_in_batch is None else torch.as_tensor(num_items_in_batch).max()
        )

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        labels = inputs["labels"]
        loss, outputs = super().compute_loss(model, inputs, True, **kwargs)
        if model.training:
            self._task_losses.append(self.problem.losses(outputs["logits"].detach(), labels).mean())
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs and self._task_losses:
            logs["task_loss"] = self.accelerator.gather(torch.stack(self._task_losses).mean()).mean().item()
            self._task_losses.clear()
        super().log(logs, *args, **kwargs)
