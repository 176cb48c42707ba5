"""Gives the question-answering head a "no answer" score that has read the passage.

Scripts written for BERT look for that score at the first token. Here the first token is `<start>`, which sees
nothing. Only `<extract>`, at the end, has seen everything, so `<start>` takes its score.
"""

from typing import Any

import torch
from torch import Tensor


class NoAnswer:
    """Knows the positions that stand for "no answer" in each row of the form `<start> ... <extract>`."""

    def __init__(self, decoder: Any, tokens: Tensor, attention_mask: Tensor | None) -> None:
        """`tokens` are ids of shape (batch, length), or their embeddings."""
        rows, length = tokens.shape[:2]
        is_real = torch.ones(rows, length, dtype=torch.bool, device=tokens.device)
        if attention_mask is not None and attention_mask.shape == is_real.shape:
            is_real = attention_mask.to(tokens.device).bool()
        positions = torch.arange(length, device=tokens.device)
        first = torch.where(is_real, positions, length - 1).amin(dim=1, keepdim=True)  # (batch, 1)
        self.last = torch.where(is_real, positions, 0).amax(dim=1, keepdim=True)  # (batch, 1)

        has_start = _find_token(decoder, tokens, decoder.config.bos_token_id).gather(1, first)
        has_extract = _find_token(decoder, tokens, decoder.config.eos_token_id).gather(1, self.last)

        # With padding on the left, scripts still read position 0.
        is_at_start = (positions == first) | (positions == 0)
        self.is_copy = is_at_start & has_start & has_extract  # (batch, length)

    def copy_score(self, logits: Tensor) -> Tensor:
        """Return logits of shape (batch, length) with the score of `<extract>` at the start too."""
        return torch.where(self.is_copy, logits.gather(1, self.last), logits)

    def hide_copies(self, logits: Tensor) -> Tensor:
        """Return the logits for the loss, in which "no answer" must compete only once."""
        return logits.masked_fill(self.is_copy, torch.finfo(logits.dtype).min)

    def redirect(self, labels: Tensor) -> Tensor:
        """Return the labelled positions, with those that point at a copy moved to `<extract>`."""
        labels = labels.view(-1, 1).clamp(min=0)  # transformers' loss takes a negative label for position 0.
        positions = torch.arange(self.is_copy.shape[1], device=labels.device)
        points_at_copy = (self.is_copy & (positions == labels)).any(dim=1, keepdim=True)
        return torch.where(points_at_copy, self.last, labels).squeeze(1)


def _find_token(decoder: Any, tokens: Tensor, wanted: int | list[int] | None) -> Tensor:
    """Mark where a token stands, by its id or by its embedding. Trainer may make `eos_token_id` a list."""
    is_found = torch.zeros(tokens.shape[:2], dtype=torch.bool, device=tokens.device)
    wanted_ids = [wanted] if isinstance(wanted, int) else wanted or []
    for token_id in wanted_ids:
        if tokens.is_floating_point():
            embedding = decoder.get_input_embeddings().weight[token_id].to(tokens.device)
            is_found = is_found | (tokens == embedding).all(dim=-1)
        else:
            is_found = is_found | (tokens == token_id)
    return is_found
