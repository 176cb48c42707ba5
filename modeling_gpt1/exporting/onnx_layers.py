"""GPT-1's layers as ONNX operators, in fp32 or int8. Each graph supplies its own attention."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from .onnx_builder import RUNTIME_DOMAIN, GraphBuilder, Value
from .smoothing import SmoothedLinear

LOWEST_FLOAT = np.finfo(np.float32).min

_MAX_INT8_INPUT = 127
_MAX_INT8_WEIGHT = 63  # With larger weights, a CPU without VNNI overflows as it adds pairs of products.
_ZERO_POINT = np.uint8(128)
_MIN_SCALE = 1e-12

# It takes a block's attention module and the queries, keys and values as (tokens, 3 * hidden_size).
# It returns (tokens, hidden_size).
Attend = Callable[[Any, Value], Value]


class LayerWriter:
    """Appends a model's layers to a graph. The linear layers in `smoothed` are quantized to int8."""

    def __init__(self, model: Any, smoothed: dict[str, SmoothedLinear]) -> None:
        self.op = GraphBuilder()
        self.model = model
        self.config = model.config
        self._smoothed = smoothed
        self._layer_names = {layer: name.removeprefix("model.") for name, layer in model.named_modules()}

    def backbone(self, ids: Value, positions: Value, attend: Attend) -> Value:
        """Turn ids and positions, each (tokens,), into hidden states, (tokens, hidden_size)."""
        op = self.op
        backbone = self.model.model
        token_embeddings = op.Gather(backbone.embed_tokens.weight, ids)
        position_embeddings = op.Gather(backbone.embed_positions.weight, positions)
        hidden = op.Add(token_embeddings, position_embeddings)

        for block in backbone.layers:
            qkv = self.linear(block.attention.qkv_proj, hidden)
            attended = self.linear(block.attention.out_proj, attend(block.attention, qkv))
            hidden = self.layer_norm(block.attention_norm, op.Add(hidden, attended))

            inner = op.Gelu(self.linear(block.mlp.up_proj, hidden), approximate="tanh")
            transformed = self.linear(block.mlp.down_proj, inner)
            hidden = self.layer_norm(block.mlp_norm, op.Add(hidden, transformed))
        return hidden

    def linear(self, layer: nn.Linear, x: Value) -> Value:
        """Apply a linear layer to (tokens, features)."""
        name = self._layer_names[layer]
        if name in self._smoothed:
            return self._int8_linear(self._smoothed[name], x)
        if layer.bias is None:
            return self.op.Gemm(x, layer.weight, transB=1)
        return self.op.Gemm(x, layer.weight, layer.bias, transB=1)

    def layer_norm(self, layer: nn.LayerNorm, x: Value) -> Value:
        return self.op.LayerNormalization(x, layer.weight, layer.bias, epsilon=layer.eps)

    def running_index(self, mask: Value, axis: int) -> Value:
        """Number the ones in a mask from 0. Each zero repeats the number before it."""
        op = self.op
        return op.Max(op.Sub(op.CumSum(mask, axis), 1), 0)

    def causal_mask(self, is_real_key: Value, key_positions: Value, query_positions: Value) -> Value:
        """Return the additive mask, (rows, 1, queries, keys), that hides padding and the future."""
        op = self.op
        is_past = op.LessOrEqual(op.Unsqueeze(key_positions, [1, 2]), op.Unsqueeze(query_positions, [1, 3]))
        is_visible = op.And(op.Unsqueeze(is_real_key, [1, 2]), is_past)
        return op.Where(is_visible, 0.0, LOWEST_FLOAT / 2)

    def _int8_linear(self, layer: SmoothedLinear, x: Value) -> Value:
        op = self.op
        weight_scales = layer.weight.abs().amax(dim=1).clamp(min=_MIN_SCALE) / _MAX_INT8_WEIGHT
        int8_weight = (layer.weight / weight_scales[:, None]).round().to(torch.int8)

        x = op.Mul(op.Sub(x, layer.shift), 1 / layer.scale)
        # Each token has its own scale, so that no row's result depends on the rest of its batch.
        largest = op.ReduceMax(op.Abs(x), [1])
        token_scales = op.Max(op.Mul(largest, 1 / _MAX_INT8_INPUT), _MIN_SCALE)
        uint8_x = op.QuantizeLinear(op.Div(x, token_scales), 1.0, _ZERO_POINT)

        product = op.MatMulIntegerToFloat(
            uint8_x, int8_weight.T, 1.0, weight_scales, _ZERO_POINT, domain=RUNTIME_DOMAIN
        )
        return op.Add(op.Mul(product, token_scales), layer.bias)
