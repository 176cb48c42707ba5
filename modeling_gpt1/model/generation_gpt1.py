"""Fits transformers' `generate` to GPT-1's absolute positions, fixed context and word-ending tokens."""

from typing import Any

import torch
from torch import Tensor
from transformers import (
    GenerationConfig,
    GenerationMixin,
    StoppingCriteria,
    StoppingCriteriaList,
    modeling_utils,
)
from transformers.utils import logging

from .inputs_gpt1 import CACHE
from .patches_gpt1 import register_causal_lm
from .text_rules_gpt1 import END_OF_WORD

logger = logging.get_logger(__name__)

_DEFAULT_NEW_TOKENS = 20  # This is transformers' default.
_PER_TOKEN_ARGUMENTS = ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "token_type_ids")


def states_to_keep(hidden: Tensor, logits_to_keep: int | Tensor) -> Tensor:
    """Select the states whose logits are wanted: the last n, all for 0, or those at given indices."""
    if isinstance(logits_to_keep, int):
        return hidden[..., -logits_to_keep:, :]
    if logits_to_keep.ndim == 1:
        return hidden[:, logits_to_keep]
    # Only recent releases of transformers pass indices for each row, and have this function.
    return modeling_utils.slice_logits_to_keep(hidden, logits_to_keep)


class GPT1GenerationMixin(GenerationMixin):
    config: Any
    generation_config: GenerationConfig

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register_causal_lm(cls.__name__)

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: Any = None,
        stopping_criteria: StoppingCriteriaList | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Generate as in transformers.

        Padding may be on either side, a prompt may be empty, and a text ends when it fills the context.
        """
        if inputs is not None:
            kwargs["input_ids"] = inputs
        request = _Request(kwargs, configs=[generation_config, self.generation_config])

        # Paged generation takes neither masks nor stopping criteria.
        if request.setting("cache_implementation") != "paged":
            _complete_inputs(request, self.device)
            _move_padding_left(request)
            criteria = list(stopping_criteria or ())
            criteria += _fit_context(request, self.config.max_position_embeddings)
            criteria += _take_over_stop_strings(request)
            stopping_criteria = StoppingCriteriaList(criteria) if criteria else None

        input_ids = kwargs.pop("input_ids", None)
        return super().generate(input_ids, generation_config, logits_processor, stopping_criteria, *args, **kwargs)

    def adjust_generation_fn(self, *args: Any, **kwargs: Any) -> None:
        """Load the generation config, and take any special token that it lacks from the model's config."""
        super().adjust_generation_fn(*args, **kwargs)
        for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
            if getattr(self.generation_config, name) is None:
                setattr(self.generation_config, name, getattr(self.config, name))

    def prepare_inputs_for_generation(
        self,
        *args: Any,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        inputs = super().prepare_inputs_for_generation(*args, inputs_embeds=inputs_embeds, **kwargs)
        # Finished rows and speculated tokens can pass the end of the context. Their logits are thrown away.
        if inputs.get("position_ids") is not None:
            last_position = self.config.max_position_embeddings - 1
            inputs["position_ids"] = inputs["position_ids"].clamp(max=last_position)
        return inputs

    def heal_tokens(self, input_ids: Tensor, tokenizer: Any = None) -> Tensor:
        """Replace each prompt's last token, which ends a word, by the likeliest that begins like it."""
        if tokenizer is None:
            raise ValueError("Token healing needs the tokenizer: pass generate(..., tokenizer=tokenizer).")
        vocabulary = tokenizer.get_vocab()
        healed = input_ids.clone()
        for row in healed:
            last_id = int(row[-1])
            context = row[:-1]
            context = context[context != tokenizer.pad_token_id]
            if len(context) == 0 or last_id in tokenizer.added_tokens_decoder:
                continue

            stem = tokenizer.convert_ids_to_tokens(last_id).removesuffix(END_OF_WORD)
            candidate_ids = sorted(index for token, index in vocabulary.items() if token.startswith(stem))
            candidates = row.new_tensor(candidate_ids)
            logits = self(context[None], logits_to_keep=1, return_dict=True).logits[0, -1]
            scores = logits[candidates]
            scores[candidate_ids.index(last_id)] += 1  # transformers favours the original token by as much.
            row[-1] = candidates[scores.argmax()]
        return healed


class _Request:
    """One call of `generate`, whose `kwargs` the functions below change in place."""

    def __init__(self, kwargs: dict[str, Any], configs: list[GenerationConfig | None]) -> None:
        self.kwargs = kwargs
        self.configs = configs

        cache = kwargs.pop("cache", None)
        past_key_values = kwargs.pop("past_key_values", None)
        self.cache = past_key_values if cache is None else cache
        if self.cache is not None:
            kwargs[CACHE] = self.cache

    def setting(self, name: str) -> Any:
        """Look a setting up in the keyword arguments, then in each generation config."""
        if name in self.kwargs:
            return self.kwargs[name]
        for config in self.configs:
            value = getattr(config, name, None)
            if value is not None:
                return value
        return None

    @property
    def has_embeddings(self) -> bool:
        return self.kwargs.get("inputs_embeds") is not None

    @property
    def prompt(self) -> Tensor:
        return self.kwargs["inputs_embeds" if self.has_embeddings else "input_ids"]

    @property
    def ids_width(self) -> int:
        """Return the width of the ids to which `generate` appends, which is 0 after embeddings alone."""
        input_ids = self.kwargs.get("input_ids")
        return 0 if input_ids is None else input_ids.shape[1]


# Prompts


def _complete_inputs(request: _Request, device: torch.device) -> None:
    """Make sure that the request has an attention mask and a prompt, even if the prompt is only padding."""
    kwargs = request.kwargs
    input_ids = kwargs.get("input_ids")
    mask = kwargs.get("attention_mask")

    has_no_ids = input_ids is None or input_ids.shape[1] == 0
    if has_no_ids and not request.has_embeddings:
        given = mask if input_ids is None else input_ids
        rows = 1 if given is None else len(given)
        kwargs["input_ids"] = torch.zeros((rows, 1), dtype=torch.long, device=device)
        kwargs["attention_mask"] = torch.zeros_like(kwargs["input_ids"])
    elif mask is None:
        kwargs["attention_mask"] = _infer_mask(request)


def _infer_mask(request: _Request) -> Tensor:
    """Mask the pad token, unless it is also an eos token and so may belong to the text."""
    prompt = request.prompt
    pad_id = request.setting("pad_token_id")
    eos_ids = request.setting("eos_token_id")
    if not request.has_embeddings and pad_id is not None:
        pad_is_eos = eos_ids is not None and pad_id in torch.as_tensor(eos_ids).flatten()
        if not pad_is_eos:
            return (prompt != pad_id).long()
    return torch.ones(prompt.shape[:2], dtype=torch.long, device=prompt.device)


def _move_padding_left(request: _Request) -> None:
    """Make every row end in a real token, because a text continues from its row's last column."""
    kwargs = request.kwargs
    mask = kwargs["attention_mask"]
    if mask.ndim != 2 or mask[:, -1].all():
        return

    # What the cache holds stays where it is.
    cached_length = 0 if request.cache is None else int(request.cache.get_seq_length())
    order = mask[:, cached_length:].long().argsort(dim=-1, stable=True)
    for name in _PER_TOKEN_ARGUMENTS:
        values = kwargs.get(name)
        if values is not None and values.shape[1] >= order.shape[1]:
            kwargs[name] = _reorder_last_columns(values, order)

    # An empty prompt follows the bos token, as it does when `generate` gets no input at all.
    is_empty = ~mask.bool().any(dim=-1)
    if not request.has_embeddings and is_empty.any():
        kwargs["input_ids"][is_empty, -1] = request.setting("bos_token_id")
        kwargs["attention_mask"][is_empty, -1] = 1


def _reorder_last_columns(values: Tensor, order: Tensor) -> Tensor:
    rows, width = order.shape
    values = values.expand(rows, *values.shape[1:])
    if values.ndim == 3:
        order = order[..., None]
    first_moved = values.shape[1] - width
    moved = values[:, first_moved:].take_along_dim(order, dim=1)
    return torch.cat([values[:, :first_moved], moved], dim=1)


# The end of the context


def _fit_context(request: _Request, context: int) -> list[StoppingCriteria]:
    """Lower the requested length to fit the shortest prompt, and return what stops the longer ones."""
    kwargs = request.kwargs
    if kwargs.get("position_ids") is None:
        lengths = kwargs["attention_mask"].long().sum(dim=-1)
    else:
        lengths = kwargs["position_ids"][:, -1] + 1
    longest = int(lengths.max())
    limit_name, max_new_tokens = _max_new_tokens(request)
    min_new_tokens = max(1, min(_min_new_tokens(request), max_new_tokens))

    # The last new token is never read by the model, so it needs no position.
    max_total = context + 1
    if longest + min_new_tokens > max_total:
        raise ValueError(
            f"A prompt of {longest} tokens and {min_new_tokens} new one(s) "
            f"exceed the model's context of {context}. "
            "Shorten it (truncation=True), or ask for fewer new tokens."
        )
    if longest + max_new_tokens <= max_total:
        return []

    logger.warning_once(f"A text stops when it fills the model's context of {context} tokens, short of {limit_name}.")
    room_in_context = (context - lengths).clamp(min=min_new_tokens)
    new_tokens = torch.where(lengths + max_new_tokens <= max_total, max_new_tokens, room_in_context)
    kwargs[limit_name] = int(new_tokens.max())
    if limit_name == "max_length":
        kwargs[limit_name] += request.prompt.shape[1]
    return [_StopAtWidth(request.ids_width + new_tokens)]


def _max_new_tokens(request: _Request) -> tuple[str, int]:
    """Return the name of the setting that limits the length, and the number of new tokens that it allows."""
    max_new_tokens = request.setting("max_new_tokens")
    if max_new_tokens is not None:
        return "max_new_tokens", max_new_tokens
    max_length = request.setting("max_length")
    if max_length:
        return "max_length", max_length - request.prompt.shape[1]
    # transformers fits its default length to the context after ids, but not after embeddings.
    if max_length is None and request.has_embeddings:
        return "max_new_tokens", _DEFAULT_NEW_TOKENS
    return "max_length", 0


def _min_new_tokens(request: _Request) -> int:
    min_new_tokens = request.setting("min_new_tokens")
    if min_new_tokens is not None:
        return min_new_tokens
    min_length = request.setting("min_length") or 0
    return min_length - request.prompt.shape[1]


class _StopAtWidth(StoppingCriteria):
    """Ends each row of a batch at a width of its own."""

    eos_token_id = None  # `generate` pads the finished rows only if a criterion has this attribute.

    def __init__(self, widths: Tensor) -> None:
        self.widths = widths

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        beams = len(input_ids) // len(self.widths)
        return input_ids.shape[1] >= self.widths.repeat_interleave(beams).to(input_ids.device)


# Stop strings


def _take_over_stop_strings(request: _Request) -> list[StoppingCriteria]:
    """Replace transformers' search for stop strings, which misplaces our spaces by decoding tokens alone."""
    stop_strings = request.setting("stop_strings")
    tokenizer = request.kwargs.get("tokenizer")
    if stop_strings is None or tokenizer is None:
        return []
    if isinstance(stop_strings, str):
        stop_strings = [stop_strings]
    request.kwargs["stop_strings"] = None
    return [_StopAtText(tokenizer, stop_strings, prompt_width=request.ids_width)]


class _StopAtText(StoppingCriteria):
    """Ends a row once its decoded text has a stop string that reaches past the prompt."""

    def __init__(self, tokenizer: Any, stop_strings: list[str], prompt_width: int) -> None:
        self.tokenizer = tokenizer
        self.stop_strings = [string.lower() for string in stop_strings]
        self.prompt_width = prompt_width

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        is_done = [self._has_stop_string(row) for row in input_ids.tolist()]
        return torch.tensor(is_done, device=input_ids.device)

    def _has_stop_string(self, ids: list[int]) -> bool:
        prompt = self.tokenizer.decode(ids[: self.prompt_width]).lower()
        text = self.tokenizer.decode(ids).lower()
        for string in self.stop_strings:
            earliest_start = max(0, len(prompt) - len(string) + 1)
            if string in text[earliest_start:]:
                return True
        return False
