"""Runs a task head on a batch that was laid out beforehand, in tensors whose shapes are fixed.

Such a forward pass reads no tensor's values and never waits for the GPU, so a CUDA graph can record it.
`modeling_gpt1.training.replay.plan_batch` makes the plans.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPast

from .devices_gpt1 import compute_dtype
from .inputs_gpt1 import Layout
from .kernels_gpt1 import additive_mask
from .task_batch_gpt1 import TaskBatch


@dataclass
class Plan:
    """A batch in rows of slots. A row holds whole examples, and a slot holds one token or padding.

    An example's texts follow each other. A later choice leaves out the prefix that it shares with the first.
    A slot attends to two spans of its row: its text's own slots up to itself, and that prefix.

    Attributes:
        ids, positions: (rows, width).
        own_start, prefix_start, prefix_end: (rows, width): the columns that bound those spans.
        predictors: (rows, width): the slot whose state predicts this token, counted over all rows.
        lm_weights: (rows, width): the weight of that prediction in the auxiliary loss. It is 0 at padding.
        last_slots: (examples, texts): the slot of each text's last token.
        is_empty: (examples, texts): true for a missing choice.
        tokens: The number of slots that are not padding. The forward pass does not read it.
    """

    ids: Tensor
    positions: Tensor
    own_start: Tensor
    prefix_start: Tensor
    prefix_end: Tensor
    predictors: Tensor
    lm_weights: Tensor
    last_slots: Tensor
    is_empty: Tensor
    tokens: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Return (rows, width, examples, texts), which decide the shape of every tensor in a step."""
        return (*self.ids.shape, *self.last_slots.shape)

    @property
    def slots(self) -> int:
        return self.ids.numel()

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def with_tensors(self, tensors: dict[str, Any]) -> "Plan":
        """Return a plan that takes each of its tensors, by name, from `tensors`."""
        return replace(self, **{name: tensors[name] for name in self.tensors()})

    # A data loader calls these two on each part of a batch.

    def pin_memory(self) -> "Plan":
        return self.with_tensors({name: x.pin_memory() for name, x in self.tensors().items()})

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Plan":
        moved = {name: x.to(device, non_blocking=non_blocking) for name, x in self.tensors().items()}
        return self.with_tensors(moved)

    def visible_slots(self) -> Tensor:
        """Mark the keys that each query attends to, as (rows, 1, queries, keys)."""
        key = torch.arange(self.ids.shape[1], device=self.ids.device)
        in_own_text = (key >= self.own_start[..., None]).tril()
        in_prefix = (key >= self.prefix_start[..., None]) & (key < self.prefix_end[..., None])
        return (in_own_text | in_prefix)[:, None]


class PlannedBatch:
    """Does for a `Plan` what `TaskBatch` does for ids."""

    def __init__(self, head: Any, plan: Plan, auxiliary_loss: bool) -> None:
        self.decoder = head.model
        self.plan = plan
        self.is_empty = plan.is_empty
        self.wants_auxiliary_loss = auxiliary_loss

    def add_other_order(self) -> None:
        """Do nothing, because the plan of a symmetric head holds both orders."""

    def run_decoder(self) -> tuple[Tensor, BaseModelOutputWithPast]:
        """Return each text's last state, (examples, texts, hidden), and the decoder's output."""
        plan = self.plan
        embeddings = self.decoder.embed_tokens(plan.ids)
        mask = additive_mask(plan.visible_slots(), compute_dtype(embeddings))
        layout = Layout(mask, plan.positions)
        output = self.decoder(inputs_embeds=embeddings, attention_mask=layout, use_cache=False, return_dict=True)

        self.states = output.last_hidden_state.flatten(0, 1)  # (slots, hidden)
        last_states = self.states.index_select(0, plan.last_slots.flatten()).unflatten(0, plan.last_slots.shape)
        return last_states.masked_fill(plan.is_empty[..., None], 0), output

    def can_add_auxiliary_loss(self, task_loss: Tensor | None) -> bool:
        return task_loss is not None or self.wants_auxiliary_loss

    def next_tokens(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return for each slot the state that predicts it, its token, and its weight in the loss."""
        states = self.states.index_select(0, self.plan.predictors.flatten())
        return states, self.plan.ids.flatten(), self.plan.lm_weights.flatten()


def task_batch(head: Any, *args: Any, plan: Plan | None = None, **kwargs: Any) -> TaskBatch | PlannedBatch:
    """Wrap the input of a sequence or multiple-choice head: the arguments of `TaskBatch`, or else a plan.

    Ids take precedence over a plan, because they may have been changed since it was made.
    """
    if plan is None or any(argument is not None for argument in args):
        return TaskBatch(head, *args, **kwargs)
    return PlannedBatch(head, plan, auxiliary_loss=kwargs.get("auxiliary_loss", False))
