"""CUDA graphs, played by the CPU. They say nothing about CUDA's own kernels, streams or memory."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from modeling_gpt1.fast import devices
from modeling_gpt1.training.replay import cuda

_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal"}


@contextmanager
def _unobserved():
    with torch.no_grad(), torch._C.DisableTorchFunction():
        yield


class RefusingToWait(TorchDispatchMode):
    """Raises at an operation for which the host would wait for the GPU."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        selects_by_mask = name == "index" and any(x is not None and x.dtype == torch.bool for x in args[1])
        copies_to_gpu = name == "lift_fresh" and args[0].ndim > 0
        if selects_by_mask or copies_to_gpu or name in _WAITING:
            raise RuntimeError("called a synchronizing CUDA operation")
        with torch._C.DisableTorchFunction():
            return func(*args, **(kwargs or {}))


class Graph(TorchDispatchMode):
    """Records the dispatched operations once, and replays them on the same memory with the same Python values.

    As on a GPU, recording changes no tensor and draws no random number, and leaves the outputs without values.
    """

    def __init__(self):
        super().__init__()
        self.operations = []
        self.overwritten = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():  # A stand-in GPU has checked the devices already.
            return self._record(func, args, kwargs or {})

    def _record(self, func, args, kwargs):
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        for argument, value in zip(func._schema.arguments, args, strict=False):
            if argument.alias_info is not None and argument.alias_info.is_write:
                self.overwritten += [(x.detach(), x.clone()) for x in tree_leaves(value)]
        result = func(*args, **kwargs)
        self.operations.append((func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))))
        return result

    @_unobserved()
    def undo(self):
        for x, earlier in reversed(self.overwritten):
            x.data.copy_(earlier)
        for func, _, _, result in self.operations:
            if not func._schema.is_mutable:
                tree_map_only(Tensor, _spoil, result)

    @_unobserved()
    def replay(self):
        for func, args, kwargs, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(old, Tensor):
                    old.data.copy_(new)


def _spoil(x):
    if x.is_floating_point():
        x.data.fill_(torch.nan)


class Card:
    """What a test can see and change of the GPU that `play_cuda_graphs` plays."""

    def __init__(self):
        self.graphs = []
        self.free_memory = 2**36
        self.is_recording = False
        self.generator_is_broken = False
        self.recordings_until_one_breaks = None
        self._refusing = None

    @contextmanager
    def record(self, graph, pool, stream, capture_error_mode):
        random_state = torch.get_rng_state()
        self.is_recording = True
        try:
            with graph, RefusingToWait():
                yield
        finally:
            self.is_recording = False
            graph.undo()
            torch.set_rng_state(random_state)
        if len(self.graphs) == self.recordings_until_one_breaks:
            self.generator_is_broken = True
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture\nSome advice.")
        self.graphs.append(graph)

    def set_sync_debug_mode(self, mode):
        if mode == "error":
            self._refusing = RefusingToWait().__enter__()
        else:
            self._refusing.__exit__(None, None, None)

    def set_random_state(self, state):
        if self.generator_is_broken:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        torch.set_rng_state(state)

    def repair_generator(self, state):
        self.generator_is_broken = False


def replay_on_the_cpu(patch):
    """Make a trainer on the CPU take the GPU's code and replay graphs."""
    patch.setattr(cuda, "has_graphs", lambda device: True)
    patch.setattr(devices, "HOST_TYPE", "none")
    return play_cuda_graphs(patch)


def play_cuda_graphs(patch):
    """Play the parts of `torch.cuda` that replay uses. Dropout draws from the CPU's generator, so that is restored."""
    card = Card()
    stream = SimpleNamespace(wait_stream=lambda other: None)
    generator = SimpleNamespace(clone_state=torch.get_rng_state, graphsafe_set_state=card.repair_generator)
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": card.record,
        "graph_pool_handle": lambda: (0, 1),
        "is_current_stream_capturing": lambda: card.is_recording,
        "Stream": lambda *_, **__: stream,
        "current_stream": lambda *_: stream,
        "stream": nullcontext,
        "current_device": lambda: 0,
        "default_generators": [generator],
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": card.set_sync_debug_mode,
        "mem_get_info": lambda *_: (card.free_memory, 2**37),
        "memory_reserved": lambda *_: 2**30,
    }
    for name, stand_in in stand_ins.items():
        patch.setattr(torch.cuda, name, stand_in)
    patch.setattr(cuda, "random_state", torch.get_rng_state)
    patch.setattr(cuda, "set_random_state", card.set_random_state)
    return card
