"""Writes the language model for CTranslate2, whose decoder is GPT-1's once it normalizes after each sum."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..loading.engines import vocabulary
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.extras import import_extra
from .smoothing import Smoothed


def _array(tensor: Tensor) -> Any:
    return tensor.detach().float().numpy().copy()  # which the library scales in place


def _copy(spec: Any, layer: Any) -> None:
    names = ("gamma", "beta") if isinstance(layer, nn.LayerNorm) else ("weight", "bias")
    for name, tensor in zip(names, (layer.weight, layer.bias), strict=True):
        if tensor is not None:
            setattr(spec, name, _array(tensor))


def _fold_in(decoder: Any, smoothed: dict[str, Smoothed]) -> None:
    """CTranslate2 has no place for the smoothing, so the layers around each projection take on what they can.

    A norm's output also feeds the residual sum. It can be centred, if the branch adds the centre back, but not scaled.
    """
    offsets = decoder.position_encodings.encodings  # of what the next projection reads
    for index, layer in enumerate(decoder.layer):
        (qkv, out), mlp = layer.self_attention.linear, layer.ffn
        for name, first, last, norm in (
            ("attention.qkv_proj", qkv, out, layer.self_attention.layer_norm),
            ("mlp.up_proj", mlp.linear_0, mlp.linear_1, mlp.layer_norm),
        ):
            shift, _, _, first.bias = map(_array, smoothed[f"layers.{index}.{name}"])
            offsets -= shift
            if last is out:  # attention averages the values, so they can be centred and scaled
                centre, scale, out.weight, out.bias = map(_array, smoothed[f"layers.{index}.attention.out_proj"])
                qkv.weight[-len(scale) :] /= scale[:, None]
                qkv.bias[-len(scale) :] = (qkv.bias[-len(scale) :] - centre) / scale
            last.bias += shift
            offsets = norm.beta
    shift, scale, decoder.projection.weight, decoder.projection.bias = map(_array, smoothed["lm_head"])
    norm.gamma, norm.beta = norm.gamma / scale, (norm.beta - shift) / scale  # the last one feeds nothing else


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
    blocks: Any = model.model.layers
    for theirs, block in zip(decoder.layer, blocks, strict=True):
        _copy(theirs.self_attention.linear[0], block.attention.qkv_proj)
        _copy(theirs.self_attention.linear[1], block.attention.out_proj)
        _copy(theirs.self_attention.layer_norm, block.attention_norm)
        _copy(theirs.ffn.linear_0, block.mlp.up_proj)
        _copy(theirs.ffn.linear_1, block.mlp.down_proj)
        _copy(theirs.ffn.layer_norm, block.mlp_norm)
    _copy(decoder.projection, model.lm_head)
    if smoothed:
        _fold_in(decoder, smoothed)

    spec.register_vocabulary(vocabulary(tokenizer, config))
    spec.config.layer_norm_epsilon = config.layer_norm_eps
    for role in ("bos_token", "eos_token", "unk_token"):
        setattr(spec.config, role, getattr(tokenizer, role))
    spec.validate()
    spec.optimize(quantization="int8" if smoothed else None)
    spec.save(str(folder))
