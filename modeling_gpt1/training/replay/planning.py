"""Lays a batch out in one of a few fixed shapes, on the host."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...model.architecture_gpt1 import GPT1ForMultipleChoice
from ...model.configuration_gpt1 import GPT1Config
from ...model.devices_gpt1 import to_host
from ...model.framing_gpt1 import Frame, find_real_tokens
from ...model.packing_gpt1 import MAX_SMALL_BATCH_TOKENS, MIN_ROW_WIDTH, fit_into_rows
from ...model.plan_gpt1 import Plan

# The number of rows is rounded up to one of this many sizes between a power of two and the next.
_SIZES_PER_OCTAVE = 8
MAX_REPLAYED_TOKENS = MAX_SMALL_BATCH_TOKENS  # This includes the padding.
_PLANNED_KEYS = {"input_ids", "attention_mask", "labels"}


class _Group(NamedTuple):
    """Texts that stay together in a row: an example's choices, or a single text."""

    texts: list[np.ndarray]
    shared: list[int]  # How many of its first tokens each text takes from the first text.

    @property
    def size(self) -> int:
        return sum(len(text) for text in self.texts) - sum(self.shared)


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

    texts = _framed_texts(config, ids, mask)
    if texts is None or max(len(text) for text in texts) > config.max_position_embeddings:
        return None

    if has_choices:
        choices = ids.shape[1]
        groups = [_share_prefixes(texts[start : start + choices]) for start in range(0, len(texts), choices)]
        return _lay_out(groups, examples=len(ids))
    if config.symmetric:
        texts = _with_other_orders(texts, config.sep_token_id)
        if texts is None:
            return None
    return _lay_out([_Group([text], shared=[0]) for text in texts], examples=len(ids))


def _framed_texts(config: GPT1Config, ids: Tensor, mask: Tensor | None) -> list[np.ndarray] | None:
    """Return each text's ids without padding, and with the task tokens that the head would add."""
    has_several_choices = ids.ndim == 3 and ids.shape[1] > 1
    ids, mask = to_host(ids, mask)
    ids = ids.flatten(0, -2)
    real = find_real_tokens(config, ids) if mask is None else mask.flatten(0, -2).bool()

    expects_frame = config.add_task_tokens or config.transform is not None
    if expects_frame and config.bos_token_id is not None and config.eos_token_id is not None:
        frame = Frame.find(config, ids, real, frame_empty_rows=not has_several_choices)
        if frame.is_needed():
            if not config.add_task_tokens:
                return None
            ids = frame.widen_ids(config, ids)
            real = frame.widen_mask(real, config.max_position_embeddings)
    return [row[is_real] for row, is_real in zip(ids.numpy(), real.numpy(), strict=True)]


def _with_other_orders(texts: list[np.ndarray], delimiter: int | None) -> list[np.ndarray] | None:
    """Follow each `<start> a <delim> b <extract>` with `<start> b <delim> a <extract>`, if all are pairs."""
    both_orders = []
    for text in texts:
        found = np.flatnonzero(text == delimiter)
        if len(found) != 1 or found[0] in (0, len(text) - 1):
            return None
        start, a, middle, b, extract = np.split(text, [1, found[0], found[0] + 1, len(text) - 1])
        both_orders += [text, np.concatenate([start, b, middle, a, extract])]
    return both_orders


def _share_prefixes(choices: list[np.ndarray]) -> _Group:
    first = choices[0]
    shared = [0]
    for choice in choices[1:]:
        length = min(len(first), len(choice))
        differences = np.flatnonzero(first[:length] != choice[:length])
        shared.append(int(differences[0]) if len(differences) else length)
    return _Group(choices, shared)


def _round_up(rows: int) -> int:
    octave_start = 2 ** (rows.bit_length() - 1)
    step = max(1, octave_start // _SIZES_PER_OCTAVE)
    return rows + -rows % step


def _lay_out(groups: list[_Group], examples: int) -> Plan:
    sizes = [group.size for group in groups]
    width = MIN_ROW_WIDTH
    while width < max(sizes):
        width *= 2
    filled_rows, _, first_slots = fit_into_rows(sizes, width)
    rows = _round_up(filled_rows)
    lengths = np.array([len(text) for group in groups for text in group.texts]).reshape(examples, -1)

    # The auxiliary loss is a mean over a text's tokens, then over an example's texts, then over the examples.
    texts_in_example = np.count_nonzero(lengths, axis=1, keepdims=True).clip(min=1)
    token_weights = 1 / ((lengths - 1).clip(min=1) * texts_in_example * examples).flatten()

    # Each slot starts as padding, which attends to itself alone.
    ids, positions, prefix_start, prefix_end, predictors = np.zeros((5, rows * width), dtype=np.int64)
    own_start = np.arange(rows * width, dtype=np.int64) % width
    lm_weights = np.zeros(rows * width, dtype=np.float32)
    last_slots: list[int] = []

    for group, first_slot in zip(groups, first_slots, strict=True):
        start = first_slot
        for text, shared in zip(group.texts, group.shared, strict=True):
            end = start + len(text) - shared
            own = slice(start, end)
            ids[own] = text[shared:]
            positions[own] = np.arange(shared, len(text))
            own_start[own] = start % width
            prefix_start[own] = first_slot % width
            prefix_end[own] = first_slot % width + shared

            # A shared token is predicted once, with the sum of its weights in all its texts.
            slots = np.concatenate([np.arange(first_slot, first_slot + shared), np.arange(start, end)])
            predictors[slots[1:]] = slots[:-1]
            lm_weights[slots[1:]] += token_weights[len(last_slots)]
            last_slots.append(slots[-1] if len(slots) else 0)
            start = end

    def in_rows(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.reshape(rows, width))

    return Plan(
        ids=in_rows(ids),
        positions=in_rows(positions),
        own_start=in_rows(own_start),
        prefix_start=in_rows(prefix_start),
        prefix_end=in_rows(prefix_end),
        predictors=in_rows(predictors),
        lm_weights=in_rows(lm_weights),
        last_slots=torch.from_numpy(np.array(last_slots, dtype=np.int64).reshape(lengths.shape)),
        is_empty=torch.from_numpy(lengths == 0),
        tokens=sum(sizes),
    )
