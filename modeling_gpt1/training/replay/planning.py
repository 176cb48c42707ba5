"""Lays a batch out in one of a few fixed shapes, on the host."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...model.architecture_gpt1 import GPT1ForMultipleChoice
from ...model.configuration_gpt1 import GPT1Config
from ...model.devices_gpt1 import to_host
from ...model.framing_gpt1 import Frame, expects_frame, find_real_tokens, is_token, other_order
from ...model.packing_gpt1 import MAX_SMALL_BATCH_TOKENS, MIN_ROW_WIDTH, Rows, fit_into_rows
from ...model.plan_gpt1 import Plan

# The number of rows is rounded up to one of this many sizes between a power of two and the next.
_SIZES_PER_OCTAVE = 8
MAX_REPLAYED_TOKENS = MAX_SMALL_BATCH_TOKENS  # This includes the padding.
_PLANNED_KEYS = {"input_ids", "attention_mask", "labels"}

_Texts = tuple[Tensor, Tensor]  # The ids, and a mask that is false at padding. Each is (texts, length).


class PlanningCollator:
    """Adds a `plan` to each of a collator's batches that is worth replaying."""

    def __init__(self, collator: Callable[..., Any], model: Any) -> None:
        self.collator = collator
        # The model itself is not kept, because a data loader may send this object to other processes.
        self.config = model.config
        self.has_choices = _has_choices(model)

    def __call__(self, examples: list[Any]) -> Any:
        batch = self.collator(examples)
        if not isinstance(batch, Mapping) or not isinstance(batch.get("labels"), Tensor):
            return batch
        plan = _plan(self.config, self.has_choices, batch)
        if plan is None or plan.slots > MAX_REPLAYED_TOKENS:
            return batch
        return {**batch, "plan": plan}


def plan_batch(model: Any, batch: Mapping[str, Any]) -> Plan | None:
    """Plan a collated batch for a sequence or multiple-choice head.

    Return None for a batch that only the ordinary forward pass can take, or can refuse with a clear error.
    """
    return _plan(model.config, _has_choices(model), batch)


def _has_choices(model: Any) -> bool:
    return any(isinstance(module, GPT1ForMultipleChoice) for module in model.modules())


def _plan(config: GPT1Config, has_choices: bool, batch: Mapping[str, Any]) -> Plan | None:
    if not batch.keys() <= _PLANNED_KEYS:
        return None
    ids = batch.get("input_ids")
    mask = batch.get("attention_mask")
    if not isinstance(ids, Tensor) or ids.ndim != (3 if has_choices else 2) or not ids.numel():
        return None
    if mask is not None and getattr(mask, "shape", None) != ids.shape:
        return None

    examples = len(ids)
    ids, mask = to_host(ids, mask)
    texts = _framed(config, ids, mask)
    if texts is not None and config.symmetric and not has_choices:
        texts = _with_other_orders(*texts, delimiter_id=config.sep_token_id)
    if texts is None:
        return None

    tokens, lengths = _left_aligned(*texts)
    if lengths.max() > config.max_position_embeddings:
        return None
    # An example's choices stay together in a row. Any other text is a group of its own.
    group_size = ids.shape[1] if has_choices else 1
    group_shape = (len(lengths) // group_size, group_size)
    return _lay_out(tokens.reshape(*group_shape, tokens.shape[-1]), lengths.reshape(group_shape), examples)


def _framed(config: GPT1Config, ids: Tensor, mask: Tensor | None) -> _Texts | None:
    """Return a row for each text, with the task tokens that the head would add."""
    has_several_choices = ids.ndim == 3 and ids.shape[1] > 1
    ids = ids.flatten(0, -2)
    real = find_real_tokens(config, ids) if mask is None else mask.flatten(0, -2).bool()

    if not expects_frame(config):
        return ids, real
    frame = Frame.find(config, ids, real, frame_empty_rows=not has_several_choices)
    if not frame.is_needed():
        return ids, real
    if not config.add_task_tokens:
        return None
    return frame.widen_ids(config, ids), frame.widen_mask(real, config.max_position_embeddings)


def _with_other_orders(ids: Tensor, real: Tensor, delimiter_id: int | None) -> _Texts | None:
    """Follow each `<start> a <delim> b <extract>` with `<start> b <delim> a <extract>`, if all are pairs."""
    is_delimiter = is_token(ids, delimiter_id) & real
    if (is_delimiter.sum(dim=-1) != 1).any():
        return None
    position = real.cumsum(dim=-1) - 1
    columns = other_order(real, position, start=0, delimiter=position[is_delimiter][:, None])
    both_orders = torch.stack([ids, ids.gather(-1, columns)], dim=1).flatten(0, 1)
    return both_orders, real.repeat_interleave(2, dim=0)


def _left_aligned(ids: Tensor, real: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows with their padding on the right, and their lengths. From here on, NumPy is faster."""
    is_real = real.numpy()
    lengths = is_real.sum(axis=1)
    tokens = np.zeros(is_real.shape, dtype=np.int64)
    tokens[np.arange(real.shape[1]) < lengths[:, None]] = ids.numpy()[is_real]
    return tokens, lengths


def _shared_lengths(tokens: np.ndarray, in_text: np.ndarray) -> np.ndarray:
    """Count the tokens with which each later text begins as its group's first text does."""
    equals_first = (tokens == tokens[:, :1]) & in_text & in_text[:, :1]
    equals_first[:, 0] = False
    return np.logical_and.accumulate(equals_first, axis=-1).sum(axis=-1)


def _choose_rows(sizes: list[int]) -> Rows:
    """Fit groups of these sizes into rows, whose width and number take only a few values."""
    width = MIN_ROW_WIDTH
    while width < max(sizes):
        width *= 2
    rows = fit_into_rows(sizes, width)
    octave_start = 2 ** (rows.number.bit_length() - 1)
    step = max(1, octave_start // _SIZES_PER_OCTAVE)
    return rows._replace(number=rows.number + -rows.number % step)


def _token_weights(lengths: np.ndarray) -> np.ndarray:
    """Return a token's weight in the auxiliary loss for each text, as (examples, texts).

    That loss is a mean over a text's tokens, then over an example's texts, then over the examples.
    """
    targets_in_text = (lengths - 1).clip(min=1)
    texts_in_example = np.count_nonzero(lengths, axis=1, keepdims=True).clip(min=1)
    return 1 / (targets_in_text * texts_in_example * len(lengths))


def _lay_out(tokens: np.ndarray, lengths: np.ndarray, examples: int) -> Plan:
    """Plan `tokens`, which is (groups, texts, length). `lengths` is (groups, texts)."""
    position = np.arange(tokens.shape[-1])
    in_text = position < lengths[..., None]
    shared = _shared_lengths(tokens, in_text)
    own_lengths = lengths - shared
    rows = _choose_rows(own_lengths.sum(axis=1).tolist())
    num_slots = rows.number * rows.width

    # Find the slot of each token. A shared token has its slot in the group's first text.
    group_start = np.array(rows.first_slots)[:, None]
    text_start = group_start + own_lengths.cumsum(axis=1) - own_lengths
    is_shared = position < shared[..., None]
    slot = position + np.where(is_shared, group_start[..., None], (text_start - shared)[..., None])
    is_own = in_text & ~is_shared
    own_slots = slot[is_own]

    def in_slots(values: np.ndarray, padding: np.ndarray | int = 0) -> Tensor:
        """Put each token's value, or its text's, into the token's slot."""
        result = np.full(num_slots, padding, dtype=np.int64)
        result[own_slots] = np.broadcast_to(values, tokens.shape)[is_own]
        return torch.from_numpy(result).view(rows.number, rows.width)

    # A shared token is predicted once, with the sum of its weights in all its texts.
    is_target = in_text & (position > 0)
    text_weights = _token_weights(lengths.reshape(examples, -1)).reshape(*lengths.shape, 1)
    target_weights = np.broadcast_to(text_weights, tokens.shape)[is_target]
    lm_weights = np.bincount(slot[is_target], target_weights, minlength=num_slots)

    is_empty = lengths == 0
    last_slots = np.take_along_axis(slot, lengths[..., None] - 1, axis=-1)[..., 0] * ~is_empty
    prefix_start = group_start[..., None] % rows.width
    return Plan(
        ids=in_slots(tokens),
        positions=in_slots(position),
        # Padding attends to itself alone.
        own_start=in_slots(text_start[..., None] % rows.width, padding=np.arange(num_slots) % rows.width),
        prefix_start=in_slots(prefix_start),
        prefix_end=in_slots(prefix_start + shared[..., None]),
        predictors=in_slots(np.roll(slot, 1, axis=-1) * is_target),
        lm_weights=torch.from_numpy(lm_weights).float().view(rows.number, rows.width),
        last_slots=torch.from_numpy(last_slots).view(examples, -1),
        is_empty=torch.from_numpy(is_empty).view(examples, -1),
        tokens=len(own_slots),
    )
