"""The heads with a loss that never holds all the logits, and the task heads on packed batches."""

from typing import Any

import torch
from torch import Tensor, nn

from ..model import architecture_gpt1 as plain
from .devices import is_eager
from .loss import LMHead, language_model_loss, next_tokens
from .plainness import is_plain
from .plans import Plan, make_plan

_ROW_OUTPUTS = ("output_hidden_states", "output_attentions")


class _WithLMHead(plain.GPT1PreTrainedModel):
    """Makes the output layer an `LMHead`, even when `resize_token_embeddings` builds a new one."""

    def post_init(self) -> None:
        self.set_output_embeddings(self.lm_head)
        super().post_init()

    def set_output_embeddings(self, new_embeddings: nn.Module) -> None:
        if type(new_embeddings) is nn.Linear:
            new_embeddings.__class__ = LMHead
        super().set_output_embeddings(new_embeddings)


class FastLanguageModel(_WithLMHead, plain.GPT1ForCausalLM):
    def loss_alone(self, hidden: Tensor, labels: Tensor, **kwargs: Any) -> Tensor:
        return language_model_loss(self.lm_head, *next_tokens(hidden, labels, **kwargs))


class FastTaskModel(_WithLMHead, plain.GPT1TaskModel):
    """Packs each batch that it can. On a GPU, `GPT1Trainer` passes a finished `plan` in place of the ids."""

    def read(self, input_ids: Any, mask: Any, inputs_embeds: Any, with_lm_loss: bool, *args: Any, **kwargs: Any) -> Any:
        plan = kwargs.pop("plan", None)
        packing = kwargs.pop("packing", None)
        if input_ids is not None or inputs_embeds is not None:
            plan = None  # They may have been changed since it was made.
        if inputs_embeds is None and input_ids is not None and self._packs(input_ids, packing, kwargs):
            per_example = self.count_texts(input_ids.shape, kwargs.get("num_choices"))
            planner = torch.compiler.disable(make_plan) if torch.compiler.is_compiling() else make_plan
            num_choices = per_example if self.has_choices else None
            plan = planner(self.config, input_ids, mask, num_choices, with_lm_loss, may_share=not self.training)
            plan = plan and plan.to(input_ids.device, non_blocking=input_ids.is_cuda)
        if plan is None:
            return super().read(input_ids, mask, inputs_embeds, with_lm_loss, *args, **kwargs)
        return self._read_plan(plan, with_lm_loss)

    def _packs(self, input_ids: Tensor, packing: bool | None, kwargs: dict[str, Any]) -> bool:
        config = self.config
        returns_rows = any(kwargs.get(name) or getattr(config, name) for name in _ROW_OUTPUTS)
        has_row_argument = any(isinstance(value, Tensor) and value.ndim for value in kwargs.values())
        uses_cache = kwargs.get("cache") is not None or kwargs.get("use_cache")
        is_causal = kwargs.get("is_causal", getattr(config, "is_causal", True))
        if returns_rows or has_row_argument or uses_cache or not is_causal or config.lstm_size:
            return False
        if packing is None:
            packing = config.packing
        # Packing reads the ids' values. torch.compile can break its graph for that, but a tracer cannot.
        if torch.compiler.is_compiling():
            return bool(packing) and not torch.compiler.is_exporting()
        return is_eager(input_ids) and (is_plain(self.model, allows_lora=True) if packing is None else packing)

    def _read_plan(self, plan: Plan, with_lm_loss: bool) -> tuple[Tensor, Tensor, Tensor | None, Any]:
        out = self.model(plan.ids, plan, use_cache=False, return_dict=True)
        states = out.last_hidden_state.flatten(0, 1)  # (slots, hidden)
        plan = plan.to(states.device)
        extract = states.index_select(0, plan.last_slots.flatten()).unflatten(0, plan.last_slots.shape)
        lm_loss = None
        if with_lm_loss:
            predicting = states.index_select(0, plan.predictors)
            lm_loss = language_model_loss(self.lm_head, predicting, plan.targets, plan.lm_weights)
        return extract.masked_fill(plan.is_empty[..., None], 0), plan.is_empty, lm_loss, out

    def weighted_loss(self, states: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        if is_eager(weights):
            (counted,) = weights.nonzero(as_tuple=True)  # Padding has no weight.
            states, targets, weights = states[counted.to(states.device)], targets[counted], weights[counted]
        return language_model_loss(self.lm_head, states, targets, weights)
