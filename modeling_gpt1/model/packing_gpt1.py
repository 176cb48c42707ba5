"""Packs a batch into one long row that holds each token once, and runs attention on such a row.

Everything in a block but attention works on each token alone. So a packed batch needs no padding, and
the prefix that a choice shares with its example's first choice is computed only once. For attention,
the tokens go back into one row for each example, where a mask keeps the choices apart. Flash attention
instead gets each choice's whole text, one after another. Both are exact, because attention is causal.

A GPU runs a small batch faster than the host can launch its kernels. There, several examples share each of
attention's rows, and the tokens stay in those rows throughout, with a little padding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.utils.generic import is_flash_attention_requested

from .configuration_gpt1 import GPT1Config
from .devices_gpt1 import is_eager, is_host, send, to_host
from .kernels_gpt1 import additive_mask, attention_kernel

# On a CPU, one more attention call takes about as long as this many query-key pairs. A GPU gets a
# single call.
_PAIRS_PER_CALL = 4096
# On a GPU, SDPA copies a mask in every block unless its width is a multiple of this.
_MASK_ALIGNMENT = 8
# A larger batch keeps a GPU busy for longer than the host takes to launch it, so padding would only cost time.
MAX_SMALL_BATCH_TOKENS = 8192
MIN_ROW_WIDTH = 128
# Sharing rows saves launches, but on a slow GPU its padding costs time. Besides one row, it may add this much.
_MAX_PADDING_SHARE = 0.15


class TextBounds(NamedTuple):
    """Where unpadded texts begin and end in one row. Flash attention takes this for a mask."""

    edges: Tensor  # (texts + 1,)
    longest: int

    @classmethod
    def from_lengths(cls, lengths: Tensor, device: torch.device) -> "TextBounds":
        edges = F.pad(lengths.cumsum(dim=0), (1, 0)).int()
        return cls(edges=send(edges, device), longest=int(lengths.max()))

    def flash_arguments(self, device: torch.device) -> dict[str, Any]:
        edges = self.edges.to(device)
        return {
            "cu_seq_lens_q": edges,
            "cu_seq_lens_k": edges,
            "max_length_q": self.longest,
            "max_length_k": self.longest,
        }


class Rows(NamedTuple):
    """Rows of slots, of which each holds as many whole examples as fit."""

    number: int
    width: int
    first_slots: list[int]  # For each example, counted over all rows.


class _Group(NamedTuple):
    """The rows that attention takes in one call."""

    tokens: Tensor  # (rows, width): the packed token in each slot. Padding repeats a row's last token.
    mask: Tensor | TextBounds | None  # (rows, 1, width, width), or None where causality is enough.


class Packing:
    """The layout of a packed batch. The decoder takes it in place of an attention mask.

    Args:
        real: (examples, choices, length), false at padding, which may be anywhere.
        input_ids: The same shape. Without them, choices share no prefix.
        device: The device of the first block.

    Attributes:
        index: (examples, choices, length), on the host: the packed token for each position of each text.
        rows: (tokens,): the row of the flattened batch that each packed token comes from.
        positions: (tokens,): each packed token's position in its text.
        sources: (tokens,): each packed token's index in the wholly flattened batch.
        groups: The calls of attention.
        token_of_slot: (slots,): the packed token in each slot of all the groups.
        slot_of_token: (tokens,): the slot that holds each packed token's attention output.
        slots_are_tokens: Whether attention takes the packed tokens in their order. The two above are then unset.
    """

    def __init__(
        self,
        config: GPT1Config,
        real: Tensor,
        input_ids: Tensor | None,
        device: torch.device,
    ) -> None:
        real, input_ids = to_host(real, input_ids)
        _, num_choices, length = real.shape

        # From here on, each text is aligned to the left, so that an index along the last axis is a position.
        order = left_align(real)
        in_text = torch.arange(length, device=real.device) < real.sum(dim=-1, keepdim=True)
        is_shared = _find_shared_prefixes(input_ids, order, in_text)
        is_packed = in_text & ~is_shared
        # A blank example keeps one token, never read.
        is_packed[:, 0, 0] |= ~is_packed.flatten(1).any(dim=1)

        index = is_packed.flatten().cumsum(dim=0).view_as(is_packed) - 1
        self.index = torch.where(is_shared, index[:, :1], index).clamp(min=0)

        example, choice, position = is_packed.nonzero(as_tuple=True)  # Each is (tokens,).
        if is_eager(position):
            config.check_fits_context(int(position.max()) + 1)
        row = example * num_choices + choice
        source = row * length + order[example, choice, position]
        sizes = is_packed.sum(dim=(1, 2))

        is_flash = is_flash_attention_requested(config)
        shared_rows = _choose_shared_rows(config, sizes, device)
        mask_inputs = None
        if num_choices > 1 and not is_flash:
            shared_length = is_shared.sum(dim=-1)[example, choice]
            mask_inputs = torch.stack([row, row - choice, position, shared_length])
        elif shared_rows:
            mask_inputs = row[None]

        if is_flash:
            self.groups, slot_of_token = _group_for_flash(self.index, in_text, is_packed, device)
        elif shared_rows and mask_inputs is not None:
            self.groups, slot_of_token = _group_in_shared_rows(shared_rows, sizes, mask_inputs, device)
        else:
            self.groups, offsets = _group_examples(sizes, mask_inputs, device)
            slot_of_token = offsets[example] + torch.arange(len(example), device=real.device)
        token_of_slot = torch.cat([group.tokens.flatten() for group in self.groups])

        if shared_rows:
            # Each slot becomes a packed token, even if it is padding, so no block has to move the tokens.
            self.index = slot_of_token[self.index]
            row, source, position = torch.stack([row, source, position])[:, token_of_slot]
        self.slots_are_tokens = bool(shared_rows) or (is_flash and len(token_of_slot) == len(slot_of_token))
        self.rows = send(row, device)
        self.sources = send(source, device)
        self.positions = send(position, device)
        if not self.slots_are_tokens:
            self.token_of_slot = send(token_of_slot, device)
            self.slot_of_token = send(slot_of_token, device)
        self._additive_masks: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def sdpa_mask(self, mask: Tensor, query: Tensor) -> Tensor:
        """Return a group's mask as SDPA takes it fastest. On a GPU, the one group's is converted only once."""
        if is_host(query.device) or len(self.groups) > 1 or torch.compiler.is_compiling():
            return mask
        kind = (query.device, query.dtype)
        if kind not in self._additive_masks:
            self._additive_masks[kind] = additive_mask(mask, query.dtype)
        return self._additive_masks[kind]

    def pack(self, values: Tensor) -> Tensor:
        """Turn (rows, length, ...) into (1, tokens, ...)."""
        return values.flatten(0, 1).index_select(0, self.sources.to(values.device))[None]


Mask = Tensor | Packing | TextBounds | None


def left_align(real: Tensor) -> Tensor:
    """Return the order that moves each row's real tokens to its front."""
    length = real.shape[-1]
    columns = torch.arange(length, device=real.device)
    # The keys are all distinct because ONNX has no stable sort.
    return torch.where(real, columns, columns + length).argsort(dim=-1)


def _find_shared_prefixes(input_ids: Tensor | None, order: Tensor, in_text: Tensor) -> Tensor:
    """Mark the tokens with which each later choice begins as its example's first choice does."""
    is_shared = torch.zeros_like(in_text)
    if input_ids is not None:
        ids = input_ids.gather(-1, order)
        equals_first_choice = (ids == ids[:, :1]) & in_text & in_text[:, :1]
        is_shared[:, 1:] = equals_first_choice.cumprod(dim=-1)[:, 1:]
    return is_shared


def _group_for_flash(
    index: Tensor, in_text: Tensor, is_packed: Tensor, device: torch.device
) -> tuple[list[_Group], Tensor]:
    """Return one group of whole texts, without those that are wholly shared, and each token's slot."""
    has_slot = (in_text | is_packed) & is_packed.any(dim=-1, keepdim=True)
    lengths = has_slot.sum(dim=-1)
    bounds = TextBounds.from_lengths(lengths[lengths > 0], device)
    (slot_of_token,) = is_packed[has_slot].nonzero(as_tuple=True)
    return [_Group(tokens=index[has_slot][None], mask=bounds)], slot_of_token


def _group_examples(
    sizes: Tensor,
    mask_inputs: Tensor | None,
    device: torch.device,
) -> tuple[list[_Group], Tensor]:
    """Return groups with one row for each example, and each example's offset from its tokens to its slots.

    Args:
        sizes: (examples,): the number of packed tokens in each example.
        mask_inputs: (4, tokens), as `_text_mask` reads them, or None if each example is a single text.
    """
    first_token = sizes.cumsum(dim=0) - sizes
    first_slot = torch.empty_like(sizes)
    groups = []
    num_slots = 0
    for members, width in _bucket_by_size(sizes.tolist(), on_cpu=is_host(device)):
        if mask_inputs is not None and not is_host(device):
            width += -width % _MASK_ALIGNMENT
        examples = sizes.new_tensor(members)
        columns = torch.arange(width, device=sizes.device).minimum(sizes[examples, None] - 1)
        tokens = first_token[examples, None] + columns
        mask = None
        if mask_inputs is not None:
            mask = _text_mask(send(mask_inputs[:, tokens], device))
        groups.append(_Group(tokens=tokens, mask=mask))
        first_slot[examples] = num_slots + width * torch.arange(len(examples), device=sizes.device)
        num_slots += tokens.numel()
    return groups, first_slot - first_token


def _bucket_by_size(sizes: list[int], on_cpu: bool) -> list[tuple[list[int], int]]:
    """Return buckets of examples and their widths. A bucket ends when its padding costs a call."""
    longest_first = sorted(range(len(sizes)), key=lambda example: -sizes[example])
    members: list[int] = []
    width = sizes[longest_first[0]]
    buckets = [(members, width)]
    wasted_pairs = 0
    for example in longest_first:
        wasted_pairs += width**2 - sizes[example] ** 2
        if on_cpu and wasted_pairs > _PAIRS_PER_CALL:
            members = []
            width = sizes[example]
            buckets.append((members, width))
            wasted_pairs = 0
        members.append(example)
    return buckets


def _choose_shared_rows(config: GPT1Config, sizes: Tensor, device: torch.device) -> Rows | None:
    """Return rows for a small batch on a GPU, unless they would need much padding."""
    if is_host(device) or config._attn_implementation != "sdpa":
        return None
    lengths = sizes.tolist()
    tokens = sum(lengths)
    if tokens > MAX_SMALL_BATCH_TOKENS:
        return None
    width = max(MIN_ROW_WIDTH, *lengths)
    rows = fit_into_rows(lengths, width + -width % _MASK_ALIGNMENT)
    padding = rows.number * rows.width - tokens
    return rows if padding <= rows.width + _MAX_PADDING_SHARE * tokens else None


def fit_into_rows(sizes: list[int], width: int) -> Rows:
    """Put each example into the first row that has room for it, beginning with the largest."""
    filled = [0]
    first_slots = [0] * len(sizes)
    for example in sorted(range(len(sizes)), key=lambda example: -sizes[example]):
        if not sizes[example]:
            continue
        rows_with_room = (row for row, used in enumerate(filled) if used + sizes[example] <= width)
        row = next(rows_with_room, len(filled))
        if row == len(filled):
            filled.append(0)
        first_slots[example] = row * width + filled[row]
        filled[row] += sizes[example]
    return Rows(len(filled), width, first_slots)


def _group_in_shared_rows(
    rows: Rows, sizes: Tensor, mask_inputs: Tensor, device: torch.device
) -> tuple[list[_Group], Tensor]:
    """Return one group with these rows, and each token's slot."""
    first_tokens = sizes.cumsum(dim=0) - sizes
    offsets = sizes.new_tensor(rows.first_slots) - first_tokens
    token = torch.arange(mask_inputs.shape[1], device=sizes.device)
    slot_of_token = token + offsets.repeat_interleave(sizes)

    # Padding repeats the first token. It is at the end of its row, so no real token attends to it.
    tokens = sizes.new_zeros(rows.number * rows.width)
    tokens[slot_of_token] = token
    tokens = tokens.view(rows.number, rows.width)
    return [_Group(tokens=tokens, mask=_text_mask(send(mask_inputs[:, tokens], device)))], slot_of_token


def _text_mask(mask_inputs: Tensor) -> Tensor:
    """Let each token attend to its own text, and to the prefix that its text shares with the first choice.

    Args:
        mask_inputs: (1 or 4, rows, width): the number of each token's text. With choices, there follow the number
            of its example's first text, its position, and that prefix's length.
    """
    # Each is (rows, 1, 1, width), and so runs along the keys. Transposed, it runs along the queries.
    text, *choice_inputs = mask_inputs[:, :, None, None]
    is_visible = text == text.mT
    if choice_inputs:
        first_text, position, shared_length = choice_inputs
        is_visible |= (text == first_text.mT) & (position < shared_length.mT)
    return is_visible.tril()


# Attention


def into_rows(x: Tensor, mask: Mask) -> Tensor:
    """Put packed tokens into their slots for `attend`. Several groups follow each other in a single row."""
    if not isinstance(mask, Packing):
        return x
    if not mask.slots_are_tokens:
        x = x.index_select(1, mask.token_of_slot.to(x.device))
    if len(mask.groups) > 1:
        return x
    return x.view(*mask.groups[0].tokens.shape, -1)


def attend(
    attention: Callable[..., Any],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Mask,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Call an attention function with any kind of mask, and return its output and its weights."""
    if isinstance(mask, Packing):
        return _attend_packed(attention, module, query, key, value, mask, **kwargs), None

    if is_flash_attention_requested(module.config):
        # It would look for documents in the positions at every block, and take padding for some.
        kwargs.pop("position_ids", None)
    if isinstance(mask, TextBounds):
        kwargs.update(mask.flash_arguments(query.device))
        return attention(module, query, key, value, None, **kwargs)
    with attention_kernel(query, kwargs["dropout"]):
        return attention(module, query, key, value, mask, **kwargs)


def _attend_packed(
    attention: Callable[..., Any],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    packing: Packing,
    **kwargs: Any,
) -> Tensor:
    """Attend within each group of what came from `into_rows`, and pack the output again."""

    def attend_within(group: _Group, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask = group.mask
        if isinstance(mask, Tensor):
            mask = mask.to(q.device)
            if module.config._attn_implementation == "sdpa":
                mask = packing.sdpa_mask(mask, q)
        elif mask is None and module.config._attn_implementation == "eager":
            # The others are causal already.
            width = group.tokens.shape[1]
            mask = q.new_ones((1, 1, width, width), dtype=torch.bool).tril()
        output, _ = attend(attention, module, q, k, v, mask, **kwargs)
        return output.flatten(0, 1)  # (slots, heads, head_dim)

    groups = packing.groups
    if len(groups) == 1:
        heads = attend_within(groups[0], query, key, value)
    else:
        sizes = [group.tokens.numel() for group in groups]
        queries, keys, values = (x.transpose(1, 2).squeeze(0).split(sizes) for x in (query, key, value))
        outputs = []
        for group, *parts in zip(groups, queries, keys, values, strict=True):
            # Each part goes from (slots, heads, head_dim) to (rows, heads, width, head_dim).
            q, k, v = (x.unflatten(0, group.tokens.shape).transpose(1, 2) for x in parts)
            outputs.append(attend_within(group, q, k, v))
        heads = torch.cat(outputs)

    if not packing.slots_are_tokens:
        heads = heads.index_select(0, packing.slot_of_token.to(query.device))
    return heads[None]
