"""A bare loop for generating on a CPU.

Each token streams all the weights through the CPU's caches, after which every line of Python runs cold. So the calls
around the products take a third of `model.generate`'s time.
"""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from ..model.architecture_gpt1 import GPT1Block, GPT1ForCausalLM
from ..model.kernels_gpt1 import linear
from ..model.layout_gpt1 import CACHE

_HEEDED = {"bos_token_id", "eos_token_id", "pad_token_id", "use_cache", "output_attentions", "output_hidden_states"}


def decode(
    next_logits: Callable[[Tensor], Tensor],
    ids: Tensor,
    ends: Any,
    max_new_tokens: int,
    streamer: Any,
    repetition_penalty: float,
    **how: Any,
) -> Tensor:
    """`generate`, for the options that the command has. Past its end token, a row goes on until all have ended."""
    steps = [transformers.RepetitionPenaltyLogitsProcessor(repetition_penalty)] if repetition_penalty != 1 else []
    if how["do_sample"]:
        steps += [transformers.TemperatureLogitsWarper(how["temperature"])]
        steps += [transformers.TopKLogitsWarper(how["top_k"])] if how["top_k"] else []
        steps += [transformers.TopPLogitsWarper(how["top_p"])] if how["top_p"] < 1 else []
    start, ends = ids.shape[1], torch.tensor([] if ends is None else ends)
    if streamer:
        streamer.put(ids)
    while ids.shape[1] < start + max_new_tokens and not torch.isin(ids[:, start:], ends).any(dim=1).all():
        scores = next_logits(ids)
        for step in steps:
            scores = step(ids, scores)
        chosen = scores.softmax(dim=-1).multinomial(1) if how["do_sample"] else scores.argmax(dim=-1, keepdim=True)
        ids = torch.cat([ids, chosen], dim=1)
        if streamer:
            streamer.put(chosen)
    if streamer:
        streamer.end()
    return ids


def is_plain(model: Any) -> bool:
    """Nothing that `Steps` would pass over: no hook, adapter, quantization or generation setting of its own."""
    if type(model) is not GPT1ForCausalLM or not all(type(block) is GPT1Block for block in model.model.layers):
        return False
    own_settings = {name for name in model.generation_config.to_diff_dict() if not name.startswith(("_", "transf"))}
    return (
        own_settings <= _HEEDED
        and all(type(p) is nn.Parameter and p.is_cpu and p.dtype == torch.float32 for p in model.parameters())
        and all(type(x).__module__.startswith(("torch.nn.modules", "modeling_gpt1.model")) for x in model.modules())
        and not any(x._forward_hooks or x._forward_pre_hooks or "forward" in vars(x) for x in model.modules())
    )


class Steps:
    """The next token's logits, for a text that grows by one token between calls and stays within `length`."""

    def __init__(self, model: GPT1ForCausalLM, length: int) -> None:
        self.model, self.length = model, length
        self.cache: list[Tensor] = []  # each (2, batch, heads, length, head_dim)
        self.weights: list[Any] = [
            [tuple(layer.parameters()) for layer in _layers(block)] for block in model.model.layers
        ]

    @torch.inference_mode()
    def __call__(self, ids: Tensor) -> Tensor:
        decoder, config, end = self.model.model, self.model.config, ids.shape[1]
        if not self.cache:
            out = self.model(ids, use_cache=True, logits_to_keep=1, return_dict=True)
            pairs = (torch.stack([layer.keys, layer.values]) for layer in out[CACHE].layers)
            self.cache = [F.pad(pair, (0, 0, 0, self.length - end)) for pair in pairs]
            return out.logits[:, -1]

        h, width, eps = decoder.embed_tokens(ids[:, -1]), [config.hidden_size], config.layer_norm_eps
        h = h + decoder.embed_positions.weight[end - 1]
        shape = (len(ids), 3, config.num_attention_heads, 1, -1)
        for (qkv, out, first_norm, up, down, second_norm), cache in zip(self.weights, self.cache, strict=True):
            parts = linear(h, *qkv).view(shape).transpose(0, 1)
            cache[:, :, :, end - 1 : end] = parts[1:]
            mixed = F.scaled_dot_product_attention(parts[0], *cache[:, :, :, :end]).view_as(h)
            n = F.layer_norm(h + linear(mixed, *out), width, first_norm[0], first_norm[1], eps)
            inner = F.gelu(linear(n, *up), approximate="tanh")
            h = F.layer_norm(n + linear(inner, *down), width, second_norm[0], second_norm[1], eps)
        return self.model.lm_head(h)


def _layers(block: Any) -> tuple[nn.Module, ...]:
    attention, mlp = block.attention, block.mlp
    return attention.qkv_proj, attention.out_proj, block.attention_norm, mlp.up_proj, mlp.down_proj, block.mlp_norm
