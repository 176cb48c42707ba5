"""Gives a task head the paper's input, `<start> text <extract>`, where the tokenizer has not.

Every row gains a place at each end, which counts as padding where the row has that token already. So the shapes do
not depend on the ids, and the given tokens stay in order between the two new places.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .configuration_gpt1 import GPT1Config


def is_token(ids: Tensor, token: int | list[int] | None) -> Tensor:
    """Mark the places that hold a token, or any of several."""
    return (ids[..., None] == ids.new_tensor(-1 if token is None else token)).any(dim=-1)


class Frame(NamedTuple):
    """Which rows lack which of the two tokens. Each is (rows, 1)."""

    lacks_start: Tensor
    lacks_extract: Tensor

    @classmethod
    def find(cls, config: GPT1Config, ids: Tensor, real: Tensor, frames_empty_rows: bool) -> "Frame":
        """`ids` and `real` are (rows, length), and `real` is false at padding."""
        rank = real.long().cumsum(dim=-1)
        is_last = real & (rank == rank[:, -1:])
        has_start = (is_token(ids, config.bos_token_id) & real).any(dim=-1, keepdim=True)
        has_extract = (is_token(ids, config.eos_token_id) & is_last).any(dim=-1, keepdim=True)
        counts = (rank[:, -1:] > 0) | frames_empty_rows
        return cls(counts & ~has_start, counts & ~has_extract)

    def is_needed(self) -> bool:
        return bool((self.lacks_start | self.lacks_extract).any())

    def widen_ids(self, config: GPT1Config, ids: Tensor) -> Tensor:
        eos: Any = config.eos_token_id
        with_start = F.pad(ids, (1, 0), value=config.bos_token_id)
        return F.pad(with_start, (0, 1), value=eos[0] if isinstance(eos, list) else eos)

    def widen_mask(self, real: Tensor, context: int) -> Tensor:
        """A text that fills the context gives up its last words. A longer one stays too long, and is refused later."""
        rank = real.long().cumsum(dim=-1)
        length = rank[:, -1:]
        fits_before_extract = rank < context - self.lacks_start.long()
        is_own_extract = (rank == length) & ~self.lacks_extract
        is_kept = fits_before_extract | is_own_extract | (length > context)
        return torch.cat([self.lacks_start, real & is_kept, self.lacks_extract], dim=-1)

    def widen_positions(self, positions: Tensor, real: Tensor) -> Tensor:
        """`real` is the widened mask."""
        moved = positions + self.lacks_start.to(positions.device).long()
        moved = moved * real[:, 1:-1].to(positions.device)
        after_last = moved.amax(dim=-1, keepdim=True) + self.lacks_extract.to(positions.device).long()
        return torch.cat([torch.zeros_like(after_last), moved, after_last], dim=-1)


def drop_frame(out: Any) -> None:
    """Leave in the decoder's states and attention weights only the places that the caller gave."""
    if out.get("hidden_states"):
        out["hidden_states"] = tuple(x if x is None else x[:, 1:-1] for x in out["hidden_states"])
    if out.get("attentions"):
        out["attentions"] = tuple(x if x is None else x[..., 1:-1, 1:-1] for x in out["attentions"])
