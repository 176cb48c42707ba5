"""Evens out the channels that a projection reads, so that eight bits suit them all (SmoothQuant, Xiao et al. 2023)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_STRENGTH = 0.5  # the share of a channel's range that moves into the weights


class Smoothed(NamedTuple):
    """`linear(x)` is `((x - shift) / scale) @ weight.T + bias`."""

    shift: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor


@torch.no_grad()
def smooth(model: Any, rows: Sequence[list[int]]) -> dict[str, Smoothed]:
    """For each projection of the blocks, and for the output layer, from what they read on these rows of ids."""
    layers = {name: layer for name, layer in model.model.named_modules() if isinstance(layer, nn.Linear)}
    seen: dict[str, list[Tensor]] = {name: [] for name in (*layers, "lm_head")}

    def note(name: str, x: Tensor) -> None:
        seen[name].append(torch.stack([x[0].amin(dim=0), x[0].amax(dim=0), x[0].mean(dim=0)]))

    hooks = [layer.register_forward_pre_hook(lambda _, x, n=name: note(n, x[0])) for name, layer in layers.items()]
    for ids in rows:
        note("lm_head", model.model(torch.tensor([ids]), use_cache=False).last_hidden_state)
    for hook in hooks:
        hook.remove()

    smoothed = {}
    for name, layer in (layers | ({"lm_head": model.lm_head} if hasattr(model, "lm_head") else {})).items():
        lows, highs, means = torch.stack(seen[name]).unbind(1)
        shift = means.mean(dim=0)
        reach = torch.maximum(highs.amax(dim=0) - shift, shift - lows.amin(dim=0)).clamp(min=1e-4)
        scale = reach**_STRENGTH / layer.weight.abs().amax(dim=0).clamp(min=1e-4) ** (1 - _STRENGTH)
        bias = layer.weight @ shift + (0 if layer.bias is None else layer.bias)
        smoothed[name] = Smoothed(shift, scale, layer.weight * scale, bias)
    return smoothed
