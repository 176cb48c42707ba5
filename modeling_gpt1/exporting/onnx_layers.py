"""GPT-1's layers as ONNX operators, in fp32 or int8. Each graph supplies its own attention."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .onnx_builder import FLOAT, RUNTIME_DOMAIN, GraphBuilder, Value
from .smoothing import SmoothedLinear

LOWEST_FLOAT = np.finfo(np.float32).min

_MAX_INT8 = 127
_MAX_INT8_WEIGHT = 63  # With larger weights, a CPU without VNNI overflows as it adds pairs of products.
_ZERO_POINT = np.uint8(128)
_MIN_SCALE = 1e-12

# It takes a block's attention module and the queries, keys and values as (tokens, 3 * hidden_size).
# It returns (tokens, hidden_size).
Attend = Callable[[Any, Value], Value]


class _StoredWeight(NamedTuple):
    """A linear layer's weight in the graph."""

    matrix: Value  # It is (outputs, inputs) in fp32, and (inputs, outputs) in int8.
    scales: Value | None  # In int8, each output has one.


class LayerWriter:
    """Appends a model's layers to a graph. The linear layers in `smoothed` are quantized to int8."""

    def __init__(self, model: Any, smoothed: dict[str, SmoothedLinear]) -> None:
        self.op = GraphBuilder()
        self.model = model
        self.config = model.config
        self._smoothed = smoothed
        self._layer_names = {layer: name.removeprefix("model.") for name, layer in model.named_modules()}
        self._stored_weights: dict[nn.Linear, _StoredWeight] = {}

    def backbone(self, ids: Value, positions: Value, attend: Attend) -> Value:
        """Turn ids and positions, each (tokens,), into hidden states, (tokens, hidden_size)."""
        op = self.op
        backbone = self.model.model
        position_embeddings = op.Gather(backbone.embed_positions.weight, positions)
        hidden = op.Add(self._embed(ids), position_embeddings)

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
        weight = self._store_weight(layer)
        if smoothed := self._find_smoothed(layer):
            return self._int8_linear(smoothed, weight, x)
        if layer.bias is None:
            return self.op.Gemm(x, weight.matrix, transB=1)
        return self.op.Gemm(x, weight.matrix, layer.bias, transB=1)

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

    def _embed(self, ids: Value) -> Value:
        """Look up the tokens' embeddings. Those that are tied to the output layer are read from its weight."""
        op = self.op
        embeddings = self.model.model.embed_tokens.weight
        if not (self.model.can_generate() and self.model.lm_head.weight is embeddings):
            if not self._smoothed:
                return op.Gather(embeddings, ids)
            int8_embeddings, scales = _quantize_rows(embeddings, _MAX_INT8)
            return self._dequantize_rows(op.Gather(int8_embeddings, ids), op.Gather(scales, ids))

        weight = self._store_weight(self.model.lm_head)
        smoothed = self._find_smoothed(self.model.lm_head)
        if smoothed is None:
            return op.Gather(weight.matrix, ids)
        int8_rows = op.Transpose(op.Gather(weight.matrix, ids, axis=1))
        smoothed_rows = self._dequantize_rows(int8_rows, op.Gather(weight.scales, ids))
        return op.Div(smoothed_rows, smoothed.scale)

    def _dequantize_rows(self, int8_rows: Value, scales: Value) -> Value:
        return self.op.Mul(self.op.Cast(int8_rows, to=FLOAT), self.op.Unsqueeze(scales, [1]))

    def _find_smoothed(self, layer: nn.Linear) -> SmoothedLinear | None:
        return self._smoothed.get(self._layer_names[layer])

    def _store_weight(self, layer: nn.Linear) -> _StoredWeight:
        """Put a layer's weight into the graph, only the first time that it is needed."""
        if layer not in self._stored_weights:
            if smoothed := self._find_smoothed(layer):
                int8_weight, scales = _quantize_rows(smoothed.weight, _MAX_INT8_WEIGHT)
                stored = _StoredWeight(self.op.constant(int8_weight.T), self.op.constant(scales))
            else:
                stored = _StoredWeight(self.op.constant(layer.weight), None)
            self._stored_weights[layer] = stored
        return self._stored_weights[layer]

    def _int8_linear(self, layer: SmoothedLinear, weight: _StoredWeight, x: Value) -> Value:
        op = self.op
        x = op.Mul(op.Sub(x, layer.shift), 1 / layer.scale)
        # Each token has its own scale, so that no row's result depends on the rest of its batch.
        largest = op.ReduceMax(op.Abs(x), [1])
        token_scales = op.Max(op.Mul(largest, 1 / _MAX_INT8), _MIN_SCALE)
        uint8_x = op.QuantizeLinear(op.Div(x, token_scales), 1.0, _ZERO_POINT)

        product = op.MatMulIntegerToFloat(
            uint8_x, weight.matrix, 1.0, weight.scales, _ZERO_POINT, domain=RUNTIME_DOMAIN
        )
        return op.Add(op.Mul(product, token_scales), layer.bias)


def _quantize_rows(matrix: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Return a matrix in int8, between `-largest` and `largest`, and the scale of each of its rows."""
    scales = matrix.abs().amax(dim=1).clamp(min=_MIN_SCALE) / largest
    return (matrix / scales[:, None]).round().to(torch.int8), scales
