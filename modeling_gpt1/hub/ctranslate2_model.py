"""Writes the language model for CTranslate2, whose decoder is GPT-1's once it normalizes after each sum."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..extras import import_extra
from ..inference.engines import vocabulary
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.tokenization_gpt1 import GPT1Tokenizer
from .calibration import Smoothed


def _array(tensor: Tensor) -> Any:
    return tensor.detach().float().numpy().copy()  # which the library scales in place


def _copy(spec: Any, layer: Any) -> None:
    names = ("gamma", "beta") if isinstance(layer, nn.LayerNorm) else ("weight", "bias")
    for name, tensor in zip(names, (layer.weight, layer.bias), strict=True):
        if tensor is not None:
            setattr(spec, name, _array(tensor))


@torch.no_grad()
def write_ctranslate2(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, folder: Path, smoothed: dict[str, Smoothed] | None
) -> None:
    """With `smoothed`, in int8."""
    specs, config = import_extra("ctranslate2", "--format ctranslate2").specs, model.config
    spec = specs.TransformerDecoderModelSpec.from_config(
        config.num_hidden_layers, config.num_attention_heads, pre_norm=False, activation=specs.Activation.GELUTanh
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = _array(model.model.embed_tokens.weight)
    decoder.position_encodings.encodings = _array(model.model.embed_positions.weight)
    for theirs, block in zip(decoder.layer, model.model.layers, strict=True):
        _copy(theirs.self_attention.linear[0], block.attention.qkv_proj)
        _copy(theirs.self_attention.linear[1], block.attention.out_proj)
        _copy(theirs.self_attention.layer_norm, block.attention_norm)
        _copy(theirs.ffn.linear_0, block.mlp.up_proj)
        _copy(theirs.ffn.linear_1, block.mlp.down_proj)
        _copy(theirs.ffn.layer_norm, block.mlp_norm)
    _copy(decoder.projection, smoothed["lm_head"] if smoothed else model.lm_head)
    if smoothed:  # only the last norm feeds no residual sum, and so can take on the smoothing
        norm, (shift, scale, *_) = model.model.layers[-1].mlp_norm, smoothed["lm_head"]
        last = decoder.layer[-1].ffn.layer_norm
        last.gamma, last.beta = _array(norm.weight / scale), _array((norm.bias - shift) / scale)

    spec.register_vocabulary(vocabulary(tokenizer, config))
    spec.config.layer_norm_epsilon = config.layer_norm_eps
    for role in ("bos_token", "eos_token", "unk_token"):
        setattr(spec.config, role, getattr(tokenizer, role))
    spec.validate()
    spec.optimize(quantization="int8" if smoothed else None)
    spec.save(str(folder))
