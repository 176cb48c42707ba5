"""Continues a prompt for any length. Past the model's context, a window slides over the text."""

import logging
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import TextStreamer

from ..data.vocabulary_check import check_readable
from ..integration.models import RELEASED_MODEL
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.engines import OnnxModel
from ..loading.models import Model, load_language_model
from ..support.interface import Positive, refuse, subcommand
from .decoding import CachedDecoder, Sampling, all_ended, decode, suits_bare_loop
from .running import evaluating, input_device, seeded

logger = logging.getLogger(__name__)

_DEFAULT_TOP_K = 40
# A full window keeps this share of its tokens. Positions are absolute, so each slide computes them again.
_KEPT_SHARE = 0.75
_SURROGATE = re.compile("[\ud800-\udfff]")  # Python reads undecodable bytes on a command line as these.


@subcommand()
def generate(
    prompt: str = "",
    *,
    model: Model = RELEASED_MODEL,
    max_new_tokens: Positive = 100,
    num_return_sequences: Positive | None = None,
    temperature: float = 0.8,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float = 1.0,
    seed: int | None = None,
    on_text: Callable[[str], Any] | None = None,
) -> str | list[str]:
    """Continue a prompt. The text may grow longer than the model's context.

    It returns the prompt with its continuation or, with `num_return_sequences`, a list of them.

    Args:
        prompt: the text to continue; default: start a new paragraph
        model: a folder or a Hub id
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        max_new_tokens: the most tokens to write
        num_return_sequences: write this many texts
        temperature: higher is more random, and 0 is greedy decoding
        top_k: sample from the k likeliest tokens, or from all with 0; default: 40
        top_p: sample from the likeliest tokens whose probabilities add up to this
        repetition_penalty: above 1, makes repeated tokens less likely
        seed: makes the text repeatable; default: a different text each time
        on_text: A function that is called with each piece of the text as it is written.
    """
    num_texts = num_return_sequences or 1
    sampling = Sampling(
        temperature=temperature,
        top_k=_DEFAULT_TOP_K if top_k is None else top_k,
        top_p=1.0 if top_p is None else top_p,
        repetition_penalty=repetition_penalty,
    )
    _check_prompt(prompt)
    _check_ranges(sampling, seed)
    if on_text and num_texts > 1:
        raise ValueError("--num_return_sequences must be 1 for on_text.")
    if sampling.is_greedy:
        refuse(
            "needs a --temperature above 0",
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            num_return_sequences=num_texts > 1,
        )

    language_model, tokenizer = load_language_model(model, takes_exports=True)
    prompt_ids = _encode_prompt(prompt, tokenizer, language_model.config.max_position_embeddings)
    prompts = torch.tensor([prompt_ids] * num_texts)
    beginning = prompt.rstrip()

    streamer = None
    if on_text:
        streamer = _Streamer(tokenizer, on_text)
        on_text(beginning)
    with evaluating(language_model), seeded(seed, input_device(language_model)):
        continuations = _continue(language_model, prompts, max_new_tokens, sampling, streamer)
    if streamer:
        streamer.flush()

    texts = [beginning + tokenizer.decode(ids, skip_special_tokens=True) for ids in continuations]
    return texts if num_return_sequences else texts[0]


def _check_prompt(prompt: str) -> None:
    if not isinstance(prompt, str):
        raise TypeError(f"prompt takes one text, not {prompt!r}.")
    if _SURROGATE.search(prompt):
        raise ValueError("--prompt must be valid text, and it holds undecodable bytes.")


def _check_ranges(sampling: Sampling, seed: int | None) -> None:
    if not 0 <= sampling.temperature < math.inf:
        raise ValueError("--temperature must be 0 or more.")
    if sampling.top_k < 0:
        raise ValueError("--top_k must be 0 or more.")
    if not 0 < sampling.top_p <= 1:
        raise ValueError("--top_p must be above 0, and 1 at most.")
    if not 0 < sampling.repetition_penalty < math.inf:
        raise ValueError("--repetition_penalty must be above 0.")
    if seed is not None and not 0 <= seed < 2**63:
        raise ValueError("--seed must be 0 to 2**63.")


def _encode_prompt(prompt: str, tokenizer: GPT1Tokenizer, context_length: int) -> list[int]:
    """Return a prompt's ids. An empty prompt is a newline, which starts a paragraph."""
    check_readable(tokenizer, [prompt], "the prompt")
    ids = tokenizer.encode(prompt, add_special_tokens=False, verbose=False)
    if len(ids) >= context_length:
        logger.warning(f"The prompt has {len(ids):,} tokens, and only its end fits the context of {context_length}.")
    return ids or [tokenizer.newline_token_id]


def _continue(
    model: Any,
    prompts: Tensor,
    max_new_tokens: int,
    sampling: Sampling,
    streamer: Any,
) -> list[list[int]]:
    """Return each row's new ids, up to its end token, filling one window after another."""
    context_length = model.config.max_position_embeddings
    prompt_length = prompts.shape[1]
    final_length = prompt_length + max_new_tokens
    end_tokens = _end_tokens(model)

    ids = prompts.to(input_device(model))
    while ids.shape[1] < final_length and not all_ended(ids[:, prompt_length:], end_tokens):
        window = ids
        if ids.shape[1] >= context_length:
            window = ids[:, -int(_KEPT_SHARE * context_length) :]
        room = min(final_length - ids.shape[1], context_length - window.shape[1])
        filled = _fill_window(model, window, room, sampling, streamer)
        ids = torch.cat([ids, filled[:, window.shape[1] :]], dim=1)

    continuations = ids[:, prompt_length:]
    has_ended = torch.isin(continuations, end_tokens).cumsum(dim=1) > 0
    return [row[~ended].tolist() for row, ended in zip(continuations, has_ended, strict=True)]


def _fill_window(model: Any, window: Tensor, room: int, sampling: Sampling, streamer: Any) -> Tensor:
    """Return a window with up to `room` more tokens, from the fastest loop that can run this model."""
    if isinstance(model, OnnxModel):
        next_logits = model.start_decoding(batch_size=len(window))
    elif suits_bare_loop(model):
        next_logits = CachedDecoder(model, max_length=window.shape[1] + room)
    else:
        return model.generate(
            window,
            attention_mask=torch.ones_like(window),
            max_new_tokens=room,
            use_cache=not model.config.lstm_size,
            streamer=streamer,
            **sampling.keywords(),
        )
    return decode(
        next_logits,
        window,
        max_new_tokens=room,
        end_tokens=_end_tokens(model),
        sampling=sampling,
        streamer=streamer,
    )


def _end_tokens(model: Any) -> Tensor:
    eos_token_id = model.generation_config.eos_token_id
    end_tokens = [] if eos_token_id is None else eos_token_id
    # An empty list would become floats, and `torch.isin` on MPS needs the dtype of the ids.
    return torch.tensor(end_tokens, dtype=torch.long, device=input_device(model))


class _Streamer(TextStreamer):
    """Passes the text to `on_text`, and carries an unfinished word over from one window to the next."""

    def __init__(self, tokenizer: GPT1Tokenizer, on_text: Callable[[str], Any]) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.on_text = on_text

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self.on_text(text)

    def end(self) -> None:
        """End a window. The next tokens to arrive are the next window's prompt."""
        self.next_tokens_are_prompt = True

    def flush(self) -> None:
        """End the text."""
        super().end()
