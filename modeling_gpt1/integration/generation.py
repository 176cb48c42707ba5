"""Lets `generate` take an empty prompt, and ends a text when it fills the context, where GPT-2 would fail."""

from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteria
from transformers.utils import logging

from ..model.architecture_gpt1 import GPT1GenerationMixin

logger = logging.get_logger(__name__)

_DEFAULT_NEW_TOKENS = 20  # This is transformers' default.


class ConvenientGeneration(GPT1GenerationMixin):
    def prepare_prompts(self, kwargs: dict[str, Any], settings: dict[str, Any]) -> list[Any]:
        _complete_inputs(kwargs, self.device)
        criteria = super().prepare_prompts(kwargs, settings)
        return _fit_context(kwargs, settings, self.config.max_position_embeddings) + criteria

    def adjust_generation_fn(self, *args: Any, **kwargs: Any) -> None:
        """Load the generation config, and take any special token that it lacks from the model's config."""
        super().adjust_generation_fn(*args, **kwargs)
        for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
            if getattr(self.generation_config, name) is None:
                setattr(self.generation_config, name, getattr(self.config, name))

    def prepare_inputs_for_generation(self, *args: Any, inputs_embeds: Tensor | None = None, **kwargs: Any) -> Any:
        inputs = super().prepare_inputs_for_generation(*args, inputs_embeds=inputs_embeds, **kwargs)
        # Finished rows and speculated tokens can pass the end of the context. Their logits are thrown away.
        if inputs.get("position_ids") is not None:
            last_position = self.config.max_position_embeddings - 1
            inputs["position_ids"] = inputs["position_ids"].clamp(max=last_position)
        return inputs


def _complete_inputs(kwargs: dict[str, Any], device: torch.device) -> None:
    """Give embeddings a mask, and give a call with no tokens a prompt of padding."""
    input_ids = kwargs["input_ids"]
    mask = kwargs.get("attention_mask")
    embeddings = kwargs.get("inputs_embeds")
    if embeddings is not None and mask is None:
        kwargs["attention_mask"] = torch.ones(embeddings.shape[:2], dtype=torch.long, device=embeddings.device)
    if embeddings is None and (input_ids is None or input_ids.shape[1] == 0):
        given = mask if input_ids is None else input_ids
        rows = 1 if given is None else len(given)
        kwargs["input_ids"] = torch.zeros((rows, 1), dtype=torch.long, device=device)
        kwargs["attention_mask"] = torch.zeros_like(kwargs["input_ids"])


def _fit_context(kwargs: dict[str, Any], settings: dict[str, Any], context: int) -> list[StoppingCriteria]:
    """Lower the requested length to fit the shortest prompt, and return what stops the longer ones."""
    if kwargs.get("position_ids") is None:
        lengths = kwargs["attention_mask"].long().sum(dim=-1)
    else:
        lengths = kwargs["position_ids"][:, -1] + 1
    longest = int(lengths.max())
    has_embeddings = kwargs.get("inputs_embeds") is not None
    width = kwargs["inputs_embeds" if has_embeddings else "input_ids"].shape[1]
    limit_name, max_new_tokens = _max_new_tokens(settings, width, has_embeddings)
    min_new_tokens = settings.get("min_new_tokens")
    if min_new_tokens is None:
        min_new_tokens = (settings.get("min_length") or 0) - width
    min_new_tokens = max(1, min(min_new_tokens, max_new_tokens))

    # The last new token is never read by the model, so it needs no position.
    max_total = context + 1
    if longest + min_new_tokens > max_total:
        raise ValueError(
            f"A prompt of {longest} tokens and {min_new_tokens} new one(s) exceed the model's context of {context}. "
            "Shorten it (truncation=True), or ask for fewer new tokens."
        )
    if longest + max_new_tokens <= max_total:
        return []

    logger.warning_once(f"A text stops when it fills the model's context of {context} tokens, short of {limit_name}.")
    room_in_context = (context - lengths).clamp(min=min_new_tokens)
    new_tokens = torch.where(lengths + max_new_tokens <= max_total, max_new_tokens, room_in_context)
    kwargs[limit_name] = int(new_tokens.max())
    if limit_name == "max_length":
        kwargs[limit_name] += width
    ids_width = 0 if kwargs["input_ids"] is None else kwargs["input_ids"].shape[1]
    return [_StopAtWidth(ids_width + new_tokens)]


def _max_new_tokens(settings: dict[str, Any], width: int, has_embeddings: bool) -> tuple[str, int]:
    """Return the name of the setting that limits the length, and the number of new tokens that it allows."""
    if settings.get("max_new_tokens") is not None:
        return "max_new_tokens", settings["max_new_tokens"]
    max_length = settings.get("max_length")
    if max_length:
        return "max_length", max_length - width
    # transformers fits its default length to the context after ids, but not after embeddings.
    if max_length is None and has_embeddings:
        return "max_new_tokens", _DEFAULT_NEW_TOKENS
    return "max_length", 0


class _StopAtWidth(StoppingCriteria):
    """Ends each row of a batch at a width of its own."""

    eos_token_id = None  # `generate` pads the finished rows only if a criterion has this attribute.

    def __init__(self, widths: Tensor) -> None:
        self.widths = widths

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        beams = len(input_ids) // len(self.widths)
        return input_ids.shape[1] >= self.widths.repeat_interleave(beams).to(input_ids.device)
