"""The loss of a head's outputs, which the form of the labels chooses."""

import torch
from torch import Tensor
from torch.nn import functional as F


def row_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each row's loss, without class weights or label smoothing.

    Args:
        labels: For each row, the index of a class or a choice, a score, or a 0 or 1 for each label.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if labels.ndim == 2:
        return F.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="none").mean(dim=1)
    if labels.is_floating_point():
        return torch.square(logits[:, 0] - labels)
    return F.cross_entropy(logits, labels, reduction="none")
