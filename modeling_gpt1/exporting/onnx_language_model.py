"""Writes the language model as an ONNX graph with a key-value cache, under the names that the Hub's graphs use.

`attention_mask` covers the cache and then `input_ids`. With an empty cache, the graph scores whole texts.
"""

from pathlib import Path
from typing import Any

from ..integration.models import GPT1ForCausalLM
from .onnx_builder import BOOL, FLOAT, INT64, TensorType, Value
from .onnx_layers import LayerWriter
from .smoothing import SmoothedLinear

_TO_THE_END = 2**62  # `Slice` clamps an end that lies beyond its axis.


def write_onnx_language_model(model: GPT1ForCausalLM, path: Path, smoothed: dict[str, SmoothedLinear]) -> None:
    """Write the graph to `path`. The linear layers in `smoothed` are quantized to int8."""
    config = model.config
    heads = config.num_attention_heads
    head_dim = config.hidden_size // heads
    inputs = {
        "input_ids": TensorType(INT64, ["batch_size", "sequence_length"]),
        "attention_mask": TensorType(INT64, ["batch_size", "total_sequence_length"]),
        "num_logits_to_keep": TensorType(INT64, []),  # 0 keeps those of every token.
    }
    outputs = {"logits": TensorType(FLOAT, ["batch_size", "kept_length", config.vocab_size])}
    past_type = TensorType(FLOAT, ["batch_size", heads, "past_sequence_length", head_dim])
    present_type = TensorType(FLOAT, ["batch_size", heads, "total_sequence_length", head_dim])
    for layer in range(config.num_hidden_layers):
        for part in ("key", "value"):
            inputs[f"past_key_values.{layer}.{part}"] = past_type
            outputs[f"present.{layer}.{part}"] = present_type

    writer = _LanguageModelWriter(model, smoothed)
    writer.op.Identity(writer.logits(), name="logits")
    writer.op.save(path, inputs, outputs)


class _LanguageModelWriter(LayerWriter):
    def logits(self) -> Value:
        """Append the whole model to the graph."""
        op = self.op
        heads = self.config.num_attention_heads
        hidden_size = self.config.hidden_size

        input_shape = op.Shape("input_ids")  # [batch, new]
        past_length = op.Sub(op.Shape("attention_mask", start=1), op.Shape("input_ids", start=1))
        all_positions = self.running_index("attention_mask", axis=1)
        new_positions = op.Slice(all_positions, past_length, [_TO_THE_END], [1])
        mask = self.causal_mask(op.Cast("attention_mask", to=BOOL), all_positions, new_positions)
        qkv_shape = op.Concat(input_shape, [3 * heads, hidden_size // heads], axis=0)

        def attend(attention: Any, qkv: Value) -> Value:
            qkv = op.Reshape(qkv, qkv_shape)
            qkv = op.Transpose(qkv, perm=(0, 2, 1, 3))  # (batch, 3 * heads, new, head_dim)
            query = op.Mul(op.Slice(qkv, [0], [heads], [1]), attention.scaling)
            new_keys = op.Slice(qkv, [heads], [2 * heads], [1])
            new_values = op.Slice(qkv, [2 * heads], [3 * heads], [1])

            keys = self._append_to_cache(f"{attention.layer_idx}.key", new_keys)
            scores = op.MatMul(query, op.Transpose(keys, perm=(0, 1, 3, 2)))
            weights = op.Softmax(op.Add(scores, mask))
            values = self._append_to_cache(f"{attention.layer_idx}.value", new_values)
            attended = op.MatMul(weights, values)
            return op.Reshape(op.Transpose(attended, perm=(0, 2, 1, 3)), [-1, hidden_size])

        hidden = self.backbone(op.Reshape("input_ids", [-1]), op.Reshape(new_positions, [-1]), attend)
        hidden = op.Reshape(hidden, op.Concat(input_shape, [hidden_size], axis=0))
        return self._logits_of_last_tokens(hidden)

    def _append_to_cache(self, name: str, new: Value) -> Value:
        return self.op.Concat(f"past_key_values.{name}", new, axis=2, name=f"present.{name}")

    def _logits_of_last_tokens(self, hidden: Value) -> Value:
        """Turn (batch, new, hidden_size) into (batch, kept, vocab_size)."""
        op = self.op
        first_kept = op.Unsqueeze(op.Neg("num_logits_to_keep"), [0])
        kept = op.Slice(hidden, first_kept, [_TO_THE_END], [1])
        logits = self.linear(self.model.lm_head, op.Flatten(kept, axis=2))
        return op.Reshape(logits, op.Concat(op.Shape(kept, end=2), [self.config.vocab_size], axis=0))
