"""Faster forms of four operations, built from torch's own. Each equals the plain one, to which it falls back."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from transformers.utils import is_tracing

# Two private names and a recent one. Where torch lacks one, the plain operations run.
_onednn_linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if torch.backends.mkldnn.is_available() else None
_in_torch_func = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
_CPU_NAME = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else None

# Torch's default is MKL. On an AMD core that leaves AVX-512 unused and is slow on a few rows, but else it wins.
_ROWS_BY_INSTRUCTIONS = {} if _CPU_NAME is None or "Intel" in _CPU_NAME else {"AVX512": math.inf, "AVX2": 64}
_MOST_ONEDNN_ROWS = _ROWS_BY_INSTRUCTIONS.get(torch.backends.cpu.get_cpu_capability(), 0)
_QUERIES_PER_TILE = 128
# One piece of the logits: its tokens, its vocabulary entries, and what their number is a multiple of. A CPU's stays
# small enough for the allocator to reuse. A GPU's tensor cores are slow on a width such as 40,482.
_CPU_TILE, _GPU_TILE = (1024, 2048, 1), (8192, 8192, 64)
_COMPILED_CHUNKS = 4  # a count, so that the graph does not depend on the number of tokens


def is_eager(x: Tensor) -> bool:
    """`x` has values that Python may read: no compiler, exporter or `torch.func` is at work."""
    return not (torch.compiler.is_compiling() or is_tracing(x) or x.is_meta or _in_torch_func())


def _is_eager_cpu(x: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(x) in (Tensor, nn.Parameter)  # not quantized, not sharded
        and x.is_cpu
        and not (torch.jit.is_tracing() or _in_torch_func())
    )


def _suits_onednn(x: Tensor) -> bool:
    """In lower precisions torch chooses oneDNN by itself."""
    if not (_is_eager_cpu(x) and _onednn_linear and torch.backends.mkldnn.enabled):
        return False
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return in_fp32 and x.ndim > 1 and 0 < x.shape[:-1].numel() <= _MOST_ONEDNN_ROWS


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN where that is faster."""
    if not (_suits_onednn(x) and _is_eager_cpu(weight) and weight.dtype == x.dtype and weight.ndim == 2):
        return F.linear(x, weight, bias)
    if torch.is_grad_enabled():  # reshaped outside: a view from within could not be changed in place
        return _Linear.apply(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])
    return _onednn_linear(x, weight, bias, "none", [], "")  # type: ignore[misc]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return (
            linear(grad, weight.T) if ctx.needs_input_grad[0] else None,
            linear(grad.T, x.T) if ctx.needs_input_grad[1] else None,
            grad.sum(dim=0) if ctx.needs_input_grad[2] else None,
        )


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """`F.dropout`, with four elements decided by each 64-bit random number. `p` is rounded to 1/65,536."""
    dropped = round(p * 2**16)
    if not (training and 0 < dropped < 2**16 and _is_eager_cpu(x)):
        return F.dropout(x, p, training)
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - 2**15
    return x * keep.view(torch.uint8).to(x.dtype).mul_(2**16 / (2**16 - dropped))


class Dropout(nn.Dropout):
    """Its rate follows a setting of the config, until someone sets `p`, as TRL does to turn dropout off."""

    def __init__(self, config: Any, setting: str) -> None:
        super().__init__()
        self.config, self.setting = config, setting
        self.own_p: float | None = None

    @property
    def p(self) -> float:
        return getattr(self.config, self.setting) if self.own_p is None else self.own_p

    @p.setter
    def p(self, value: float) -> None:
        self.own_p = value

    def forward(self, x: Tensor) -> Tensor:
        kernel = F.dropout if self.setting == "classifier_dropout" else dropout  # a head's few elements gain nothing
        return kernel(x, self.p, True) if self.training else x


def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """SDPA, which has no CPU kernel with dropout. Then it goes a tile of queries at a time, and skips the future."""
    length, mask = query.shape[-2], attn_mask
    suits = not args and kwargs.get("dropout_p") and kwargs.keys() == {"dropout_p", "is_causal", "scale"}
    if not (suits and key.shape[-2] == length and _is_eager_cpu(query) and _hides_future(mask, length, **kwargs)):
        return F.scaled_dot_product_attention(query, key, value, mask, *args, **kwargs)
    if mask is None:
        mask = query.new_full((length, length), -torch.inf).triu(1)
    elif mask.dtype == torch.bool:
        mask = query.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(query.dtype).min)
    query, key, value = (query * kwargs["scale"]).contiguous(), key.contiguous(), value.contiguous()
    tiles, end = [], 0
    for queries in query.tensor_split(-(-length // _QUERIES_PER_TILE), dim=2):
        start, end = end, end + queries.shape[2]
        scores = (queries @ key[:, :, :end].mT).add_(mask[..., start:end, :end])
        weights = dropout(scores.softmax(dim=-1), kwargs["dropout_p"], training=True)
        tiles.append((weights @ value[:, :, :end]).transpose(1, 2))
    return torch.cat(tiles, dim=1).transpose(1, 2)


def _hides_future(mask: Tensor | None, length: int, is_causal: bool, **_: Any) -> bool:
    """A user's own mask may not."""
    if mask is None:
        return is_causal or length == 1
    return mask.dtype == torch.bool and mask.shape[-2:] == (length, length) and not mask.triu(1).any()


class _Swap(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and not kwargs:
            return linear(*args)
        if func is F.scaled_dot_product_attention and kwargs and len(args) == 3:
            return attention(*args, **kwargs)
        return func(*args, **(kwargs or {}))


def project(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)`, with `linear` for `F.linear`. The layer stays an `nn.Linear`, open to hooks, adapters, quantizers."""
    if not _suits_onednn(x):
        return layer(x)
    with _Swap():  # around this call alone: it taxes every operation, which generation would feel
        return layer(x)


def attention_kernel(query: Tensor, dropout: float) -> AbstractContextManager[Any]:
    """Within it SDPA takes the kernel that suits the device: on a CPU, `attention` where that gains."""
    if query.is_cuda and not torch.compiler.is_compiling():
        return _without_cudnn()
    return _Swap() if dropout and _is_eager_cpu(query) else nullcontext()


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Torch prefers it on recent cards, where its plan for each new length takes longer than a whole update."""
    cuda = torch.backends.cuda
    if is_ours := cuda.cudnn_sdp_enabled() and cuda.mem_efficient_sdp_enabled():  # else the user has chosen
        cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        if is_ours:
            cuda.enable_cudnn_sdp(True)


class _Targets:
    """Neither a tuple nor a dataclass, in which FSDP's mixed precision would find the weights and round them."""

    def __init__(self, ids: Tensor, weights: Tensor) -> None:
        self.ids, self.weights = ids, weights


class LMHead(nn.Linear):
    """Gives logits or, with `targets`, the loss. Both go through `forward`, where sharded weights are whole."""

    def forward(self, hidden: Tensor, targets: _Targets | None = None) -> Tensor:
        if targets is None:
            return linear(hidden, self.weight, self.bias)
        ids, weights = targets.ids.to(hidden.device), targets.weights.to(hidden.device)
        return _ChunkedLoss.apply(hidden, self.weight, ids, weights, torch.is_grad_enabled())


class LMHeadMixin:
    """Keeps the output layer an `LMHead` when resizing builds a plain one."""

    def set_output_embeddings(self, new_embeddings: nn.Module) -> None:
        if type(new_embeddings) is nn.Linear:
            new_embeddings.__class__ = LMHead
        super().set_output_embeddings(new_embeddings)  # type: ignore[misc]


def language_model_loss(head: nn.Module, hidden: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The sum over tokens of `weights * cross_entropy(head(hidden), targets)`, never holding all of the logits."""
    # Only an adapter or a quantized layer itself knows what it computes.
    is_plain = isinstance(head, LMHead) and head.bias is None and type(head.weight) in (Tensor, nn.Parameter)
    if len(hidden) and is_plain and (torch.compiler.is_compiling() or not _in_torch_func()):
        return head(hidden, _Targets(targets, weights))
    logits = head(hidden).float()
    return (F.cross_entropy(logits, targets.to(logits.device), reduction="none") * weights.to(logits.device)).sum()


def _tile_spans(size: int, entries: int, alignment: int) -> list[slice]:
    """Each is a multiple of `alignment` wide, but for a last sliver."""
    edges = sorted({*range(0, size, entries), size - size % alignment, size})
    return [slice(start, end) for start, end in itertools.pairwise(edges)]


class _ChunkedLoss(torch.autograd.Function):
    """Takes a chunk's gradients while its logits are at hand, so that none is kept or computed twice."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, table: Tensor, targets: Tensor, weights: Tensor, with_grad: bool) -> Tensor:
        tokens, entries, alignment = _CPU_TILE if hidden.is_cpu else _GPU_TILE
        chunks = _COMPILED_CHUNKS if torch.compiler.is_compiling() else max(1, -(-len(hidden) // tokens))
        to_hidden, to_table = (with_grad and needed for needed in ctx.needs_input_grad[:2])
        spans = _tile_spans(len(table), entries, alignment)
        tiles = [table[span] for span in spans]
        scale = weights.max().clamp(min=1e-30)  # weights near 1 do not underflow in half precision
        weights = (weights / scale)[:, None]

        # The loss is logsumexp(logits) - logits[target]. The second term needs one row of the table per token.
        losses, grad_hidden = [], []
        grad_table = torch.zeros_like(table, dtype=torch.float32) if to_table else None
        for i in range(chunks):
            part = slice(i * len(hidden) // chunks, (i + 1) * len(hidden) // chunks)
            h, target, weight = hidden[part], targets[part], weights[part]
            logits = [linear(h, tile).float() for tile in tiles]
            peak = torch.stack([x.amax(dim=-1) for x in logits]).amax(dim=0)[:, None]
            odds = [x.sub_(peak).exp_() for x in logits]
            total = torch.stack([x.sum(dim=-1) for x in odds]).sum(dim=0)[:, None]
            row = table[target].float()
            losses.append((weight * (peak + total.log() - (h * row).sum(dim=-1, keepdim=True))).sum())
            if to_hidden:
                expected = sum(linear(x.to(h.dtype), tile.T).float() for x, tile in zip(odds, tiles, strict=True))
                grad_hidden.append(weight * (expected / total - row))
            if grad_table is not None:
                scaled = (h * weight / total).to(h.dtype)
                for span, x in zip(spans, odds, strict=True):
                    grad_table[span] += linear(x.to(h.dtype).T, scaled.T)
                grad_table.index_add_(0, target, (-weight * h).float())
        ctx.save_for_backward(torch.cat(grad_hidden) if to_hidden else None, grad_table, scale)
        return torch.stack(losses).sum() * scale

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *grads, scale = ctx.saved_tensors
        return (*(None if x is None else x * (grad * scale) for x in grads), None, None, None)
