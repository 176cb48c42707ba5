"""Keeps gradients at fixed addresses, where a graph can add to them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn


class GradientBuffer:
    """Holds the gradients of some parameters side by side in the tensor `flat`."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes))
        parts = zip(parameters, self.flat.split(sizes), strict=True)
        self._places = [(parameter, part.view(parameter.shape)) for parameter, part in parts]

    def is_attached(self) -> bool:
        return all(parameter.grad is place for parameter, place in self._places)

    @torch.no_grad()
    def attach(self) -> None:
        """Move each parameter's gradient into the buffer. One that `zero_grad` has removed starts at zero."""
        starts_update = all(parameter.grad is None for parameter, _ in self._places)
        if starts_update:
            self.flat.zero_()

        for parameter, place in self._places:
            gradient = parameter.grad
            if gradient is place:
                continue
            if gradient is not None:
                place.copy_(gradient)
            elif not starts_update:
                place.zero_()
            parameter.grad = place


@contextmanager
def gradients_set_aside(parameters: Sequence[nn.Parameter]) -> Iterator[None]:
    """Remove the parameters' gradients, and afterwards put them back in place of any new ones."""
    earlier = [None if parameter.grad is None else parameter.grad.clone() for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    try:
        yield
    finally:
        for parameter, gradient in zip(parameters, earlier, strict=True):
            parameter.grad = gradient
