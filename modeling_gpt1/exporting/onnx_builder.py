"""Builds an ONNX graph from calls such as `op.Add(x, 1)`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..support.extras import import_extra

Value = str  # ONNX refers to each tensor of a graph by its name.

# These are the numbers of `onnx.TensorProto`, which cannot be imported without the extra.
FLOAT = 1
INT64 = 7
BOOL = 9

RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators are in this domain.
_OPSET = 20
_IR_VERSION = 9


class TensorType(NamedTuple):
    """The type of a graph's input or output. A string in `shape` names a size that may vary."""

    dtype: int
    shape: list[str | int]


class GraphBuilder:
    """A graph under construction, with a method for every ONNX operator.

    `op.Add(x, 1)` appends an `Add` node and returns its output's name. Numbers, lists and tensors among the
    inputs become constants. Keywords become the node's attributes, except `name`, which names the output.
    """

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "--format onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def add_node(*inputs: Any, name: str | None = None, **attributes: Any) -> Value:
            input_names = [self.constant(each) for each in inputs]
            output = name or f"{operator}_{len(self._nodes)}"
            self._nodes.append(self._onnx.helper.make_node(operator, input_names, [output], **attributes))
            return output

        return add_node

    def save(self, path: Path, inputs: Mapping[Value, TensorType], outputs: Mapping[Value, TensorType]) -> None:
        """Write the graph to an `.onnx` file."""
        helper = self._onnx.helper
        graph = helper.make_graph(
            self._nodes,
            name="gpt1",
            inputs=[helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
            outputs=[helper.make_tensor_value_info(name, *kind) for name, kind in outputs.items()],
            initializer=self._constants,
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        if any(node.domain == RUNTIME_DOMAIN for node in self._nodes):
            opsets.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        path.parent.mkdir(exist_ok=True)
        self._onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), path)

    def constant(self, value: Any) -> Value:
        """Store a value unless it is in the graph already, and return its name, which several nodes may read."""
        if isinstance(value, Value):
            return value
        if isinstance(value, Tensor):
            value = value.detach()
        array = np.asarray(value)
        if np.issubdtype(array.dtype, np.floating):
            array = array.astype(np.float32)
        elif array.dtype not in (np.int8, np.uint8):
            array = array.astype(np.int64)
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name
