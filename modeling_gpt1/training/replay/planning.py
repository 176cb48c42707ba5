"""Gives each batch a plan in one of a few fixed shapes, while the data loader collates it."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ...fast.packing import MAX_SMALL_BATCH_TOKENS
from ...fast.plans import Plan, make_plan
from ...model.configuration_gpt1 import GPT1Config

MAX_REPLAYED_TOKENS = MAX_SMALL_BATCH_TOKENS  # This includes the padding.
_PLANNED_KEYS = {"input_ids", "attention_mask", "labels"}


class PlanningCollator:
    """Adds a `plan` to each of a collator's batches that is worth replaying."""

    def __init__(self, collator: Callable[..., Any], model: Any) -> None:
        self.collator = collator
        # The model itself is not kept, because a data loader may send this object to other processes.
        self.config = model.config
        self.has_choices = model.has_choices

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
    return _plan(model.config, model.has_choices, batch)


def _plan(config: GPT1Config, has_choices: bool, batch: Mapping[str, Any]) -> Plan | None:
    ids = batch.get("input_ids")
    mask = batch.get("attention_mask")
    has_usual_ids = isinstance(ids, Tensor) and ids.ndim == (3 if has_choices else 2)
    if not (batch.keys() <= _PLANNED_KEYS and has_usual_ids and isinstance(mask, Tensor | None)):
        return None
    assert ids is not None
    try:
        return make_plan(config, ids, mask, ids.shape[1] if has_choices else None, with_lm_loss=True, for_replay=True)
    except ValueError:
        return None
