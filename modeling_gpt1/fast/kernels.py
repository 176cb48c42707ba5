"""Faster forms of the linear layer, dropout and attention, built from torch's own operations.

Each equals the plain operation, and falls back to it wherever it would not gain.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .devices import in_torch_func, is_host
from .plainness import PLAIN_TENSORS
from .precision import Casts


def _find_onednn_linear() -> Any:
    """Return oneDNN's linear operator, whose name is private, or None if this torch lacks it."""
    if not torch.backends.mkldnn.is_available():
        return None
    return getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def _onednn_rows() -> range:
    """Return the numbers of rows for which oneDNN beats MKL, torch's default, on this CPU.

    MKL is slow on a few rows. On AMD it is slow on a single row too, and leaves AVX-512 unused.
    """
    if not hasattr(torch.cpu, "get_capabilities"):
        return range(0)
    if "Intel" in torch.cpu.get_capabilities().get("cpu_name", ""):
        return range(4, 49)
    rows_by_instruction_set = {"AVX512": range(1, sys.maxsize), "AVX2": range(1, 65)}
    return rows_by_instruction_set.get(torch.backends.cpu.get_cpu_capability(), range(0))


_onednn_linear = _find_onednn_linear()
_ONEDNN_ROWS = _onednn_rows()
_QUERIES_PER_TILE = 128
_INT16_VALUES = 2**16


def is_eager_cpu(x: Tensor) -> bool:
    """Return whether `x` is an ordinary CPU tensor that nothing is tracing."""
    return (
        not torch.compiler.is_compiling()
        and type(x) in PLAIN_TENSORS
        and is_host(x.device)
        and not torch.jit.is_tracing()
        and not in_torch_func()
    )


def fast_kernels(x: Tensor, training: bool, casts: Casts | None = None) -> AbstractContextManager[Any]:
    """Return a context within which torch's operations on `x` run these kernels. The layers stay as they are.

    Such a context slows down every other operation a little, so it is used only where a kernel gains.
    """
    has_dropout_kernel = training and (is_eager_cpu(x) or x.is_mps)
    if casts or has_dropout_kernel or _suits_onednn(x):
        return _UseKernels(casts or {})
    return nullcontext()


class _UseKernels(TorchFunctionMode):
    def __init__(self, casts: Casts) -> None:
        super().__init__()
        self.casts = casts

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not kwargs:
            return linear(args[0], *self.casts.get(id(args[1]), args[1:])) if func is F.linear else func(*args)
        if func is F.dropout and not kwargs["inplace"]:
            return dropout(args[0], kwargs["p"], kwargs["training"])
        if func is F.scaled_dot_product_attention and len(args) == 3:
            return attention(*args, **kwargs)
        return func(*args, **kwargs)


# The linear layer


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, through oneDNN where that is faster."""
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    if not torch.is_grad_enabled():
        return _onednn_linear(x, weight, bias, "none", [], "")
    # Reshaping happens here because a view that a custom function returns cannot be changed in place.
    output = _Linear.apply(x.flatten(0, -2), weight, bias)
    return output.unflatten(0, x.shape[:-1])


def linear_with_gelu(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute the first half of the feed-forward layer, with no gradient. oneDNN does it in one pass."""
    if _suits_onednn(x, weight):
        return _onednn_linear(x, weight, bias, "gelu", [], "tanh")
    return F.gelu(F.linear(x, weight, bias), approximate="tanh")


def _suits_onednn(x: Tensor, weight: Tensor | None = None) -> bool:
    if not (is_eager_cpu(x) and _onednn_linear and torch.backends.mkldnn.enabled):
        return False
    if weight is not None and not (type(weight) in PLAIN_TENSORS and weight.dtype == x.dtype and weight.ndim == 2):
        return False
    # In lower precisions, torch chooses oneDNN by itself.
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return in_fp32 and x.ndim > 1 and x.shape[:-1].numel() in _ONEDNN_ROWS


class _Linear(torch.autograd.Function):
    """Gives oneDNN's operator the backward pass that it lacks."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight_needs_grad = ctx.needs_input_grad[1]
        ctx.save_for_backward(x if weight_needs_grad else None, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        x_needs_grad, weight_needs_grad, bias_needs_grad = ctx.needs_input_grad
        grad_x = linear(grad, weight.T) if x_needs_grad else None
        grad_weight = linear(grad.T, x.T) if weight_needs_grad else None
        grad_bias = grad.sum(dim=0) if bias_needs_grad else None
        return grad_x, grad_weight, grad_bias


# Dropout


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """Compute `F.dropout` with a quarter of the random numbers. `p` is rounded to a multiple of 1/65,536."""
    dropped_values = round(p * _INT16_VALUES)
    if not (training and 0 < dropped_values < _INT16_VALUES and is_eager_cpu(x)):
        return F.dropout(x, p, training)

    # Each random int64 is read as four int16, one for each element. The lowest values drop their element.
    int64_draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64)
    int64_draws.random_(torch.iinfo(torch.int64).min, None)
    draws = int64_draws.view(torch.int16)[: x.numel()].view(x.shape)
    is_kept = draws >= torch.iinfo(torch.int16).min + dropped_values
    scale = _INT16_VALUES / (_INT16_VALUES - dropped_values)
    multiplier = is_kept.view(torch.uint8).to(x.dtype).mul_(scale)
    return x * multiplier


# Attention


def without_cudnn(x: Tensor) -> AbstractContextManager[Any]:
    """Turn off cuDNN's attention, whose plan for each new length takes longer than a whole training step."""
    return _without_cudnn() if x.is_cuda and not torch.compiler.is_compiling() else nullcontext()


@contextmanager
def _without_cudnn() -> Iterator[None]:
    cuda = torch.backends.cuda
    user_has_chosen = not (cuda.cudnn_sdp_enabled() and cuda.mem_efficient_sdp_enabled())
    if user_has_chosen:
        yield
        return
    cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        cuda.enable_cudnn_sdp(True)


def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """Compute SDPA, whose fused kernels for a CPU and for Apple's MPS have no dropout."""
    if query.is_mps:
        return _unfused_attention(query, key, value, attn_mask, *args, **kwargs)

    length = query.shape[-2]
    suits_tiles = (
        not args
        and kwargs.keys() == {"dropout_p", "is_causal", "scale"}
        and kwargs["dropout_p"]
        and key.shape[-2] == length
        and is_eager_cpu(query)
        and _hides_future(attn_mask, length, kwargs["is_causal"])
    )
    if not suits_tiles:
        return F.scaled_dot_product_attention(query, key, value, attn_mask, *args, **kwargs)
    return _tiled_attention(
        query,
        key,
        value,
        attn_mask,
        scale=kwargs["scale"],
        dropout_p=kwargs["dropout_p"],
    )


def additive_mask(is_visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a boolean mask into one that is added to the scores, as SDPA would in every block."""
    return torch.full_like(is_visible, -torch.inf, dtype=dtype).masked_fill_(is_visible, 0)


def _unfused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attend with plain operations.

    On MPS, torch takes its fused kernel whenever no gradient is needed, as in a frozen block. That kernel
    refuses dropout, and in older releases it ignores it.
    """
    if scale is None:
        scale = query.shape[-1] ** -0.5
    scores = query @ key.mT * scale  # (batch, heads, queries, keys)
    if is_causal:
        mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None and mask.dtype == torch.bool:
        scores = scores.where(mask, torch.finfo(scores.dtype).min)
    elif mask is not None:
        scores = scores + mask
    weights = scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype)
    return F.dropout(weights, dropout_p) @ value


def _hides_future(mask: Tensor | None, length: int, is_causal: bool) -> bool:
    """Return whether no token attends to a later one, which a user's own mask may allow."""
    if mask is None:
        return is_causal or length == 1
    return mask.dtype == torch.bool and mask.shape[-2:] == (length, length) and not mask.triu(1).any()


def _tiled_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, dropout_p: float
) -> Tensor:
    """Attend with one tile of queries at a time, and skip the keys that come after the tile."""
    length = query.shape[-2]
    if mask is None:
        bias = query.new_full((length, length), -torch.inf).triu(1)
    else:
        bias = query.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(query.dtype).min)
    query = (query * scale).contiguous()
    key = key.contiguous()
    value = value.contiguous()

    outputs = []
    start = 0
    for tile in query.tensor_split(math.ceil(length / _QUERIES_PER_TILE), dim=2):
        end = start + tile.shape[2]
        scores = tile @ key[:, :, :end].mT
        scores.add_(bias[..., start:end, :end])
        weights = dropout(scores.softmax(dim=-1), dropout_p, training=True)
        output = weights @ value[:, :, :end]
        outputs.append(output.transpose(1, 2))
        start = end
    # The result lies in memory as (batch, length, heads, head_dim), which is how the caller reads it.
    return torch.cat(outputs, dim=1).transpose(1, 2)
