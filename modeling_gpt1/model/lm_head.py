"""The output layer, and a language-model loss that never holds all of its logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from .cpu import linear

# (tokens, vocabulary entries) in one piece of the logits. A CPU's stays small enough for the allocator to reuse.
_CPU_TILE, _GPU_TILE = (1024, 2048), (8192, 8192)
_COMPILED_CHUNKS = 4  # a count, so that the graph does not depend on the number of tokens


class LMHead(nn.Linear):
    """Gives logits or, with `targets`, the loss. Both go through `forward`, where sharded weights are whole."""

    def forward(self, hidden: Tensor, targets: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        if targets is None or weights is None:
            return linear(hidden, self.weight, self.bias)
        return _ChunkedLoss.apply(hidden, self.weight, targets, weights, torch.is_grad_enabled())


def language_model_loss(head: nn.Module, hidden: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The sum over tokens of `weights * cross_entropy(head(hidden), targets)`."""
    if len(hidden) and isinstance(head, LMHead) and head.bias is None and type(head.weight) in (Tensor, nn.Parameter):
        return head(hidden, targets, weights)
    # Only an adapter or a quantized layer itself knows what it computes.
    return (F.cross_entropy(head(hidden).float(), targets, reduction="none") * weights).sum()


class _ChunkedLoss(torch.autograd.Function):
    """Takes a chunk's gradients while its logits are at hand, so that none is kept or computed twice."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, table: Tensor, targets: Tensor, weights: Tensor, with_grad: bool) -> Tensor:
        tokens, entries = _CPU_TILE if hidden.is_cpu else _GPU_TILE
        chunks = _COMPILED_CHUNKS if torch.compiler.is_compiling() else max(1, -(-len(hidden) // tokens))
        to_hidden, to_table = (with_grad and needed for needed in ctx.needs_input_grad[:2])
        tiles = table.split(entries)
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
                for start, x in zip(range(0, len(table), entries), odds, strict=True):
                    grad_table[start : start + entries] += linear(x.to(h.dtype).T, scaled.T)
                grad_table.index_add_(0, target, (-weight * h).float())
        ctx.save_for_backward(torch.cat(grad_hidden) if to_hidden else None, grad_table, scale)
        return torch.stack(losses).sum() * scale

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *grads, scale = ctx.saved_tensors
        return (*(None if x is None else x * (grad * scale) for x in grads), None, None, None)
