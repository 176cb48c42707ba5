"""Runs a training step through one CUDA graph for each shape of its inputs.

A shape's first batch rehearses the step, and then runs it eagerly. Its second batch records the graph and checks it
against the eager step. From then on the graph is replayed. Rehearsals and checks leave the gradients and the random
generator as they were, so the result of training does not depend on when they happen, or on whether a graph works.
"""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import cuda
from .gradients import GradientBuffer, gradients_set_aside

logger = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
# A step adds to the parameters' gradients, and returns the "loss" and any other values that it measures.
Step = Callable[[Tensors], Tensors]

# Some kernels add in a varying order, and half precision magnifies that. A fault or other dropout differs far more.
_OUTPUT_TOLERANCE = 0.01
_GRADIENT_TOLERANCE = 0.05


class RehearsalError(Exception):
    """The step failed even without a graph. Nothing has changed, so the caller can take another kind of step."""


class _Graph:
    """The step for one shape. A graph reads and writes fixed addresses, so it has its own inputs and outputs."""

    def __init__(self, first_inputs: Tensors) -> None:
        self.inputs = _copies(first_inputs)
        self.outputs: Tensors = {}
        self.recording: Any = None
        self.is_trusted = False

    def replay(self, inputs: Tensors) -> Tensors:
        for name, x in inputs.items():
            self.inputs[name].copy_(x)
        self.recording.replay()
        return _copies(self.outputs)


class StepGraphs:
    """The graphs of one run.

    Args:
        parameters: Those that train.
        may_overflow: Whether gradients are sometimes infinite by design, as under fp16's gradient scaler.

    Attributes:
        gradients: The buffer of the parameters that get a gradient, once a rehearsal has shown which do.
        replays: The number of steps that a graph has taken.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], may_overflow: bool) -> None:
        self.parameters = parameters
        self.may_overflow = may_overflow
        self.gradients: GradientBuffer | None = None
        self.replays = 0
        self._is_stopped = False
        self._recorder: cuda.Recorder | None = None
        self._graphs: dict[Hashable, _Graph] = {}

    def run(self, step: Step, inputs: Tensors, constants: Hashable) -> Tensors:
        """Return `step(inputs)`, from a graph if there is a trusted one.

        Args:
            constants: Any Python values that the step reads and that vary. Each gets graphs of its own.
        """
        key = (constants, *((name, x.shape, x.dtype) for name, x in inputs.items()))
        is_trusted = not self._is_stopped and self._advance(key, step, inputs)
        if self.gradients is not None:
            self.gradients.attach()
        if not is_trusted:
            return step(inputs)
        self.replays += 1
        return self._graphs[key].replay(inputs)

    def stop(self) -> None:
        """Free all graphs, and run every later step eagerly."""
        self._is_stopped = True
        self._graphs.clear()
        self._recorder = None

    def _advance(self, key: Hashable, step: Step, inputs: Tensors) -> bool:
        """Bring a shape one stage nearer to replay, and return whether its graph is trusted."""
        if key not in self._graphs:
            try:
                self._rehearse(step, inputs)
                self._graphs[key] = _Graph(inputs)
            except Exception as error:
                self.stop()
                raise RehearsalError(_describe(error)) from error
        elif not self._graphs[key].is_trusted:
            try:
                self._record_and_check(self._graphs[key], step, inputs)
            except Exception as error:
                self.stop()
                logger.warning(f"Training goes on without CUDA graphs, which is slower: {_describe(error)}")
                return False
        return self._graphs[key].is_trusted

    def _rehearse(self, step: Step, inputs: Tensors) -> None:
        self._recorder = self._recorder or cuda.Recorder()
        with self._leaving_no_trace():
            outputs = self._recorder.rehearse(lambda: step(inputs))
            # The others must stay without a gradient, or the optimizer would apply weight decay to them.
            reached = [parameter for parameter in self.parameters if parameter.grad is not None]
            norm = nn.utils.get_total_norm([parameter.grad for parameter in reached if parameter.grad is not None])
            if not outputs["loss"].isfinite() or not (self.may_overflow or norm.isfinite()):
                raise FloatingPointError("The loss or its gradient is NaN or infinite.")
        self.gradients = self.gradients or GradientBuffer(reached)

    def _record_and_check(self, graph: _Graph, step: Step, inputs: Tensors) -> None:
        """Record on the shape's first batch and check on this one, so that nothing of a batch can be built in."""
        assert self._recorder is not None
        assert self.gradients is not None
        with self._leaving_no_trace():
            self.gradients.attach()
            if graph.recording is None:
                graph.recording, graph.outputs = self._recorder.record(lambda: step(graph.inputs))
            graph.is_trusted = self._check(graph, step, inputs, self.gradients.flat)
        if cuda.is_short_of_memory():
            raise MemoryError("The graphs would leave too little of the GPU's memory.")

    def _check(self, graph: _Graph, step: Step, inputs: Tensors, flat_gradient: Tensor) -> bool:
        """Raise if the graph differs from the eager step. Return False if this batch cannot tell."""
        state_before = cuda.random_state()
        expected = step(inputs)
        expected_state = cuda.random_state()
        expected_gradient = flat_gradient.clone()
        if self.may_overflow and not expected_gradient.norm().isfinite():
            return False

        cuda.set_random_state(state_before)
        outputs = graph.replay(inputs)
        added_gradient = flat_gradient.sub_(expected_gradient)

        for name in expected:
            _check_close(name, outputs[name], expected[name], _OUTPUT_TOLERANCE)
        _check_close("gradient", added_gradient, expected_gradient, _GRADIENT_TOLERANCE)
        if not torch.equal(cuda.random_state(), expected_state):
            raise ArithmeticError("A graph draws other random numbers than the eager step.")
        return True

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        state = cuda.random_state()
        try:
            with gradients_set_aside(self.parameters):
                yield
        finally:
            cuda.set_random_state(state)


def _check_close(name: str, value: Tensor, expected: Tensor, tolerance: float) -> None:
    is_close = torch.dist(value, expected) <= tolerance * expected.norm()  # NaN is close to nothing.
    if not is_close:
        raise ArithmeticError(f"A graph's {name} differs from the eager step's.")


def _copies(tensors: Tensors) -> Tensors:
    return {name: x.clone() for name, x in tensors.items()}


def _describe(error: Exception) -> str:
    """Return the first line of the error's message. CUDA's have several lines of general advice."""
    return str(error).partition("\n")[0] or type(error).__name__
