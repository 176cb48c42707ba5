"""Prepares linear layers for int8 with SmoothQuant (Xiao et al. 2023).

A few channels of a layer's input are far larger than the rest, so no one scale suits all. Smoothing centres
and rescales each channel, and changes the layer's weight and bias so that its output stays the same.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_MIGRATION_STRENGTH = 0.5  # This share of a channel's range moves into the weights (the paper's alpha).
_MIN_RANGE = 1e-4


class SmoothedLinear(NamedTuple):
    """A linear layer, rewritten as `((x - shift) / scale) @ weight.T + bias`."""

    shift: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor


class _InputStatistics:
    """The minimum, maximum and mean of each channel that a layer reads, for each calibration row."""

    def __init__(self) -> None:
        self.minima: list[Tensor] = []
        self.maxima: list[Tensor] = []
        self.means: list[Tensor] = []

    def add(self, batch: Tensor) -> None:
        (row,) = batch  # (length, channels)
        self.minima.append(row.amin(dim=0))
        self.maxima.append(row.amax(dim=0))
        self.means.append(row.mean(dim=0))


@torch.no_grad()
def smooth(model: Any, calibration_rows: Sequence[list[int]]) -> dict[str, SmoothedLinear]:
    """Return smoothed copies of the backbone's linear layers and of any `lm_head`, by name."""
    backbone = model.model
    layers = {name: layer for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear)}
    statistics: dict[str, _InputStatistics] = defaultdict(_InputStatistics)

    def record_input(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        statistics[name].add(inputs[0])

    hooks = [layer.register_forward_pre_hook(partial(record_input, name)) for name, layer in layers.items()]
    for ids in calibration_rows:
        output = backbone(torch.tensor([ids]), use_cache=False)
        statistics["lm_head"].add(output.last_hidden_state)
    for hook in hooks:
        hook.remove()

    if hasattr(model, "lm_head"):
        layers["lm_head"] = model.lm_head
    return {name: _smooth_layer(layer, statistics[name]) for name, layer in layers.items()}


def _smooth_layer(layer: nn.Linear, inputs: _InputStatistics) -> SmoothedLinear:
    shift = torch.stack(inputs.means).mean(dim=0)
    highest = torch.stack(inputs.maxima).amax(dim=0)
    lowest = torch.stack(inputs.minima).amin(dim=0)
    input_range = torch.maximum(highest - shift, shift - lowest).clamp(min=_MIN_RANGE)
    weight_range = layer.weight.abs().amax(dim=0).clamp(min=_MIN_RANGE)
    scale = input_range**_MIGRATION_STRENGTH / weight_range ** (1 - _MIGRATION_STRENGTH)

    bias = layer.weight @ shift
    if layer.bias is not None:
        bias += layer.bias
    return SmoothedLinear(shift=shift, scale=scale, weight=layer.weight * scale, bias=bias)
