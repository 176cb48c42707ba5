"""Computes each token once.

All of a block but attention works position by position. So a task head flattens its batch to the tokens that matter:
no padding, and the beginning that a choice shares with its example's first choice only once. For attention the
tokens go back into rows, one for each example, where a mask keeps the choices apart. Causality makes this exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# On a CPU a further attention call takes about as long as this many query-key pairs do. A GPU gets one call.
_PAIRS_PER_CALL = 4096


class _Group(NamedTuple):
    """Examples of similar length, which attention takes in one call."""

    examples: list[int]
    spread: Tensor  # (examples, width): the token in each place. Padding repeats a row's last token.
    mask: Tensor | None  # (examples, 1, width, width), or none where causality is enough


def left_align(real: Tensor) -> Tensor:
    """The order that moves each row's real tokens to its front."""
    places = torch.arange(real.shape[-1], device=real.device)
    return torch.where(real, places, places + real.shape[-1]).argsort(dim=-1)  # ONNX has no stable sort


class Packing:
    """The tokens of a batch, each once.

    Args:
        real: (examples, choices, length), false at padding, which may be anywhere.
        input_ids: The same shape. Without them nothing is shared.
    """

    def __init__(self, real: Tensor, input_ids: Tensor | None) -> None:
        _, choices, length = real.shape
        self.order = left_align(real)
        self.lengths = real.sum(dim=-1)
        self.real = torch.arange(length, device=real.device) < self.lengths[..., None]

        shared = torch.zeros_like(real)
        if input_ids is not None:
            ids = input_ids.gather(-1, self.order)
            shared[:, 1:] = ((ids == ids[:, :1]) & self.real & self.real[:, :1]).cumprod(dim=-1)[:, 1:]
        own = self.real & ~shared

        # (examples, choices, length): the token that stands for each left-aligned place
        index = own.flatten().cumsum(dim=0).view_as(own) - 1
        self.index = torch.where(shared, index[:, :1], index).clamp(min=0)
        example, choice, self.positions = own.nonzero(as_tuple=True)
        self.origin = (example, choice, self.order[example, choice, self.positions])

        sizes = own.sum(dim=(1, 2))
        self.starts = sizes.cumsum(dim=0) - sizes
        shared_length = shared.sum(dim=-1)[example, choice]
        self.groups: list[_Group] = []
        place, places = torch.empty_like(sizes), 0  # where each example's row starts among all the groups' rows
        for examples, width in _group_by_size(sizes.tolist(), real.is_cpu):
            rows = torch.tensor(examples, device=real.device)
            spread = self.starts[rows, None] + torch.arange(width, device=real.device).minimum(sizes[rows, None] - 1)
            mask = None
            if choices > 1:
                queries, keys = spread[:, None, :, None], spread[:, None, None, :]
                in_context = (choice[keys] == 0) & (self.positions[keys] < shared_length[queries])
                mask = ((choice[keys] == choice[queries]) | in_context).tril()
            self.groups.append(_Group(examples, spread, mask))
            place[rows] = places + width * torch.arange(len(rows), device=real.device)
            places += spread.numel()
        self.spread = torch.cat([group.spread.flatten() for group in self.groups])
        self.pick = (place - self.starts)[example] + torch.arange(len(example), device=real.device)

    def pack(self, values: Tensor) -> Tensor:
        """(examples, choices, length, ...) to (1, tokens, ...)."""
        return values[self.origin][None]

    def unpack(self, values: Tensor) -> Tensor:
        """(1, tokens, size) to (examples, choices, length, size), laid out as the input was, with zeros for padding."""
        return self._as_given(values[0, self.index] * self.real[..., None], dim=2)

    def unpack_attention(self, weights: list[Tensor]) -> Tensor:
        """Each group's attention weights to (examples, choices, heads, length, length), likewise."""
        by_example = {}
        for group, rows in zip(self.groups, weights, strict=True):
            for example, row in zip(group.examples, rows, strict=True):
                column = (self.index[example] - self.starts[example]).clamp(min=0)
                real = self.real[example, :, :, None] & self.real[example, :, None, :]
                by_example[example] = (row[:, column[:, :, None], column[:, None, :]] * real).movedim(0, -1)
        aligned = torch.stack([by_example[example] for example in range(len(self.starts))])
        return self._as_given(self._as_given(aligned, dim=2), dim=3).movedim(-1, 2)

    def _as_given(self, aligned: Tensor, dim: int) -> Tensor:
        shape = [*self.order.shape[:2], *[1] * (aligned.ndim - 2)]
        shape[dim] = -1
        return aligned.take_along_dim(self.order.argsort(dim=-1).view(shape), dim=dim)

    def attend(
        self, attention: Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]], qkv: Tensor
    ) -> tuple[Tensor, list[Tensor] | None]:
        """Run `attention(rows, mask)` on the tokens' queries, keys and values, (1, tokens, 3 * size)."""
        rows = qkv.squeeze(0).index_select(0, self.spread).split([group.spread.numel() for group in self.groups])
        results = [attention(x.view(*g.spread.shape, -1), g.mask) for x, g in zip(rows, self.groups, strict=True)]
        output = torch.cat([output.flatten(0, 1) for output, _ in results]).index_select(0, self.pick)
        return output[None], [weights for _, weights in results if weights is not None] or None

    def last_tokens(self) -> Tensor:
        """(examples, choices): the token that ends each row."""
        return self.index.gather(-1, (self.lengths[..., None] - 1).clamp(min=0)).squeeze(-1)

    def predictions(self) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens to predict, the one before each, and their weights in a mean over tokens, rows, then examples.

        A shared token adds up its rows' weights. A row's first token is not predicted.
        """
        predicted = (self.lengths - 1).clamp(min=1)
        rows = (self.lengths > 0).sum(dim=1, keepdim=True)
        weight = self.real[..., 1:] / (predicted * rows * len(rows))[..., None]
        weights = weight.new_zeros(len(self.pick)).index_add_(0, self.index[..., 1:].flatten(), weight.flatten())
        (tokens,) = self.positions.nonzero(as_tuple=True)
        example, choice, _ = self.origin
        return tokens, self.index[example, choice, self.positions - 1][tokens], weights[tokens]


def _group_by_size(sizes: list[int], on_cpu: bool) -> list[tuple[list[int], int]]:
    """Groups of examples, each with its width. A new group starts when padding has cost as much as a call."""
    if min(sizes) == 0:
        raise ValueError(f"Example {sizes.index(0)} of the batch has no tokens.")
    groups: list[tuple[list[int], int]] = []
    wasted = 0
    for example in sorted(range(len(sizes)), key=lambda example: -sizes[example]):
        wasted += groups[-1][1] ** 2 - sizes[example] ** 2 if groups else 0
        if not groups or (on_cpu and wasted > _PAIRS_PER_CALL):
            groups.append(([], sizes[example]))
            wasted = 0
        groups[-1][0].append(example)
    return groups
