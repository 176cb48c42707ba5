"""Continues a prompt, for any length: past the context, the window slides."""

import logging
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import TextStreamer

from ..loading.decoding import Steps, decode, is_plain
from ..loading.models import Model, evaluating, input_device, load_language_model
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.interface import Positive, refuse, subcommand

logger = logging.getLogger(__name__)

_TOP_K = 40
_KEPT_SHARE = 0.75  # of a full window. Positions are absolute, so each slide computes what it keeps again.


class _Stream(TextStreamer):
    """Goes on from one window to the next."""

    def __init__(self, tokenizer: GPT1Tokenizer, on_text: Callable[[str], Any]) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.on_text = on_text

    def end(self) -> None:
        self.next_tokens_are_prompt = True

    def flush(self) -> None:
        super().end()

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self.on_text(text)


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
    """Continue a prompt. A text that outgrows the context goes on from its end.

    It returns the prompt with its continuation or, with `num_return_sequences`, a list of them.

    Args:
        prompt: default: the start of a paragraph
        model: a folder or a Hub id
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        max_new_tokens: how much to write
        num_return_sequences: write this many texts
        temperature: 0 takes the likeliest token
        top_k: sample from this many tokens, or from all with 0; default: 40
        top_p: sample from the likeliest tokens with this much probability
        repetition_penalty: above 1, tokens that the window has are less likely
        seed: default: another text each time
        on_text: Gets the pieces of a single text as they come.
    """
    if not isinstance(prompt, str):
        raise TypeError(f"prompt takes one text, not {prompt!r}.")
    count, sampling = num_return_sequences or 1, {}
    for flag, is_valid, wanted in (
        ("prompt", not re.search("[\ud800-\udfff]", prompt), "valid text, and it holds undecodable bytes"),
        ("temperature", 0 <= temperature < math.inf, "0 or more"),
        ("top_k", (top_k or 0) >= 0, "0 or more"),
        ("top_p", top_p is None or 0 < top_p <= 1, "above 0, and 1 at most"),
        ("repetition_penalty", 0 < repetition_penalty < math.inf, "above 0"),
        ("seed", 0 <= (seed or 0) < 2**63, "0 to 2**63"),
        ("num_return_sequences", count == 1 or not on_text, "1 for on_text"),
    ):
        if not is_valid:
            raise ValueError(f"--{flag} must be {wanted}.")
    if temperature:
        sampling = {"temperature": temperature, "top_k": _TOP_K if top_k is None else top_k, "top_p": top_p or 1.0}
    else:
        refuse("needs a --temperature above 0", top_k=top_k, top_p=top_p, seed=seed, num_return_sequences=count > 1)

    language_model, tokenizer = load_language_model(model, takes_exports=True)
    ids = tokenizer.encode(prompt, add_special_tokens=False, verbose=False) or [tokenizer.newline_token_id]
    if len(ids) >= (limit := language_model.config.max_position_embeddings):
        logger.warning(f"The prompt has {len(ids):,} tokens, and the context {limit}. The model reads only its end.")
    stream = _Stream(tokenizer, on_text) if on_text else None
    if on_text:
        on_text(prompt.rstrip())
    with evaluating(language_model), torch.random.fork_rng(enabled=seed is not None):
        if seed is not None:
            torch.manual_seed(seed)
        options = {
            "do_sample": bool(sampling),
            "repetition_penalty": repetition_penalty,
            "streamer": stream,
            **sampling,
        }
        rows = _continue(language_model, torch.tensor([ids] * count), max_new_tokens, options)
    if stream:
        stream.flush()
    texts = [prompt.rstrip() + tokenizer.decode(row, skip_special_tokens=True) for row in rows]
    return texts if num_return_sequences else texts[0]


def _continue(model: GPT1ForCausalLM, prompts: Tensor, new_tokens: int, options: dict[str, Any]) -> list[list[int]]:
    """Each row's new ids, up to its end token."""
    limit, ids, start = model.config.max_position_embeddings, prompts.to(input_device(model)), prompts.shape[1]
    ends, has_cache = model.generation_config.eos_token_id, not model.config.lstm_size
    ends = torch.tensor([] if ends is None else ends, device=ids.device)
    while (left := start + new_tokens - ids.shape[1]) and not torch.isin(ids[:, start:], ends).any(dim=1).all():
        window = ids if ids.shape[1] < limit else ids[:, -int(_KEPT_SHARE * limit) :]
        room, mask = min(left, limit - window.shape[1]), torch.ones_like(window)
        if is_plain(model):
            written = decode(Steps(model, window.shape[1] + room), window, ends.tolist(), room, **options)
        else:
            written = model.generate(window, attention_mask=mask, max_new_tokens=room, use_cache=has_cache, **options)
        ids = torch.cat([ids, written[:, window.shape[1] :]], dim=1)
    return [row[torch.isin(row, ends).cumsum(dim=0) == 0].tolist() for row in ids[:, start:]]
