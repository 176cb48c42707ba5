"""Makes mixed precision cheaper on a GPU: fewer casts of the weights, and a narrower residual stream."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .devices import compute_dtype, in_torch_func, is_host
from .plainness import is_plain

Casts = dict[int, tuple[Tensor, Tensor]]  # A layer's weight and bias in half precision, by its own weight's `id`.


def cast_together(block: Any, x: Tensor) -> Casts:
    """Cast all the linear layers of a block that trains under autocast on a GPU, with one kernel.

    Autocast would launch one for each weight and each bias, and as many for their gradients. The values
    are the same.
    """
    if is_host(x.device) or not _trains_eagerly_under_autocast(x):
        return {}
    # A hook could change the weights after they were cast, as FSDP's does.
    plain_parts = [part for part in (block.attention, block.mlp) if is_plain(part)]
    layers = [layer for part in plain_parts for layer in part.children() if _trains_in_fp32(layer, x.device)]
    if not layers:
        return {}

    parameters = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
    copies = _CastAll.apply(torch.get_autocast_dtype(x.device.type), *parameters)
    pairs = zip(copies[::2], copies[1::2], strict=True)
    return {id(layer.weight): pair for layer, pair in zip(layers, pairs, strict=True)}


def _trains_eagerly_under_autocast(x: Tensor) -> bool:
    # Unlike `is_eager`, this holds while a CUDA graph is recorded, which should get the same kernels.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or in_torch_func() or x.is_meta:
        return False
    return torch.is_grad_enabled() and torch.is_autocast_enabled(x.device.type)


def _trains_in_fp32(layer: nn.Module, device: torch.device) -> bool:
    return type(layer) is nn.Linear and all(
        type(x) is nn.Parameter and x.requires_grad and x.dtype == torch.float32 and x.device == device
        for x in (layer.weight, layer.bias)
    )


class _CastAll(torch.autograd.Function):
    """Casts fp32 tensors to another precision, and their gradients back."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *tensors: Tensor) -> tuple[Tensor, ...]:
        return _copy_as(dtype, tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # A gradient of these gradients is wanted.
            return None, *(grad.float() for grad in grads)
        return None, *_copy_as(torch.float32, grads)


def _copy_as(dtype: torch.dtype, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    copies = tuple(torch.empty_like(x, dtype=dtype) for x in tensors)
    torch._foreach_copy_(copies, tuple(tensors))
    return copies


class LayerNorm(nn.LayerNorm):
    """Keeps its output in bf16 alone, while a compiled model trains in bf16 on a GPU.

    The next linear layer reads it in bf16 anyway, and the compiled kernel then writes no second copy in
    fp32. The norm itself still computes in fp32.
    """

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        is_compiled_training = torch.compiler.is_compiling() and x.requires_grad
        if is_compiled_training and not is_host(x.device) and compute_dtype(x) == torch.bfloat16:
            return x.bfloat16()
        return x
