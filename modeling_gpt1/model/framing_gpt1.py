"""The paper's input transformations on tensors: the frame of task tokens, and a pair's other order.

Throughout, `real` is a (rows, length) mask that is false at padding, which may be anywhere in a row.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .configuration_gpt1 import GPT1Config
from .packing_gpt1 import left_align


def is_token(ids: Tensor, token: int | list[int] | None) -> Tensor:
    """Mark the ids that equal a token, or any of several."""
    wanted = ids.new_tensor(-1 if token is None else token)
    return (ids[..., None] == wanted).any(dim=-1)


def expects_frame(config: GPT1Config) -> bool:
    """Tell whether a head should read its rows between `<start>` and `<extract>`."""
    has_task_tokens = config.bos_token_id is not None and config.eos_token_id is not None
    # A head from `finetune` has a transform. It adds no tokens, but it was trained with them.
    return has_task_tokens and (config.add_task_tokens or config.transform is not None)


def find_real_tokens(config: GPT1Config, ids: Tensor) -> Tensor:
    """Work out `real` for rows that came without an attention mask.

    Users often pad with the eos token, `<extract>`. In a framed row, only the one after the last word
    is real.
    """
    is_not_pad = ~is_token(ids, config.pad_token_id)
    is_extract = is_token(ids, config.eos_token_id)
    follows_word = F.pad(is_not_pad & ~is_extract, (1, 0))[:, :-1]
    is_framed = is_token(ids, config.bos_token_id).any(dim=-1, keepdim=True)
    may_be_padding = is_framed & is_extract
    return (is_not_pad & ~may_be_padding) | (may_be_padding & follows_word)


class Frame(NamedTuple):
    """Adds `<start>` and `<extract>` to the rows that lack them, where the tokenizer has not.

    Every row gains a column at each end, which counts as padding if the row has that token already. So
    the shapes do not depend on the ids, and the given tokens stay in order between the two new columns.
    """

    lacks_start: Tensor  # (rows, 1)
    lacks_extract: Tensor  # (rows, 1)

    @classmethod
    def find(cls, config: GPT1Config, ids: Tensor, real: Tensor, frame_empty_rows: bool) -> "Frame":
        """Find the rows that lack each token."""
        count_so_far = real.long().cumsum(dim=-1)
        length = count_so_far[:, -1:]
        is_last = real & (count_so_far == length)
        has_start = (is_token(ids, config.bos_token_id) & real).any(dim=-1, keepdim=True)
        has_extract = (is_token(ids, config.eos_token_id) & is_last).any(dim=-1, keepdim=True)
        needs_frame = (length > 0) | frame_empty_rows
        return cls(lacks_start=needs_frame & ~has_start, lacks_extract=needs_frame & ~has_extract)

    def is_needed(self) -> bool:
        return bool((self.lacks_start | self.lacks_extract).any())

    def widen_ids(self, config: GPT1Config, ids: Tensor) -> Tensor:
        extract: Any = config.eos_token_id
        if isinstance(extract, list):
            extract = extract[0]
        with_start = F.pad(ids, (1, 0), value=config.bos_token_id)
        return F.pad(with_start, (0, 1), value=extract)

    def widen_mask(self, real: Tensor, context: int) -> Tensor:
        """Return `real` for the widened ids. A text that fills the context gives up its last words."""
        count_so_far = real.long().cumsum(dim=-1)
        length = count_so_far[:, -1:]
        fits_before_extract = count_so_far < context - self.lacks_start.long()
        is_own_extract = (count_so_far == length) & ~self.lacks_extract
        was_too_long = length > context  # Such a text is not cut, so that the decoder refuses it.
        is_kept = fits_before_extract | is_own_extract | was_too_long
        return torch.cat([self.lacks_start, real & is_kept, self.lacks_extract], dim=-1)

    def widen_positions(self, positions: Tensor, widened_real: Tensor) -> Tensor:
        """Shift a row's positions by one if it gains `<start>`, and put `<extract>` after the last."""
        device = positions.device
        moved = positions + self.lacks_start.to(device).long()
        moved = moved * widened_real[:, 1:-1].to(device)  # The mask puts padding at position 0.
        extract_position = moved.amax(dim=-1, keepdim=True) + self.lacks_extract.to(device).long()
        start_position = torch.zeros_like(extract_position)
        return torch.cat([start_position, moved, extract_position], dim=-1)


def other_order(real: Tensor, position: Tensor, start: Tensor | int, delimiter: Tensor) -> Tensor:
    """Return the columns that turn `<start> a <delim> b <extract>` into `<start> b <delim> a <extract>`.

    Args:
        position: (rows, length): each token's position among its row's real tokens.
        start, delimiter: (rows, 1): the positions of `<start>` and `<delim>`.
    """
    extract = position[:, -1:]
    new_delimiter = start + extract - delimiter

    # For each new position, this is the position that its token comes from.
    from_b = position - start + delimiter
    from_a = position - new_delimiter + start
    source = torch.where(position < new_delimiter, from_b, from_a)
    source = torch.where(position == new_delimiter, delimiter, source)

    # Padding and the frame stay in their columns.
    moves = real & (position > start) & (position < extract)
    source_column = left_align(real).gather(-1, source * moves)  # The mask keeps the indices in range.
    own_column = torch.arange(real.shape[-1], device=real.device)
    return torch.where(moves, source_column, own_column)
