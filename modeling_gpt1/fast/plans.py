"""Plans a task head's whole pass on the host: the packed batch, and the states that the head and its losses read.

A planned pass reads no tensor's values and never waits for the GPU, so a CUDA graph can record it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..model.architecture_gpt1 import Texts
from ..model.configuration_gpt1 import GPT1Config
from .devices import is_host, to_host
from .packing import Packing, pack


@dataclass
class Plan(Packing):
    """A packed batch of a task. Slots are counted over all its rows.

    Attributes:
        last_slots: (examples, texts): the slot of each text's last token.
        is_empty: (examples, texts): true for a missing choice.
        predictors, targets, lm_weights: For each term of the auxiliary loss, the slot that predicts, the token that it
            predicts, and the term's weight.
    """

    last_slots: Tensor
    is_empty: Tensor
    predictors: Any = None
    targets: Any = None
    lm_weights: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Return (rows, width, examples, texts), which decide the shape of every tensor in a replayed step."""
        return (*self.ids.shape, *self.last_slots.shape)


def make_plan(
    config: GPT1Config,
    ids: Tensor,
    mask: Tensor | None,
    num_choices: int | None,
    with_lm_loss: bool,
    for_replay: bool = False,
    may_share: bool = False,
) -> Plan | None:
    """Plan a batch, or return None for one that only the plain pass can take. Its tensors are on the host.

    Args:
        num_choices: None for a head that has no choices.
        for_replay: Choose among a few fixed shapes.
        may_share: Let different examples share the tokens with which they begin, which dropout would tie together.
    """
    if not ids.numel() or (mask is not None and mask.shape != ids.shape):
        return None
    device = ids.device
    ids, mask = to_host(ids, mask)
    texts = Texts(config, ids.flatten(0, -2).long(), None if mask is None else mask.flatten(0, -2))
    per_example = num_choices or 1
    texts.add_task_tokens(has_choices=per_example > 1)
    if config.symmetric and not num_choices:
        texts.add_other_order()
        per_example = 2

    # The two orders of a pair have no prefix worth sharing, so each is packed as an example of its own.
    shape = (-1, num_choices or 1, texts.real.shape[-1])
    if may_share and per_example == 1 and is_host(device) and _begin_alike(texts):
        shape = (1, -1, shape[-1])
    packing, slots = pack(config, texts.tokens.reshape(shape), texts.real.reshape(shape), device, for_replay)
    slots = slots.flatten(0, 1)  # (texts, length)
    lengths = texts.real.sum(dim=-1, keepdim=True)
    last_slots = slots.gather(-1, (lengths - 1).clamp(min=0)).view(-1, per_example)
    plan = Plan(**vars(packing), last_slots=last_slots, is_empty=(lengths == 0).view(-1, per_example))
    if with_lm_loss:
        _add_next_tokens(plan, slots, texts.next_token_weights(per_example), keeps_shape=for_replay)
    else:
        plan.read_only(last_slots, device)
    return plan


def _begin_alike(texts: Texts) -> bool:
    """Tell whether much of a batch repeats the beginning of its first text, as the texts of `explain` do."""
    is_repeat = (texts.tokens == texts.tokens[:1]).cumprod(dim=-1)[1:] * texts.real[1:]
    return bool(is_repeat.sum() > texts.real.sum() / 5)


def _add_next_tokens(plan: Plan, slots: Tensor, weights: Tensor, keeps_shape: bool) -> None:
    """Give each slot one term. A token that several texts share is predicted once, with the sum of their weights."""
    (counted,) = weights.nonzero(as_tuple=True)
    target_slots = slots[:, 1:].flatten()[counted]
    plan.targets = plan.ids.flatten()
    plan.predictors = torch.zeros_like(plan.targets).scatter_(0, target_slots, slots[:, :-1].flatten()[counted])
    plan.lm_weights = weights.new_zeros(plan.slots).index_add_(0, target_slots, weights[counted])
    if not keeps_shape:
        (terms,) = plan.lm_weights.nonzero(as_tuple=True)
        plan.targets = plan.targets[terms]
        plan.predictors = plan.predictors[terms]
        plan.lm_weights = plan.lm_weights[terms]
