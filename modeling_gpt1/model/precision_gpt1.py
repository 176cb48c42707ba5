"""Makes mixed precision cheaper on a GPU: fewer casts of the weights, and a narrower residual stream."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .devices_gpt1 import compute_dtype, in_torch_func, is_host
from .patches_gpt1 import has_hooks


class _RunningBlock(threading.local):
    """Holds the cast weight and bias of each layer while its block runs. `nn.DataParallel` uses threads."""

    def __init__(self) -> None:
        self.cast_parameters: dict[nn.Module, tuple[Tensor, Tensor]] = {}


_running = _RunningBlock()


def casts_weights_together(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a block that trains under autocast on a GPU cast all its linear layers with one kernel.

    Autocast would launch one for each weight and each bias, and as many for their gradients. The values
    are the same.
    """

    @functools.wraps(forward)
    def wrapper(block: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if is_host(x.device) or not _trains_eagerly_under_autocast(x):
            return forward(block, x, *args, **kwargs)
        _running.cast_parameters = _cast_plain_layers(block, x.device)
        try:
            return forward(block, x, *args, **kwargs)
        finally:
            _running.cast_parameters = {}

    return wrapper


def cast_parameters_of(layer: nn.Module) -> tuple[Tensor, Tensor] | None:
    """Return the layer's weight and bias in half precision, if its block has cast them."""
    if torch.compiler.is_compiling():
        return None
    return _running.cast_parameters.get(layer)


def _trains_eagerly_under_autocast(x: Tensor) -> bool:
    # Unlike `is_eager`, this holds while a CUDA graph is recorded, which should get the same kernels.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or in_torch_func() or x.is_meta:
        return False
    return torch.is_grad_enabled() and torch.is_autocast_enabled(x.device.type)


def _cast_plain_layers(block: Any, device: torch.device) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    layers = []
    for part in (block.attention, block.mlp):
        # A hook could change the weights after they were cast, as FSDP's does.
        if not has_hooks(part):
            layers += [layer for layer in part.children() if _is_plain_and_trained(layer, device)]
    if not layers:
        return {}

    parameters = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
    copies = _CastAll.apply(torch.get_autocast_dtype(device.type), *parameters)
    weights_and_biases = zip(copies[::2], copies[1::2], strict=True)
    return dict(zip(layers, weights_and_biases, strict=True))


def _is_plain_and_trained(layer: nn.Module, device: torch.device) -> bool:
    """Return whether calling the layer would do nothing but `F.linear`, on parameters that train in fp32."""
    if type(layer) is not nn.Linear or has_hooks(layer) or "forward" in vars(layer):
        return False
    return all(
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


def residual_stream(x: Tensor) -> Tensor:
    """Keep a norm's output in bf16 alone, while a compiled model trains in bf16 on a GPU.

    The next linear layer reads it in bf16 anyway, and the compiled kernel then writes no second copy in
    fp32. The norm itself still computes in fp32.
    """
    is_compiled_training = torch.compiler.is_compiling() and x.requires_grad
    if is_compiled_training and not is_host(x.device) and compute_dtype(x) == torch.bfloat16:
        return x.bfloat16()
    return x
