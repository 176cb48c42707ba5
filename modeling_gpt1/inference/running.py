"""What every use of a loaded model needs: no dropout, and its inputs on the right device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch a model to evaluation mode, and afterwards give each of its modules its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def input_device(model: Any) -> torch.device:
    """Return the device for a model's inputs."""
    if model.device.type == "meta":  # The weights are offloaded, and Accelerate moves the inputs itself.
        return torch.device("cpu")
    return model.device
