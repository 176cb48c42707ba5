"""Fits transformers' `generate` to GPT-1: absolute positions, a hard end, and tokens that end words."""

from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin, StoppingCriteria, StoppingCriteriaList, modeling_utils
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import logging

from .layout_gpt1 import CACHE

logger = logging.get_logger(__name__)

_DEFAULT_NEW_TOKENS = 20
_BY_PLACE = ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "token_type_ids")


def keep_places(hidden: Tensor, logits_to_keep: int | Tensor) -> Tensor:
    """The states whose logits are wanted: the last so many, all for 0, or those that a tensor names."""
    if isinstance(logits_to_keep, int):
        return hidden[..., -logits_to_keep:, :]
    if logits_to_keep.ndim == 1:
        return hidden[:, logits_to_keep]
    return modeling_utils.slice_logits_to_keep(hidden, logits_to_keep)  # places by row, in the releases that know them


class _StopAtText(StoppingCriteria):
    """Looks for the strings in the decoded text. The library decodes each token alone, but our spaces need context."""

    def __init__(self, tokenizer: Any, strings: str | list[str], prompt_length: int) -> None:
        self.tokenizer, self.prompt_length = tokenizer, prompt_length
        self.strings = [string.lower() for string in ([strings] if isinstance(strings, str) else strings)]

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        found = []
        for row in input_ids.tolist():
            prompt, text = (self.tokenizer.decode(ids).lower() for ids in (row[: self.prompt_length], row))
            found.append(any(string in text[max(0, len(prompt) - len(string) + 1) :] for string in self.strings))
        return torch.tensor(found, device=input_ids.device)


class _StopAtWidth(StoppingCriteria):
    """Ends each row of a batch when its own text has filled the context."""

    eos_token_id = None  # `generate` pads the finished rows if a criterion has this attribute

    def __init__(self, widths: Tensor) -> None:
        self.widths = widths

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        beams = len(input_ids) // len(self.widths)
        return input_ids.shape[1] >= self.widths.repeat_interleave(beams).to(input_ids.device)


class GPT1GenerationMixin(GenerationMixin):
    config: Any
    generation_config: GenerationConfig

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """With label smoothing, Trainer shifts the labels only for the classes in this table."""
        super().__init_subclass__(**kwargs)
        if cls.__name__ not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
            key = f"gpt1-{cls.__name__}" if "gpt1" in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES else "gpt1"
            MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[key] = cls.__name__

    def adjust_generation_fn(self, *args: Any, **kwargs: Any) -> None:
        super().adjust_generation_fn(*args, **kwargs)
        for name in ("bos_token_id", "eos_token_id", "pad_token_id"):  # the 2018 generation config has none
            if getattr(self.generation_config, name) is None:
                setattr(self.generation_config, name, getattr(self.config, name))

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: Any = None,
        stopping_criteria: StoppingCriteriaList | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """As in transformers. Padding may be on either side, a prompt may be empty, and the context ends a text."""

        def setting(name: str) -> Any:
            configs = (getattr(config, name, None) for config in (generation_config, self.generation_config))
            return kwargs[name] if name in kwargs else next((value for value in configs if value is not None), None)

        if inputs is not None:
            kwargs["input_ids"] = inputs
        caches = [cache for name in ("cache", "past_key_values") if (cache := kwargs.pop(name, None)) is not None]
        kwargs |= {CACHE: caches[0]} if caches else {}
        if setting("cache_implementation") != "paged":  # which takes neither masks nor criteria
            _arrange_prompts(kwargs, setting, self.device)
            criteria = [*(stopping_criteria or ()), *self._fit_context(kwargs, setting)]
            if setting("stop_strings") is not None and kwargs.get("tokenizer") is not None:
                criteria.append(_StopAtText(kwargs["tokenizer"], setting("stop_strings"), _width(kwargs)))
                kwargs["stop_strings"] = None
            stopping_criteria = StoppingCriteriaList(criteria) or None
        ids = kwargs.pop("input_ids", None)
        return super().generate(ids, generation_config, logits_processor, stopping_criteria, *args, **kwargs)

    def _fit_context(self, kwargs: dict[str, Any], setting: Any) -> list[StoppingCriteria]:
        """Lower the length in `kwargs` to what fits the shortest prompt. Return what stops the longer ones."""
        context, mask, positions = (
            self.config.max_position_embeddings,
            kwargs["attention_mask"],
            kwargs.get("position_ids"),
        )
        lengths = mask.long().sum(dim=-1) if positions is None else positions[:, -1] + 1
        longest, prompt = int(lengths.max()), _prompt(kwargs).shape[1]
        most, least = setting("max_new_tokens"), setting("min_new_tokens")
        if most is None and setting("max_length") is None and kwargs.get("inputs_embeds") is not None:
            most = _DEFAULT_NEW_TOKENS  # which the library fits to the context only after ids
        name, offset = ("max_length", prompt) if most is None else ("max_new_tokens", 0)
        most = most if most is not None else (setting("max_length") or prompt) - prompt
        least = min(most, least if least is not None else (setting("min_length") or prompt) - prompt)
        if longest + max(least, 1) - 1 > context:  # the last new token is never read, so it needs no position
            raise ValueError(
                f"A prompt of {longest} tokens and {max(least, 1)} new one(s) exceed the model's context of {context}. "
                "Shorten it (truncation=True), or ask for fewer new tokens."
            )
        if longest + most - 1 <= context:
            return []
        logger.warning_once(f"A text stops when it fills the model's context of {context} tokens, short of {name}.")
        room = torch.where(lengths + most - 1 <= context, most, (context - lengths).clamp(min=max(least, 1)))
        kwargs[name] = int(room.max()) + offset
        return [_StopAtWidth(_width(kwargs) + room)]

    def prepare_inputs_for_generation(self, *args: Any, inputs_embeds: Tensor | None = None, **kwargs: Any) -> Any:
        inputs = super().prepare_inputs_for_generation(*args, inputs_embeds=inputs_embeds, **kwargs)
        # Finished rows and speculated tokens can pass the end of the context. What they give is thrown away.
        if inputs.get("position_ids") is not None:
            inputs["position_ids"] = inputs["position_ids"].clamp(max=self.config.max_position_embeddings - 1)
        return inputs

    def heal_tokens(self, input_ids: Tensor, tokenizer: Any = None) -> Tensor:
        """Replace each prompt's last token, which always ends a word, by the likeliest one that begins like it."""
        if tokenizer is None:
            raise ValueError("Token healing needs the tokenizer: pass generate(..., tokenizer=tokenizer).")
        healed, vocabulary = input_ids.clone(), tokenizer.get_vocab()
        for row in healed:
            before, last = row[:-1][row[:-1] != tokenizer.pad_token_id], int(row[-1])
            if len(before) and last not in tokenizer.added_tokens_decoder:
                stem = tokenizer.convert_ids_to_tokens(last).removesuffix("</w>")
                longer = row.new_tensor(sorted(i for token, i in vocabulary.items() if token.startswith(stem)))
                logits = self(before[None], logits_to_keep=1, return_dict=True).logits[0, -1]
                row[-1] = longer[(logits[longer] + (longer == last)).argmax()]  # as in the library, 1 for the original
        return healed


def _prompt(kwargs: dict[str, Any]) -> Tensor:
    return kwargs["input_ids"] if kwargs.get("inputs_embeds") is None else kwargs["inputs_embeds"]


def _width(kwargs: dict[str, Any]) -> int:
    """Of the ids to which `generate` appends."""
    return 0 if kwargs.get("input_ids") is None else kwargs["input_ids"].shape[1]


def _arrange_prompts(kwargs: dict[str, Any], setting: Any, device: torch.device) -> None:
    """Give `kwargs` a mask, and rows that end in a real token: a text continues from its row's last place."""
    ids, mask, from_ids = kwargs.get("input_ids"), kwargs.get("attention_mask"), kwargs.get("inputs_embeds") is None
    past = int(kwargs[CACHE].get_seq_length()) if CACHE in kwargs else 0
    if from_ids and (ids is None or ids.shape[1] == 0):
        rows = next((len(x) for x in (ids, mask) if x is not None), 1)
        ids = kwargs["input_ids"] = torch.zeros((rows, 1), dtype=torch.long, device=device)
        mask = torch.zeros_like(ids)
    elif mask is None:
        mask = torch.ones(_prompt(kwargs).shape[:2], dtype=torch.long, device=_prompt(kwargs).device)
        pad, ends = setting("pad_token_id"), setting("eos_token_id")
        if from_ids and pad is not None and pad not in torch.as_tensor(-1 if ends is None else ends).flatten():
            mask = (ids != pad).long()
    kwargs["attention_mask"] = mask
    if mask.ndim != 2 or mask[:, -1].all():
        return

    order = mask[:, past:].long().argsort(dim=-1, stable=True)  # what the cache holds stays where it is
    for name in _BY_PLACE:
        if (x := kwargs.get(name)) is not None and (kept := x.shape[1] - order.shape[1]) >= 0:
            x = x.expand(len(order), *x.shape[1:])
            moved = x[:, kept:].take_along_dim(order[..., None] if x.ndim == 3 else order, dim=1)
            kwargs[name] = torch.cat([x[:, :kept], moved], dim=1)
    is_empty = ~mask.bool().any(dim=-1)
    if from_ids and is_empty.any():  # as with no input at all, the text follows the bos token
        kwargs["input_ids"][is_empty, -1], kwargs["attention_mask"][is_empty, -1] = setting("bos_token_id"), 1
