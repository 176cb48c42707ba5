"""Faster forms of three operations for a CPU, built from torch's own. Elsewhere each is the plain operation."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# Torch's default is MKL. On an AMD core that leaves AVX-512 unused and is slow on a few rows, but else it wins.
_ON_INTEL = "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
_MOST_ONEDNN_ROWS = 0 if _ON_INTEL else {"AVX512": math.inf, "AVX2": 64}.get(torch.backends.cpu.get_cpu_capability(), 0)
_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_QUERIES_PER_TILE = 128


def is_eager_cpu(x: Tensor) -> bool:
    """Compilers, exporters and `torch.func` all get the plain operations."""
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and type(x) in (Tensor, nn.Parameter)  # not quantized, not sharded
        and not (torch.jit.is_tracing() or torch._C._are_functorch_transforms_active())
    )


def _suits_onednn(x: Tensor) -> bool:
    """In lower precisions torch chooses oneDNN by itself."""
    if not (is_eager_cpu(x) and _HAS_ONEDNN and torch.backends.mkldnn.enabled):
        return False
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return in_fp32 and 0 < x.shape[:-1].numel() <= _MOST_ONEDNN_ROWS


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN where that is faster."""
    if not (_suits_onednn(x) and is_eager_cpu(weight) and weight.dtype == x.dtype):
        return F.linear(x, weight, bias)
    if torch.is_grad_enabled():
        return _Linear.apply(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        rows = grad.reshape(-1, grad.shape[-1])
        return (
            linear(grad, weight.T) if ctx.needs_input_grad[0] else None,
            linear(rows.T, x.reshape(len(rows), -1).T) if ctx.needs_input_grad[1] else None,
            rows.sum(dim=0) if ctx.needs_input_grad[2] else None,
        )


class _SwapLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return linear(*args) if func is F.linear and not kwargs else func(*args, **(kwargs or {}))


def project(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)`, with `linear` for `F.linear`. The layer stays an `nn.Linear`, open to hooks, adapters, quantizers."""
    if not _suits_onednn(x):
        return layer(x)
    with _SwapLinear():
        return layer(x)


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """`F.dropout`, with four elements decided by each 64-bit random number. `p` is rounded to 1/65,536."""
    dropped = round(p * 2**16)
    if not (training and 0 < dropped < 2**16 and is_eager_cpu(x)):
        return F.dropout(x, p, training)
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - 2**15
    return x * keep.view(torch.uint8).to(x.dtype).mul_(2**16 / (2**16 - dropped))


def attention_with_dropout(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Causal attention a tile of queries at a time, which skips the keys that follow the tile.

    SDPA has no CPU kernel with dropout. `mask` is added to the scores, and must hide at least the future.
    """
    length = query.shape[2]
    if mask is None:
        mask = query.new_full((length, length), -torch.inf).triu(1)
    elif mask.dtype == torch.bool:
        mask = query.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(query.dtype).min)
    query, key, value = (query * kwargs["scaling"]).contiguous(), key.contiguous(), value.contiguous()
    tiles, end = [], 0
    for queries in query.tensor_split(-(-length // _QUERIES_PER_TILE), dim=2):
        start, end = end, end + queries.shape[2]
        scores = (queries @ key[:, :, :end].mT).add_(mask[..., start:end, :end])
        weights = dropout(scores.softmax(dim=-1), kwargs["dropout"], training=True)
        tiles.append((weights @ value[:, :, :end]).transpose(1, 2))
    return torch.cat(tiles, dim=1), None
