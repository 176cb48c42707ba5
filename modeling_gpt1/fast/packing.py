"""Packs a batch so that it holds each token once.

Everything in a block but attention works on each token alone. So a packed batch needs no padding, and the prefix that
a choice shares with its example's first choice is computed only once. That is exact, because attention is causal.

The tokens usually lie in one long row, and `Groups` puts them into a row for each example while they attend. A GPU runs
a small batch faster than the host can launch its kernels. There the tokens stay in a few rows throughout, which several
examples share, with a little padding.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from transformers.utils.generic import is_flash_attention_requested

from ..model.architecture_gpt1 import flash_bounds, left_align
from ..model.configuration_gpt1 import GPT1Config
from .devices import is_host, send
from .kernels import additive_mask

# On a CPU, one more attention call takes about as long as this many query-key pairs. A GPU gets a single call.
_PAIRS_PER_CALL = 4096
# With more choices than this, most of the pairs in an example's one row would be masked.
_MOST_MASKED_CHOICES = 8
# On a GPU, SDPA copies a mask in every block unless its width is a multiple of this.
_MASK_ALIGNMENT = 8
# A larger batch keeps a GPU busy for longer than the host takes to launch it, so padding would only cost time.
MAX_SMALL_BATCH_TOKENS = 8192
MIN_ROW_WIDTH = 128
# Sharing rows saves launches, but on a slow GPU its padding costs time. Besides one row, it may add this much.
_MAX_PADDING_SHARE = 0.15
# For replay, the number of rows is rounded up to one of this many sizes between a power of two and the next.
_SIZES_PER_OCTAVE = 8


@dataclass
class Packing:
    """A packed batch. The decoder takes its `ids`, with the whole of it as the attention mask.

    Attributes:
        ids, positions: (rows, width). A place in them is a slot.
        groups: How the one long row attends, or None if the rows are shared.
        mask_inputs: For shared rows, what `text_mask` takes.
        tokens: The number of slots that are not padding.
    """

    ids: Tensor
    positions: Tensor
    groups: "LongRow | None"
    mask_inputs: Any
    tokens: int

    @property
    def slots(self) -> int:
        return self.ids.numel()

    def read_only(self, slots: Tensor, device: torch.device) -> None:
        """Promise to read no last state but these, which spares a CPU most of the last block."""
        if self.groups is not None and is_host(device):
            self.groups.read_tokens = slots.unique()

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def with_tensors(self, tensors: dict[str, Any]) -> Self:
        """Return a copy that takes each of its tensors, by name, from `tensors`."""
        return replace(self, **{name: tensors[name] for name in self.tensors()})

    # A data loader calls these two on each part of a batch.

    def pin_memory(self) -> Self:
        return self.with_tensors({name: x.pin_memory() for name, x in self.tensors().items()})

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return self.with_tensors({name: x.to(device, non_blocking=non_blocking) for name, x in self.tensors().items()})


def pack(
    config: GPT1Config, ids: Tensor, real: Tensor, device: torch.device, for_replay: bool = False
) -> tuple[Packing, Tensor]:
    """Pack ids of the shape (examples, choices, length) on the host, for blocks that run on `device`.

    `real` is false at padding, which may be anywhere. The second result has that shape too, and gives the slot for each
    position of each text.
    """
    _, num_choices, length = real.shape
    # From here on, each text is aligned to the left, so that an index along the last axis is a position.
    ids = ids.gather(-1, left_align(real))
    in_text = torch.arange(length) < real.sum(dim=-1, keepdim=True)
    equals_first_choice = (ids == ids[:, :1]) & in_text & in_text[:, :1]
    equals_first_choice[:, 0] = False
    is_shared = equals_first_choice.cumprod(dim=-1).bool()
    is_packed = in_text & ~is_shared
    is_packed[:, 0, 0] |= ~is_packed.flatten(1).any(dim=1)  # A blank example keeps one token, which is never read.

    index = is_packed.flatten().cumsum(dim=0).view_as(is_packed) - 1
    index = torch.where(is_shared, index[:, :1], index).clamp(min=0)
    example, choice, position = is_packed.nonzero(as_tuple=True)  # Each is (tokens,).
    config.check_fits_context(int(position.max()) + 1)
    tokens = ids[is_packed]
    sizes = is_packed.sum(dim=(1, 2))

    text = example * num_choices + choice
    mask_inputs = text[None]
    if num_choices > 1:
        mask_inputs = torch.stack([text, text - choice, position, is_shared.sum(dim=-1)[example, choice]])

    rows = _rows_for_replay(sizes.tolist()) if for_replay else _rows_for_small_batch(config, sizes.tolist(), device)
    if rows is not None:
        token_of_slot, slot_of_token = _fill_rows(rows, sizes)
        packing = Packing(
            tokens[token_of_slot], position[token_of_slot], None, mask_inputs[:, token_of_slot], len(tokens)
        )
        return packing, slot_of_token[index]
    groups: LongRow
    if is_flash_attention_requested(config):
        groups = _group_for_flash(index, in_text, is_packed, device)
    elif num_choices > _MOST_MASKED_CHOICES and is_host(device):
        groups = Branches(is_packed.sum(dim=-1), is_shared.sum(dim=-1))
    else:
        groups = _group_examples(sizes, mask_inputs if num_choices > 1 else None, device)
    return Packing(tokens[None], position[None], groups, None, len(tokens)), index


def text_mask(mask_inputs: Tensor) -> Tensor:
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


# One long row


class LongRow(ABC):
    """Divides attention on one long row into calls.

    Attributes:
        read_tokens: The tokens whose last states are needed, if not all are.
    """

    read_tokens: Tensor | None = None

    @abstractmethod
    def attend(self, qkv: Tensor, attend_in_rows: Callable[..., Tensor], implementation: str) -> Tensor:
        """Turn (1, tokens, 3 * hidden) into (1, tokens, hidden), by `attend_in_rows(qkv, mask, cache)`."""


class Branches(LongRow):
    """Gives each text a call, in which the prefix that it shares takes the part of a key-value cache.

    Args:
        sizes, shared: (examples, choices): the number of each text's own tokens, and the length of that prefix.
    """

    def __init__(self, sizes: Tensor, shared: Tensor) -> None:
        self.num_choices = sizes.shape[1]
        self.sizes = sizes.flatten().tolist()
        self.shared = shared.flatten().tolist()
        self.longest = int((sizes + shared).max())

    def attend(self, qkv: Tensor, attend_in_rows: Callable[..., Tensor], implementation: str) -> Tensor:
        causal = additive_mask(qkv.new_ones((1, 1, self.longest, self.longest), dtype=torch.bool).tril(), qkv.dtype)
        texts = qkv.split(self.sizes, dim=1)
        outputs = []
        for number, (text, shared) in enumerate(zip(texts, self.shared, strict=True)):
            end = shared + text.shape[1]
            if end > shared:
                first_choice = texts[number - number % self.num_choices]
                outputs.append(attend_in_rows(text, causal[..., shared:end, :end], _Prefix(first_choice[:, :shared])))
        return torch.cat(outputs, dim=1)


class _Prefix(NamedTuple):
    qkv: Tensor

    def update(self, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        _query, own_key, own_value = self.qkv.unflatten(-1, (3, -1, key.shape[-1])).transpose(1, 3).unbind(2)
        return torch.cat([own_key, key], dim=2), torch.cat([own_value, value], dim=2)


class Groups(LongRow):
    """Gives each call a group of rows.

    Args:
        tokens: For each group, (rows, width): the token in each place. Padding repeats a row's last token.
        masks: For each group, its mask, or None where causality is enough.
        place_of_token: (tokens,): the place that holds each token's output, counted over all groups.
    """

    def __init__(self, tokens: list[Tensor], masks: list[Any], place_of_token: Tensor, device: torch.device) -> None:
        self.shapes = [each.shape for each in tokens]
        self.masks = masks
        self.token_of_place = send(torch.cat([each.flatten() for each in tokens]), device)
        self.place_of_token = send(place_of_token, device)
        self._converted_masks: dict[tuple[torch.device, torch.dtype], list[Any]] = {}

    def attend(self, qkv: Tensor, attend_in_rows: Callable[..., Tensor], implementation: str) -> Tensor:
        kind = (qkv.device, qkv.dtype)
        if kind not in self._converted_masks:
            pairs = zip(self.masks, self.shapes, strict=True)
            self._converted_masks[kind] = [_convert(mask, shape[1], qkv, implementation) for mask, shape in pairs]
        places = qkv.index_select(1, self.token_of_place.to(qkv.device))
        parts = places.split([shape.numel() for shape in self.shapes], dim=1) if len(self.shapes) > 1 else [places]
        groups = zip(parts, self.shapes, self._converted_masks[kind], strict=True)
        outputs = [attend_in_rows(part.view(*shape, -1), mask).flatten(0, 1) for part, shape, mask in groups]
        attended = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return attended.index_select(0, self.place_of_token.to(attended.device))[None]


def _convert(mask: Any, width: int, qkv: Tensor, implementation: str) -> Any:
    """Return a mask as this kind of attention takes it fastest."""
    if isinstance(mask, dict):
        return {name: send(x, qkv.device) if isinstance(x, Tensor) else x for name, x in mask.items()}
    if mask is None:  # Only eager attention is not causal by itself.
        return qkv.new_ones((1, 1, width, width), dtype=torch.bool).tril() if implementation == "eager" else None
    mask = mask.to(qkv.device)
    return mask if is_host(qkv.device) else additive_mask(mask, qkv.dtype)


def _group_for_flash(index: Tensor, in_text: Tensor, is_packed: Tensor, device: torch.device) -> Groups:
    """Return one group of whole texts that follow each other, without those that are wholly shared."""
    has_place = (in_text | is_packed) & is_packed.any(dim=-1, keepdim=True)
    lengths = has_place.sum(dim=-1)
    (place_of_token,) = is_packed[has_place].nonzero(as_tuple=True)
    return Groups([index[has_place][None]], [flash_bounds(lengths[lengths > 0])], place_of_token, device)


def _group_examples(sizes: Tensor, mask_inputs: Tensor | None, device: torch.device) -> Groups:
    """Return groups with one row for each example. `sizes` counts each example's tokens."""
    first_token = sizes.cumsum(dim=0) - sizes
    first_place = torch.empty_like(sizes)
    groups = []
    num_places = 0
    for members, width in _bucket_by_size(sizes.tolist(), on_cpu=is_host(device)):
        if mask_inputs is not None and not is_host(device):
            width += -width % _MASK_ALIGNMENT
        examples = sizes.new_tensor(members)
        groups.append(first_token[examples, None] + torch.arange(width).minimum(sizes[examples, None] - 1))
        first_place[examples] = num_places + width * torch.arange(len(examples))
        num_places += groups[-1].numel()
    masks = [None if mask_inputs is None else text_mask(send(mask_inputs[:, tokens], device)) for tokens in groups]
    return Groups(groups, masks, _spread(first_place, sizes), device)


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


def _spread(first_places: Tensor, sizes: Tensor) -> Tensor:
    """Return each token's place, given that of its example's first token."""
    offsets = first_places - (sizes.cumsum(dim=0) - sizes)
    return offsets.repeat_interleave(sizes) + torch.arange(int(sizes.sum()))


# Shared rows


class _Rows(NamedTuple):
    number: int
    width: int
    first_slots: list[int]  # For each example.


def _rows_for_small_batch(config: GPT1Config, sizes: list[int], device: torch.device) -> _Rows | None:
    """Return rows for a small batch on a GPU, unless they would need much padding."""
    tokens = sum(sizes)
    if is_host(device) or config._attn_implementation != "sdpa" or tokens > MAX_SMALL_BATCH_TOKENS:
        return None
    width = max(MIN_ROW_WIDTH, *sizes)
    rows = _fit_into_rows(sizes, width + -width % _MASK_ALIGNMENT)
    padding = rows.number * rows.width - tokens
    return rows if padding <= rows.width + _MAX_PADDING_SHARE * tokens else None


def _rows_for_replay(sizes: list[int]) -> _Rows:
    """Return rows whose width and number take only a few values."""
    width = MIN_ROW_WIDTH
    while width < max(sizes):
        width *= 2
    rows = _fit_into_rows(sizes, width)
    octave_start = 2 ** (rows.number.bit_length() - 1)
    step = max(1, octave_start // _SIZES_PER_OCTAVE)
    return rows._replace(number=rows.number + -rows.number % step)


def _fit_into_rows(sizes: list[int], width: int) -> _Rows:
    """Put each example into the first row that has room for it, beginning with the largest."""
    filled = [0]
    first_slots = [0] * len(sizes)
    for example in sorted(range(len(sizes)), key=lambda example: -sizes[example]):
        rows_with_room = (row for row, used in enumerate(filled) if used + sizes[example] <= width)
        row = next(rows_with_room, len(filled))
        if row == len(filled):
            filled.append(0)
        first_slots[example] = row * width + filled[row]
        filled[row] += sizes[example]
    return _Rows(len(filled), width, first_slots)


def _fill_rows(rows: _Rows, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the token in each slot, as (rows, width), and the slot of each token."""
    slot_of_token = _spread(sizes.new_tensor(rows.first_slots), sizes)
    # Padding repeats the first token. It is at the end of its row, so no real token attends to it.
    token_of_slot = sizes.new_zeros(rows.number * rows.width)
    token_of_slot[slot_of_token] = torch.arange(len(slot_of_token))
    return token_of_slot.view(rows.number, rows.width), slot_of_token
