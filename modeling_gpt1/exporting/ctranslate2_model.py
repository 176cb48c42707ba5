"""Writes the language model for CTranslate2, as a post-norm Transformer decoder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..integration.models import GPT1ForCausalLM
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.engines import vocabulary
from ..support.extras import import_extra
from .smoothing import SmoothedLinear


@torch.no_grad()
def write_ctranslate2_model(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, folder: Path, smoothed: dict[str, SmoothedLinear]
) -> None:
    """Write the model into `folder`, in int8 if there are `smoothed` layers."""
    specs = import_extra("ctranslate2", "--format ctranslate2").specs
    config = model.config
    spec = specs.TransformerDecoderModelSpec.from_config(
        num_layers=config.num_hidden_layers,
        num_heads=config.num_attention_heads,
        pre_norm=False,
        activation=specs.Activation.GELUTanh,
    )
    _copy_weights(spec.decoder, model)
    if smoothed:
        _fold_in_smoothing(spec.decoder, smoothed)

    spec.register_vocabulary(vocabulary(tokenizer, config))
    spec.config.layer_norm_epsilon = config.layer_norm_eps
    spec.config.bos_token = tokenizer.bos_token
    spec.config.eos_token = tokenizer.eos_token
    spec.config.unk_token = tokenizer.unk_token
    spec.validate()
    spec.optimize(quantization="int8" if smoothed else None)
    spec.save(str(folder))


def _copy_weights(decoder: Any, model: Any) -> None:
    decoder.scale_embeddings = False
    decoder.embeddings.weight = _to_array(model.model.embed_tokens.weight)
    decoder.position_encodings.encodings = _to_array(model.model.embed_positions.weight)
    for layer, block in zip(decoder.layer, model.model.layers, strict=True):
        _copy_linear(layer.self_attention.linear[0], block.attention.qkv_proj)
        _copy_linear(layer.self_attention.linear[1], block.attention.out_proj)
        _copy_layer_norm(layer.self_attention.layer_norm, block.attention_norm)
        _copy_linear(layer.ffn.linear_0, block.mlp.up_proj)
        _copy_linear(layer.ffn.linear_1, block.mlp.down_proj)
        _copy_layer_norm(layer.ffn.layer_norm, block.mlp_norm)
    _copy_linear(decoder.projection, model.lm_head)


def _fold_in_smoothing(decoder: Any, smoothed: dict[str, SmoothedLinear]) -> None:
    """Fold the smoothing into the neighbouring layers, since CTranslate2 has no operator for it."""
    # This is the last term added to the hidden states: the position embeddings, then each norm's bias.
    input_bias = decoder.position_encodings.encodings
    for index, layer in enumerate(decoder.layer):
        attention = layer.self_attention
        mlp = layer.ffn
        qkv_proj, out_proj = attention.linear
        smoothed_qkv = smoothed[f"layers.{index}.attention.qkv_proj"]
        smoothed_out = smoothed[f"layers.{index}.attention.out_proj"]
        smoothed_up = smoothed[f"layers.{index}.mlp.up_proj"]

        # A sublayer's input also feeds the residual sum, so it is not scaled, and its shift is added back.
        _centre_input(input_bias, qkv_proj, smoothed_qkv)
        _smooth_values(qkv_proj, out_proj, smoothed_out)
        out_proj.bias += _to_array(smoothed_qkv.shift)

        _centre_input(attention.layer_norm.beta, mlp.linear_0, smoothed_up)
        mlp.linear_1.bias += _to_array(smoothed_up.shift)
        input_bias = mlp.layer_norm.beta

    _smooth_output_layer(decoder.layer[-1].ffn.layer_norm, decoder.projection, smoothed["lm_head"])


def _centre_input(input_bias: np.ndarray, linear: Any, smoothed: SmoothedLinear) -> None:
    """Move the shift out of the bias that precedes a linear layer, and into the layer's own."""
    input_bias -= _to_array(smoothed.shift)
    linear.bias = _to_array(smoothed.bias)


def _smooth_values(qkv_proj: Any, out_proj: Any, smoothed: SmoothedLinear) -> None:
    """Centre and scale the values. Attention only averages them, so this smooths the input of `out_proj`."""
    shift = _to_array(smoothed.shift)
    scale = _to_array(smoothed.scale)
    values = slice(-len(scale), None)  # They follow the queries and the keys.
    qkv_proj.weight[values] /= scale[:, None]
    qkv_proj.bias[values] = (qkv_proj.bias[values] - shift) / scale
    _copy_linear(out_proj, smoothed)


def _smooth_output_layer(last_norm: Any, projection: Any, smoothed: SmoothedLinear) -> None:
    """Centre and scale the output of the last norm, which feeds nothing but the output layer."""
    shift = _to_array(smoothed.shift)
    scale = _to_array(smoothed.scale)
    last_norm.gamma = last_norm.gamma / scale
    last_norm.beta = (last_norm.beta - shift) / scale
    _copy_linear(projection, smoothed)


def _copy_linear(spec: Any, layer: nn.Linear | SmoothedLinear) -> None:
    spec.weight = _to_array(layer.weight)
    if layer.bias is not None:
        spec.bias = _to_array(layer.bias)


def _copy_layer_norm(spec: Any, layer: nn.LayerNorm) -> None:
    spec.gamma = _to_array(layer.weight)
    spec.beta = _to_array(layer.bias)


def _to_array(tensor: Tensor) -> np.ndarray:
    # It is a copy because CTranslate2 scales weights in place.
    return tensor.detach().float().numpy().copy()
