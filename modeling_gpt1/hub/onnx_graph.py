"""Writes a model as an ONNX graph that is packed, as ours is: no padding, and a question's context only once.

A traced graph could not pack, since the number of tokens depends on the ids.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..extras import import_extra
from ..model import architecture_gpt1 as classes
from .calibration import Smoothed

_OPSET, _IR_VERSION = 20, 9
_FLOAT, _INT64, _BOOL = 1, 7, 9  # ONNX's numbers for these types
_LOWEST = np.finfo(np.float32).min
_LARGEST_WEIGHT = 63  # with more, a CPU without VNNI overflows as it adds pairs of products
Value = str


class _Graph:
    """`graph.Add(a, 1)` adds that operator, and gives its output's name. Numbers and tensors become constants."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "--format onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> Value:
        if isinstance(value, Value):
            return value
        array = np.asarray(value.detach() if isinstance(value, Tensor) else value)
        array = array.astype(
            {"f": np.float32, "i": np.int8 if array.itemsize == 1 else np.int64}.get(array.dtype.kind, array.dtype)
        )
        self.constants.append(self.onnx.numpy_helper.from_array(array, name := f"constant_{len(self.constants)}"))
        return name

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def add(*inputs: Any, name: str | None = None, **attributes: Any) -> Value:
            names, output = [self.constant(each) for each in inputs], name or f"{operator}_{len(self.nodes)}"
            self.nodes.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
            return output

        return add


class _Writer:
    """Rows are (examples, choices, length), where a symmetric pair's two orders count as choices."""

    def __init__(self, model: Any, smoothed: dict[str, Smoothed] | None) -> None:
        self.g, self.model, self.config, self.smoothed = _Graph(), model, model.config, smoothed or {}
        self.names = {layer: name.removeprefix("model.") for name, layer in model.named_modules()}

    def linear(self, layer: nn.Linear, x: Value) -> Value:
        """Of (tokens, features). In int8 each token has its own scale, so that no row depends on the others."""
        g = self.g
        if self.names[layer] not in self.smoothed:
            return g.Gemm(x, layer.weight, *[layer.bias] * (layer.bias is not None), transB=1)
        shift, scale, weight, bias = self.smoothed[self.names[layer]]
        steps = weight.abs().amax(dim=1).clamp(min=1e-12) / _LARGEST_WEIGHT
        x = g.Mul(g.Sub(x, shift), 1 / scale)
        step = g.Max(g.Mul(g.ReduceMax(g.Abs(x), [1]), 1 / 127), 1e-12)
        small, middle = (weight / steps[:, None]).round().char().T, np.uint8(128)
        product = g.MatMulIntegerToFloat(
            g.QuantizeLinear(g.Div(x, step), 1.0, middle), small, 1.0, steps, middle, domain="com.microsoft"
        )
        return g.Add(g.Mul(product, step), bias)

    def norm(self, layer: nn.LayerNorm, x: Value) -> Value:
        return self.g.LayerNormalization(x, layer.weight, layer.bias, epsilon=layer.eps)

    def other_order(self, ids: Value, positions: Value, last: Value) -> Value:
        """Each token's position in `<start> b <delim> a <extract>`. Attention goes by positions, so none moves."""
        g = self.g
        is_delimiter = g.Equal(ids, self.config.sep_token_id)
        delimiter = g.ReduceMax(g.Where(is_delimiter, positions, 0), [2])
        second = g.Sub(last, delimiter)
        moved = g.Where(g.Less(positions, delimiter), g.Add(positions, second), g.Sub(positions, delimiter))
        stays = g.Or(g.Equal(positions, 0), g.Equal(positions, last))
        return g.Where(stays, positions, g.Where(is_delimiter, second, moved))

    def decoder(self, ids: Value, real: Value, positions: Value, shared: Value | None) -> tuple[Value, Value]:
        """The states of the tokens that matter, and the one that stands for each place of the rows."""
        g, decoder, heads = self.g, self.model.model, self.config.num_attention_heads
        own = g.Reshape(real if shared is None else g.And(real, g.Not(shared)), [-1])
        index = g.Reshape(g.Max(g.Sub(g.CumSum(g.Cast(own, to=_INT64), 0), 1), 0), g.Shape(real))
        if shared:
            index = g.Where(shared, g.Slice(index, [0], [1], [1]), index)
        kept, rows = g.Reshape(g.NonZero(own), [-1]), g.Flatten(index, axis=2)

        def embed(table: nn.Embedding, values: Value) -> Value:
            return g.Gather(table.weight, g.Gather(g.Reshape(values, [-1]), kept))

        places, is_key = g.Flatten(positions, axis=2), g.Unsqueeze(g.Flatten(real, axis=2), [1, 2])
        is_past = g.LessOrEqual(g.Unsqueeze(places, [1, 2]), g.Unsqueeze(places, [1, 3]))
        mask = g.Where(g.And(is_key, is_past), 0.0, _LOWEST / 2)  # (rows, 1, queries, keys)

        h = g.Add(embed(decoder.embed_tokens, ids), embed(decoder.embed_positions, positions))
        for block in decoder.layers:
            qkv = g.Reshape(self.linear(block.attention.qkv_proj, h), [0, 3, heads, -1])
            query, key, value = (
                g.Transpose(g.Gather(g.Gather(qkv, part, axis=1), rows), perm=order)
                for part, order in enumerate([(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
            )
            weights = g.Softmax(g.Add(g.Mul(g.MatMul(query, key), block.attention.scaling), mask))
            mixed = g.Reshape(g.Transpose(g.MatMul(weights, value), perm=(0, 2, 1, 3)), [-1, self.config.hidden_size])
            n = self.norm(block.attention_norm, g.Add(h, self.linear(block.attention.out_proj, g.Gather(mixed, kept))))
            inner = g.Gelu(self.linear(block.mlp.up_proj, n), approximate="tanh")
            h = self.norm(block.mlp_norm, g.Add(n, self.linear(block.mlp.down_proj, inner)))
        return h, index

    def logits(self) -> Value:
        g, model = self.g, self.model
        has_choices = isinstance(model, classes.GPT1ForMultipleChoice)
        ids, mask = (name if has_choices else g.Unsqueeze(name, [1]) for name in ("input_ids", "attention_mask"))
        positions, last = g.Max(g.Sub(g.CumSum(mask, 2), 1), 0), g.Sub(g.ReduceSum(mask, [2]), 1)
        real, shared = g.Cast(mask, to=_BOOL), None
        if has_choices:  # what a choice has in common with the first, from the start
            marked = g.Where(real, ids, -1)
            differences = g.CumSum(g.Cast(g.Not(g.Equal(marked, g.Slice(marked, [0], [1], [1]))), to=_INT64), 2)
            is_later = g.Greater(g.CumSum(g.Expand(1, g.Shape(last)), 1), 1)
            shared = g.And(g.Equal(differences, 0), is_later)
        elif isinstance(model, classes.GPT1ForSequenceClassification) and self.config.symmetric:
            positions = g.Concat(positions, self.other_order(g.Where(real, ids, -1), positions, last), axis=1)
            ids, real, last = (g.Concat(each, each, axis=1) for each in (ids, real, last))
        h, index = self.decoder(ids, real, positions, shared)

        if not isinstance(model, classes.GPT1TaskModel):
            layer = next(
                getattr(model, name) for name in ("classifier", "qa_outputs", "lm_head") if hasattr(model, name)
            )
            return g.Gather(self.linear(layer, h), g.Squeeze(index, [1]))
        is_extract, has_tokens = g.And(real, g.Equal(positions, last)), g.GreaterOrEqual(last, 0)
        extract = g.Where(has_tokens, g.Gather(h, g.ReduceMax(g.Where(is_extract, index, 0), [2], keepdims=0)), 0.0)
        if not has_choices:
            return self.linear(model.classifier, g.ReduceSum(extract, [1], keepdims=0))
        scores = g.Reshape(self.linear(model.classifier, g.Flatten(extract, axis=2)), g.Shape(last))
        return g.Squeeze(g.Where(has_tokens, scores, _LOWEST), [2])


def write_onnx(model: Any, path: Path, smoothed: dict[str, Smoothed] | None) -> None:
    """With `smoothed`, the projections are int8. Its inputs are `input_ids` and `attention_mask`."""
    writer = _Writer(model, smoothed)
    graph, helper = writer.g, writer.g.onnx.helper
    graph.Identity(writer.logits(), name="logits")
    has_choices = isinstance(model, classes.GPT1ForMultipleChoice)
    rows = ["batch", *["choices"] * has_choices, "length"]
    outputs = (
        ["batch", "choices" if has_choices else "outputs"]
        if isinstance(model, classes.GPT1TaskModel)
        else [*rows, "outputs"]
    )
    inputs = [helper.make_tensor_value_info(name, _INT64, rows) for name in ("input_ids", "attention_mask")]
    body = helper.make_graph(
        graph.nodes, "gpt1", inputs, [helper.make_tensor_value_info("logits", _FLOAT, outputs)], graph.constants
    )
    sets = [helper.make_opsetid("", _OPSET), *[helper.make_opsetid("com.microsoft", 1)] * bool(smoothed)]
    graph.onnx.save(helper.make_model(body, opset_imports=sets, ir_version=_IR_VERSION), path)
