"""A bare loop that generates text on a CPU, with the same result as `model.generate`.

It makes few calls between the matrix products, never copies its cache, and can drive an ONNX graph too.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional as F

from ..fast.decoder import GPT1Block
from ..fast.plainness import is_plain
from ..integration.models import GPT1ForCausalLM
from ..model.architecture_gpt1 import CACHE

# A generation config with any other setting needs `model.generate`.
_SUPPORTED_SETTINGS = {
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "use_cache",
    "output_attentions",
    "output_hidden_states",
    "transformers_version",
}


@dataclass(frozen=True)
class Sampling:
    """How the next token is chosen. A temperature of 0 means greedy decoding."""

    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0

    def keywords(self) -> dict[str, Any]:
        """Return the same choice as keywords of `model.generate`."""
        if self.is_greedy:
            return {"do_sample": False, "repetition_penalty": self.repetition_penalty}
        return {"do_sample": True, **asdict(self)}

    def processors(self) -> list[transformers.LogitsProcessor]:
        """Return the changes to the logits, in the order in which `model.generate` makes them."""
        processors = []
        if self.repetition_penalty != 1:
            processors.append(transformers.RepetitionPenaltyLogitsProcessor(self.repetition_penalty))
        if self.is_greedy:
            return processors
        processors.append(transformers.TemperatureLogitsWarper(self.temperature))
        if self.top_k:
            processors.append(transformers.TopKLogitsWarper(self.top_k))
        if self.top_p < 1:
            processors.append(transformers.TopPLogitsWarper(self.top_p))
        return processors

    def choose(self, logits: Tensor) -> Tensor:
        """Return a token for each row of processed logits, as (batch, 1)."""
        if self.is_greedy:
            return logits.argmax(dim=-1, keepdim=True)
        return logits.softmax(dim=-1).multinomial(1)


def decode(
    next_logits: Callable[[Tensor], Tensor],
    ids: Tensor,
    *,
    max_new_tokens: int,
    end_tokens: Tensor,
    sampling: Sampling,
    streamer: Any,
) -> Tensor:
    """Return `ids` with their continuations. A row goes on past its end token until every row has ended."""
    processors = sampling.processors()
    prompt_length = ids.shape[1]
    if streamer:
        streamer.put(ids)
    for _ in range(max_new_tokens):
        logits = next_logits(ids)
        for processor in processors:
            logits = processor(ids, logits)
        chosen = sampling.choose(logits)
        ids = torch.cat([ids, chosen], dim=1)
        if streamer:
            streamer.put(chosen)
        if all_ended(ids[:, prompt_length:], end_tokens):
            break
    if streamer:
        streamer.end()
    return ids


def all_ended(continuations: Tensor, end_tokens: Tensor) -> bool:
    """Tell whether every row has an end token."""
    return bool(torch.isin(continuations, end_tokens).any(dim=1).all())


def suits_bare_loop(model: Any) -> bool:
    """Tell whether `CachedDecoder` can run a model: it would skip hooks, adapters and other settings."""
    if type(model) is not GPT1ForCausalLM or not is_plain(model):
        return False
    settings = {name for name in model.generation_config.to_diff_dict() if not name.startswith("_")}
    return (
        settings <= _SUPPORTED_SETTINGS
        and all(type(block) is GPT1Block and block.may_run_bare() for block in model.model.layers)
        and all(parameter.is_cpu and parameter.dtype == torch.float32 for parameter in model.parameters())
    )


class CachedDecoder:
    """Gives the next token's logits, for texts that grow by one token between calls up to `max_length`."""

    def __init__(self, model: GPT1ForCausalLM, max_length: int) -> None:
        self.model = model
        self.max_length = max_length
        # Each block's keys and values, as (2, batch, heads, max_length, head_dim).
        self.caches: list[Tensor] = []

    @torch.inference_mode()
    def __call__(self, ids: Tensor) -> Tensor:
        if not self.caches:
            return self._read_prompt(ids)
        backbone: Any = self.model.model
        position = ids.shape[1] - 1
        hidden = backbone.embed_tokens(ids[:, -1]) + backbone.embed_positions.weight[position]
        for block, cache in zip(backbone.layers, self.caches, strict=True):
            hidden = block.run_bare(hidden, partial(_attend, cache, position))
        return self.model.lm_head(hidden)

    def _read_prompt(self, ids: Tensor) -> Tensor:
        """Run the model itself, and copy its cache into tensors that have room for the whole text."""
        outputs = self.model(ids, use_cache=True, logits_to_keep=1, return_dict=True)
        room = self.max_length - ids.shape[1]
        for layer in outputs[CACHE].layers:
            keys_and_values = torch.stack([layer.keys, layer.values])
            self.caches.append(F.pad(keys_and_values, (0, 0, 0, room)))
        return outputs.logits[:, -1]


def _attend(cache: Tensor, position: int, qkv: Tensor) -> Tensor:
    """Write one new token's key and value into a block's cache, and return its attention as (batch, hidden)."""
    _, batch, heads, _, head_dim = cache.shape
    qkv = qkv.view(batch, 3, heads, 1, head_dim).transpose(0, 1)
    cache[:, :, :, position : position + 1] = qkv[1:]
    keys, values = cache[:, :, :, : position + 1]
    return F.scaled_dot_product_attention(qkv[0], keys, values).view(batch, -1)
