"""The output layer, and a language-model loss that never holds all of the logits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from .devices import compute_dtype, in_torch_func, is_host
from .kernels import linear
from .plainness import PLAIN_TENSORS

IGNORED = -100  # This label counts for nothing in a loss.


class _Tile(NamedTuple):
    """The size of one piece of the logits."""

    tokens: int
    vocabulary_entries: int


# A CPU's tile stays small enough for the allocator to reuse.
_CPU_TILE = _Tile(tokens=1024, vocabulary_entries=2048)
# A GPU takes the whole vocabulary at once, for this many tokens.
_GPU_CHUNK_TOKENS = 4096
# Tensor cores are slow on a width such as 40,482, so a GPU pads the vocabulary to a multiple of this.
_GPU_ALIGNMENT = 64
# With a fixed number of chunks, a compiled graph does not depend on the number of tokens.
_COMPILED_CHUNKS = 4


def next_tokens(hidden: Tensor, labels: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return each hidden state, the token that it predicts, and its weight in the mean over all labels."""
    targets = kwargs.get("shift_labels")
    if targets is None:
        targets = F.pad(labels[..., 1:], (0, 1), value=IGNORED)
    targets = targets.flatten()
    is_counted = targets != IGNORED

    # Trainer counts the labels of all micro-batches and devices. Under DataParallel its count is (1, 1).
    count = kwargs.get("num_items_in_batch")
    if count is None:
        count = is_counted.sum().clamp(min=1)
    weights = is_counted.float() / count
    targets = targets * is_counted  # The mask turns an ignored label into a valid id. Its weight is 0.
    return hidden.flatten(0, -2), targets, weights.flatten().float()


def language_model_loss(head: nn.Module, hidden: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the sum over tokens of `weights * cross_entropy(head(hidden), targets)`."""
    # An adapter or a quantized layer must compute its own logits.
    has_own_weight = isinstance(head, LMHead) and head.bias is None and type(head.weight) in PLAIN_TENSORS
    if len(hidden) and has_own_weight and (torch.compiler.is_compiling() or not in_torch_func()):
        return head(hidden, _Targets(targets, weights))

    logits = head(hidden).float()
    losses = F.cross_entropy(logits, targets.to(logits.device), reduction="none")
    return (losses * weights.to(logits.device)).sum()


class _Targets:
    """Token ids and their weights. In a tuple or a dataclass, FSDP would round the weights."""

    def __init__(self, ids: Tensor, weights: Tensor) -> None:
        self.ids = ids
        self.weights = weights


class LMHead(nn.Linear):
    """The output layer. The loss goes through `forward` too, where sharded weights are whole."""

    def forward(self, hidden: Tensor, targets: _Targets | None = None) -> Tensor:
        """Return the logits or, with `targets`, the loss."""
        if targets is None:
            return linear(hidden, self.weight, self.bias)
        ids = targets.ids.to(hidden.device)
        weights = targets.weights.to(hidden.device)
        return _ChunkedLoss.apply(hidden, self.weight, ids, weights, torch.is_grad_enabled())


class _ChunkedLoss(torch.autograd.Function):
    """The weighted cross-entropy of `hidden @ table.T`, a chunk of tokens at a time.

    The forward pass takes a chunk's gradients while its logits are at hand, so none is kept or computed
    twice.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, table: Tensor, targets: Tensor, weights: Tensor, grad_enabled: bool
    ) -> Tensor:
        hidden_needs_grad = grad_enabled and ctx.needs_input_grad[0]
        table_needs_grad = grad_enabled and ctx.needs_input_grad[1]

        # Weights near 1 do not underflow in half precision.
        scale = weights.max().clamp(min=1e-30)
        weights = (weights / scale)[:, None]

        compute = _loss_in_tiles if is_host(hidden.device) else _loss_in_one_pass
        loss, hidden_grad, table_grad = compute(hidden, table, targets, weights, hidden_needs_grad, table_needs_grad)
        ctx.save_for_backward(hidden_grad, table_grad, scale)
        return loss * scale

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden_grad, table_grad, scale = ctx.saved_tensors
        factor = grad * scale
        if hidden_grad is not None:
            hidden_grad = hidden_grad * factor
        if table_grad is not None:
            table_grad = table_grad * factor
        return hidden_grad, table_grad, None, None, None


def _loss_in_tiles(
    hidden: Tensor, table: Tensor, targets: Tensor, weights: Tensor, hidden_needs_grad: bool, table_needs_grad: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Return the loss and its gradients for `hidden` and `table`, from small pieces of the logits."""
    entries = _CPU_TILE.vocabulary_entries
    spans = [slice(start, start + entries) for start in range(0, len(table), entries)]
    table_parts = [table[span] for span in spans]

    losses = []
    hidden_grads = []
    table_grad = torch.zeros_like(table, dtype=torch.float32) if table_needs_grad else None
    for chunk in _token_chunks(len(hidden), _CPU_TILE.tokens):
        h = hidden[chunk]
        target = targets[chunk]
        weight = weights[chunk]

        # The loss is logsumexp(logits) - logits[target].
        odds, total, max_logit = _softmax_parts(h, table_parts)
        target_embedding = table[target].float()
        log_sum_exp = max_logit + total.log()
        target_logit = (h * target_embedding).sum(dim=-1, keepdim=True)
        losses.append((weight * (log_sum_exp - target_logit)).sum())

        # Its gradient for a state is the expected embedding minus the target's embedding.
        if hidden_needs_grad:
            pairs = zip(odds, table_parts, strict=True)
            summed_embeddings = sum(linear(x.to(h.dtype), part.T).float() for x, part in pairs)
            hidden_grads.append(weight * (summed_embeddings / total - target_embedding))

        # Its gradient for an embedding is the state times its probability, minus the state at the
        # target.
        if table_grad is not None:
            scaled_h = (h * weight / total).to(h.dtype)
            for span, x in zip(spans, odds, strict=True):
                table_grad[span] += linear(x.to(h.dtype).T, scaled_h.T)
            table_grad.index_add_(0, target, (-weight * h).float())

    hidden_grad = torch.cat(hidden_grads) if hidden_needs_grad else None
    return torch.stack(losses).sum(), hidden_grad, table_grad


def _loss_in_one_pass(
    hidden: Tensor, table: Tensor, targets: Tensor, weights: Tensor, hidden_needs_grad: bool, table_needs_grad: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Return the same with few, large operations: three matrix products and one softmax for each chunk."""
    vocab_size = len(table)
    dtype = compute_dtype(table)
    padded_table = F.pad(table.to(dtype), (0, 0, 0, -vocab_size % _GPU_ALIGNMENT))

    target_log_probs = []
    hidden_grads = []
    table_grad = None
    for chunk in _token_chunks(len(hidden), _GPU_CHUNK_TOKENS):
        h = hidden[chunk]
        log_prob, errors = _prediction_errors(h.to(dtype), padded_table, targets[chunk, None], vocab_size)
        target_log_probs.append(log_prob)
        if hidden_needs_grad:
            hidden_grads.append(linear(errors, padded_table.T))
        if table_needs_grad:
            weighted_h = (h * weights[chunk]).to(dtype)
            chunk_grad = linear(errors.T, weighted_h.T)[:vocab_size]
            table_grad = chunk_grad.float() if table_grad is None else table_grad.add_(chunk_grad)

    loss = -(weights * torch.cat(target_log_probs)).sum()
    hidden_grad = weights * torch.cat(hidden_grads) if hidden_needs_grad else None
    return loss, hidden_grad, table_grad


def _prediction_errors(h: Tensor, padded_table: Tensor, target: Tensor, vocab_size: int) -> tuple[Tensor, Tensor]:
    """Return the targets' log-probabilities, as (tokens, 1), and the loss's gradient for each logit.

    That gradient is the logit's probability, less 1 at the target.
    """
    logits = linear(h, padded_table)
    logits[:, vocab_size:].fill_(-torch.inf)
    log_probs = logits.log_softmax(dim=-1, dtype=torch.float32)
    del logits  # Each of these tensors takes hundreds of megabytes.
    target_log_prob = log_probs.gather(-1, target)
    errors = log_probs.exp_().to(h.dtype)
    # The 1 is subtracted in fp32, because half precision cannot tell a probability of 0.999 from it.
    errors.scatter_(-1, target, target_log_prob.expm1().to(h.dtype))
    return target_log_prob, errors


def _token_chunks(num_tokens: int, max_tokens: int) -> list[slice]:
    """Cut the tokens into chunks of about equal size."""
    count = _COMPILED_CHUNKS
    if not torch.compiler.is_compiling():
        count = max(1, math.ceil(num_tokens / max_tokens))
    return [slice(i * num_tokens // count, (i + 1) * num_tokens // count) for i in range(count)]


def _softmax_parts(h: Tensor, table_parts: list[Tensor]) -> tuple[list[Tensor], Tensor, Tensor]:
    """Return `exp(logits - max_logit)` for each part of the table, its total, and `max_logit`.

    The total and the maximum are over the whole vocabulary, and are (tokens, 1).
    """
    logits = [linear(h, part).float() for part in table_parts]
    max_logit = torch.stack([x.amax(dim=-1) for x in logits]).amax(dim=0)[:, None]
    odds = [x.sub_(max_logit).exp_() for x in logits]
    total = torch.stack([x.sum(dim=-1) for x in odds]).sum(dim=0)[:, None]
    return odds, total, max_logit
