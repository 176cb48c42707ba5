"""GPT-1's layers as ONNX operators, in fp32 or int8. A graph that is made of them brings its own attention."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..support.extras import import_extra
from .smoothing import Smoothed

_OPSET, _IR_VERSION = 20, 9
FLOAT, INT64, BOOL = 1, 7, 9  # ONNX's numbers for these types
LOWEST = np.finfo(np.float32).min
_LARGEST_WEIGHT = 63  # with more, a CPU without VNNI overflows as it adds pairs of products
Value = str
Signature = dict[Value, tuple[int, list[str | int]]]  # each one's type and shape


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


class Layers:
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

    def blocks(self, ids: Value, positions: Value, attend: Callable[[Any, Value], Value]) -> Value:
        """From (tokens,) to (tokens, hidden). `attend` gets a block's attention and its projected input."""
        g, decoder = self.g, self.model.model
        h = g.Add(g.Gather(decoder.embed_tokens.weight, ids), g.Gather(decoder.embed_positions.weight, positions))
        for block in decoder.layers:
            mixed = attend(block.attention, self.linear(block.attention.qkv_proj, h))
            n = self.norm(block.attention_norm, g.Add(h, self.linear(block.attention.out_proj, mixed)))
            inner = g.Gelu(self.linear(block.mlp.up_proj, n), approximate="tanh")
            h = self.norm(block.mlp_norm, g.Add(n, self.linear(block.mlp.down_proj, inner)))
        return h

    def mask(self, real: Value, keys: Value, queries: Value) -> Value:
        """To add to the scores, (rows, 1, queries, keys), from the positions and from which keys are not padding."""
        g = self.g
        is_past = g.LessOrEqual(g.Unsqueeze(keys, [1, 2]), g.Unsqueeze(queries, [1, 3]))
        return g.Where(g.And(g.Unsqueeze(real, [1, 2]), is_past), 0.0, LOWEST / 2)

    def save(self, path: Path, inputs: Signature, outputs: Signature) -> None:
        onnx, helper = self.g.onnx, self.g.onnx.helper
        ends = ([helper.make_tensor_value_info(name, *form) for name, form in x.items()] for x in (inputs, outputs))
        body = helper.make_graph(self.g.nodes, "gpt1", *ends, self.g.constants)
        sets = [helper.make_opsetid("", _OPSET), *[helper.make_opsetid("com.microsoft", 1)] * bool(self.smoothed)]
        onnx.save(helper.make_model(body, opset_imports=sets, ir_version=_IR_VERSION), path)
