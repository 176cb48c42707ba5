"""Gives the question-answering head a "no answer" score that has read the passage.

Scripts written for BERT look for that score at the first token. Here the first token is `<start>`, which sees
nothing. Only `<extract>`, at the end, has seen everything, so `<start>` takes its score.
"""

import torch
from torch import Tensor

from .configuration_gpt1 import GPT1Config


class NoAnswer:
    """Knows the positions that stand for "no answer" in each row of the form `<start> ... <extract>`."""

    def __init__(self, input_ids: Tensor, attention_mask: Tensor | None, config: GPT1Config) -> None:
        is_real = torch.ones_like(input_ids, dtype=torch.bool)
        if attention_mask is not None and attention_mask.shape == input_ids.shape:
            is_real = attention_mask.to(input_ids.device).bool()
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        first = torch.where(is_real, positions, len(positions) - 1).amin(dim=1, keepdim=True)  # (batch, 1)
        self.last = torch.where(is_real, positions, 0).amax(dim=1, keepdim=True)  # (batch, 1)

        # Trainer may add the ids of other tokens to `eos_token_id`.
        extract_ids = torch.tensor(config.eos_token_id, device=input_ids.device).view(1, -1)
        has_start = input_ids.gather(1, first) == config.bos_token_id
        has_extract = (input_ids.gather(1, self.last) == extract_ids).any(dim=1, keepdim=True)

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
