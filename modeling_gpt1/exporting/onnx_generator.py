"""Writes a language model's step as an ONNX graph: new tokens and a cache in, the next token's logits out.

The caller keeps the cache, and gets only what to add to it. A graph that returned all of it would copy it at each step.
"""

from pathlib import Path
from typing import Any

from ..model.architecture_gpt1 import GPT1ForCausalLM
from .onnx_layers import BOOL, FLOAT, INT64, Layers, Signature, Value
from .smoothing import Smoothed

_END = 2**62  # of any slice


def write_generator(model: GPT1ForCausalLM, path: Path, smoothed: dict[str, Smoothed] | None) -> None:
    """`attention_mask` covers the cache, then `input_ids`. With `smoothed`, the projections are int8."""
    layers, width, heads = Layers(model, smoothed), model.config.hidden_size, model.config.num_attention_heads
    inputs: Signature = {"input_ids": (INT64, ["batch", "new"]), "attention_mask": (INT64, ["batch", "past + new"])}
    outputs: Signature = {"logits": (FLOAT, ["batch", model.config.vocab_size])}

    g, rows = layers.g, layers.g.Shape("input_ids")
    past = g.Sub(g.Shape("attention_mask", start=1), g.Shape("input_ids", start=1))
    keys = g.Max(g.Sub(g.CumSum("attention_mask", 1), 1), 0)
    queries = g.Slice(keys, past, [_END], [1])
    mask = layers.mask(g.Cast("attention_mask", to=BOOL), keys, queries)
    by_head = g.Concat(rows, [3 * heads, -1], axis=0)

    def attend(attention: Any, qkv: Value) -> Value:
        qkv = g.Transpose(g.Reshape(qkv, by_head), perm=(0, 2, 1, 3))
        query, old, new = g.Mul(g.Slice(qkv, [0], [heads], [1]), attention.scaling), [], []
        for part, kind in enumerate(("key", "value"), start=1):
            name = f"{attention.layer_idx}.{kind}"
            old.append(f"past.{name}")
            new.append(g.Slice(qkv, [part * heads], [(part + 1) * heads], [1], name=f"new.{name}"))
            inputs[old[-1]] = (FLOAT, ["batch", heads, "past", attention.head_dim])
            outputs[new[-1]] = (FLOAT, ["batch", heads, "new", attention.head_dim])
        scores = (g.MatMul(query, g.Transpose(key, perm=(0, 1, 3, 2))) for key in (old[0], new[0]))
        weights = g.Softmax(g.Add(g.Concat(*scores, axis=3), mask))
        on_old, on_new = g.Slice(weights, [0], past, [3]), g.Slice(weights, past, [_END], [3])
        mixed = g.Add(g.MatMul(on_old, old[1]), g.MatMul(on_new, new[1]))
        return g.Reshape(g.Transpose(mixed, perm=(0, 2, 1, 3)), [-1, width])

    h = layers.blocks(g.Reshape("input_ids", [-1]), g.Reshape(queries, [-1]), attend)
    last = g.Gather(g.Reshape(h, g.Concat(rows, [width], axis=0)), -1, axis=1)
    g.Identity(layers.linear(model.lm_head, last), name="logits")
    layers.save(path, inputs, outputs)
