"""Where each token stands and what it may attend to, given padding, a cache or packed documents."""

import torch
from torch import Tensor
from transformers import Cache
from transformers.masking_utils import create_causal_mask
from transformers.utils import is_tracing

from .config import GPT1Config


def count_positions(tokens: Tensor, attention_mask: Tensor | None, cache: Cache | None) -> Tensor:
    """Count real tokens only: the position embeddings are absolute, so left padding must not shift them."""
    length = tokens.shape[1]
    if attention_mask is not None and attention_mask.ndim == 2:
        return (attention_mask.long().cumsum(dim=-1) - 1).clamp(min=0)[:, -length:]
    return torch.arange(length, device=tokens.device)[None] + (0 if cache is None else cache.get_seq_length())


def check_context(config: GPT1Config, position_ids: Tensor) -> None:
    """The limit is on positions, not on a row's width: a row may hold padding or several documents."""
    if is_tracing(position_ids) or position_ids.is_meta:
        return
    if position_ids.numel() == 0:
        raise ValueError("The input has no tokens. An empty text has none, unless the tokenizer has task_tokens=True.")
    if (needed := int(position_ids.max()) + 1) > config.max_position_embeddings:
        raise ValueError(
            f"The text has reached {needed} tokens, and the model's context holds {config.max_position_embeddings}. "
            "Shorten it (truncation=True), or generate fewer new tokens."
        )


def causal_mask(
    config: GPT1Config, tokens: Tensor, attention_mask: Tensor | None, position_ids: Tensor | None, cache: Cache | None
) -> Tensor | None:
    """The library's mask, or none where causality is enough, which lets SDPA use its flash kernel."""
    if attention_mask is not None:
        position_ids = None  # they mark documents only where there is no mask
        # No real token looks ahead at right padding.
        may_drop = cache is None and attention_mask.ndim == 2 and not is_tracing(attention_mask)
        if may_drop and (attention_mask[:, 1:] <= attention_mask[:, :-1]).all():
            attention_mask = None
    return create_causal_mask(config, tokens, attention_mask, cache, position_ids)
