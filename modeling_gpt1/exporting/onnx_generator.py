"""Writes one step of generation as an ONNX graph, from new tokens and a cache to the next logits.

The caller keeps the key-value cache, and the graph returns only what to append. Returning the whole cache
would copy it at each step. `attention_mask` covers the cache and then `input_ids`.
"""

from pathlib import Path
from typing import Any

from ..model.architecture_gpt1 import GPT1ForCausalLM
from .onnx_builder import BOOL, FLOAT, INT64, TensorType, Value
from .onnx_layers import LayerWriter
from .smoothing import SmoothedLinear

_TO_THE_END = 2**62  # `Slice` clamps an end that lies beyond its axis.


def write_onnx_generator(model: GPT1ForCausalLM, path: Path, smoothed: dict[str, SmoothedLinear]) -> None:
    """Write the graph to `path`. The linear layers in `smoothed` are quantized to int8."""
    config = model.config
    heads = config.num_attention_heads
    head_dim = config.hidden_size // heads
    inputs = {
        "input_ids": TensorType(INT64, ["batch", "new"]),
        "attention_mask": TensorType(INT64, ["batch", "past + new"]),
    }
    outputs = {"logits": TensorType(FLOAT, ["batch", config.vocab_size])}
    for layer in range(config.num_hidden_layers):
        for part in ("key", "value"):
            inputs[f"past.{layer}.{part}"] = TensorType(FLOAT, ["batch", heads, "past", head_dim])
            outputs[f"new.{layer}.{part}"] = TensorType(FLOAT, ["batch", heads, "new", head_dim])

    writer = _GeneratorWriter(model, smoothed)
    writer.op.Identity(writer.next_token_logits(), name="logits")
    writer.op.save(path, inputs, outputs)


class _GeneratorWriter(LayerWriter):
    def next_token_logits(self) -> Value:
        """Append the whole step to the graph."""
        op = self.op
        heads = self.config.num_attention_heads
        hidden_size = self.config.hidden_size

        input_shape = op.Shape("input_ids")  # [batch, new]
        past_length = op.Sub(op.Shape("attention_mask", start=1), op.Shape("input_ids", start=1))
        all_positions = self.running_index("attention_mask", axis=1)
        new_positions = op.Slice(all_positions, past_length, [_TO_THE_END], [1])
        mask = self.causal_mask(op.Cast("attention_mask", to=BOOL), all_positions, new_positions)
        qkv_shape = op.Concat(input_shape, [3 * heads, -1], axis=0)

        def attend(attention: Any, qkv: Value) -> Value:
            layer = attention.layer_idx
            qkv = op.Reshape(qkv, qkv_shape)
            qkv = op.Transpose(qkv, perm=(0, 2, 1, 3))  # (batch, 3 * heads, new, head_dim)
            query = op.Mul(op.Slice(qkv, [0], [heads], [1]), attention.scaling)
            new_key = op.Slice(qkv, [heads], [2 * heads], [1], name=f"new.{layer}.key")
            new_value = op.Slice(qkv, [2 * heads], [3 * heads], [1], name=f"new.{layer}.value")

            # Past and new tokens are multiplied apart, because joining their keys would copy the cache.
            past_scores = op.MatMul(query, op.Transpose(f"past.{layer}.key", perm=(0, 1, 3, 2)))
            new_scores = op.MatMul(query, op.Transpose(new_key, perm=(0, 1, 3, 2)))
            weights = op.Softmax(op.Add(op.Concat(past_scores, new_scores, axis=3), mask))
            past_weights = op.Slice(weights, [0], past_length, [3])
            new_weights = op.Slice(weights, past_length, [_TO_THE_END], [3])
            from_past = op.MatMul(past_weights, f"past.{layer}.value")
            attended = op.Add(from_past, op.MatMul(new_weights, new_value))
            return op.Reshape(op.Transpose(attended, perm=(0, 2, 1, 3)), [-1, hidden_size])

        hidden = self.backbone(op.Reshape("input_ids", [-1]), op.Reshape(new_positions, [-1]), attend)
        hidden_shape = op.Concat(input_shape, [hidden_size], axis=0)  # [batch, new, hidden_size]
        hidden = op.Reshape(hidden, hidden_shape)
        return self.linear(self.model.lm_head, op.Gather(hidden, -1, axis=1))
