"""Changes which devices the process seems to have: none but the CPU, or a GPU that the CPU plays."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from accelerate.state import AcceleratorState
from torch import Tensor
from torch.utils._pytree import tree_leaves
from transformers.utils import import_utils

from .model.stand_ins import HOST, FakeGPUs
from .training.replay.stand_ins import play_cuda_graphs

STAND_INS = ("cuda", "mps")
_CACHED_ANSWERS = (
    import_utils.is_torch_cuda_available,
    import_utils.is_torch_mps_available,
    import_utils.is_torch_bf16_gpu_available,
    import_utils.is_torch_tf32_available,
)


@contextmanager
def only_the_cpu():
    """Hide every GPU from torch, from the libraries, and from the programs that a test starts."""
    with _machine_with(None) as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@contextmanager
def stand_in_gpu(kind):
    """Play a machine with one GPU of a kind in `STAND_INS`, which the product and Trainer choose by themselves.

    It follows where each tensor is, and refuses what that GPU refuses. The arithmetic stays the CPU's.
    """
    gpu = _OneGPU(torch.device(kind, 0))
    with _machine_with(kind) as patch:
        _play_autocast(patch, kind)
        _play_generator(patch, kind, gpu)
        _play_loading(patch, gpu)
        _play_streams(patch)
        if kind == "cuda":
            _play_cuda(patch)
            gpu.graphs = play_cuda_graphs(patch).graphs
        else:
            _play_mps(patch)
        # On many CPUs, oneDNN's LSTM refuses the GPU's half precision.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), gpu:
            yield gpu


@contextmanager
def _machine_with(kind):
    accelerator = torch.device(kind) if kind else None
    _forget_the_devices()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: accelerator)
            patch.setattr(torch.accelerator, "is_available", lambda: kind is not None)
            patch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
            patch.setattr(torch.cuda, "device_count", lambda: int(kind == "cuda"))
            patch.setattr(torch.backends.mps, "is_available", _answering(kind == "mps"))
            patch.setattr(torch.mps, "is_available", lambda: kind == "mps")
            yield patch
    finally:
        _forget_the_devices()


def _answering(answer):
    """Return a function with a fixed answer. It has `__wrapped__`, which torch's compiler reads on import."""

    def function():
        return answer

    function.__wrapped__ = lambda: answer
    return function


def _forget_the_devices():
    AcceleratorState._reset_state(reset_partial_state=True)
    for function in _CACHED_ANSWERS:
        function.cache_clear()


class _OneGPU(FakeGPUs):
    """Adds what a whole run needs to `FakeGPUs`, and refuses NumPy's view of a GPU and float64 on MPS."""

    def __init__(self, device):
        super().__init__()
        self.device = device
        self.operations = set()

    def put(self, x, device):
        if device != HOST:
            if device.type == "mps" and x.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            self.places[x.untyped_storage()] = self.device
        return x

    def move(self, x, device, dtype, non_blocking):
        if device.type == "meta":
            return x.to(device, dtype)
        target = HOST if device.type == "cpu" else self.device
        return self.put(x.to(HOST, dtype, copy=self.place(x) != target), target)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__" and getattr(func.__self__, "__name__", "") in ("is_cuda", "is_mps"):
            return func.__self__.__name__ == f"is_{self.place(args[0]).type}"
        if name in ("numpy", "__array__") and self.place(args[0]) != HOST:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if name == "pin_memory":
            return args[0]
        if name == "copy_":  # It copies between any two devices.
            return func(*args, **kwargs)
        if name == "type_as":
            return self.move(args[0], self.place(args[1]), args[1].dtype, non_blocking=False)
        if name in ("to", "cpu", "device", "_parse_to", "__set__"):
            return super().__torch_function__(func, types, args, kwargs)

        kwargs.pop("pin_memory", None)
        device = kwargs.get("device")
        if device is not None and torch.device(device).type == self.device.type:
            return self.put(func(*args, **kwargs | {"device": HOST}), self.device)
        result = super().__torch_function__(func, types, args, kwargs)
        places = {self.place(x) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        if self.device in places and device is None:
            self.operations.add(name)
            for output in tree_leaves(result):
                if isinstance(output, Tensor):
                    self.put(output, self.device)
        return result


def _play_autocast(patch, kind):
    """Half precision on the GPU becomes half precision on the CPU."""
    construct = torch.autocast.__init__
    is_enabled = torch.is_autocast_enabled
    get_dtype = torch.get_autocast_dtype

    def real(device_type):
        return "cpu" if device_type == kind else device_type

    def construct_on_the_cpu(self, device_type, *args, **kwargs):
        construct(self, real(device_type), *args, **kwargs)

    patch.setattr(torch.autocast, "__init__", construct_on_the_cpu)
    patch.setattr(torch, "is_autocast_enabled", lambda device_type="cuda": is_enabled(real(device_type)))
    patch.setattr(torch, "get_autocast_dtype", lambda device_type: get_dtype(real(device_type)))


def _play_generator(patch, kind, gpu):
    """Give the GPU a random state of its own, which can be seeded, saved and restored. Nothing draws from it."""
    generator = torch.Generator()
    for module in (torch.cuda, torch.cuda.random) if kind == "cuda" else (torch.mps,):
        patch.setattr(module, "manual_seed", generator.manual_seed)
        patch.setattr(module, "manual_seed_all", generator.manual_seed, raising=False)
        patch.setattr(module, "get_rng_state", lambda device=None: generator.get_state())
        patch.setattr(module, "set_rng_state", lambda state, device=None: generator.set_state(state))
    gpu.generator = generator

    real_generator = torch.Generator

    class OnTheCPU(type):
        def __call__(cls, device="cpu"):
            return real_generator()

        def __instancecheck__(cls, instance):
            return isinstance(instance, real_generator)

    patch.setattr(torch, "Generator", OnTheCPU("Generator", (), {}))


def _play_loading(patch, gpu):
    """`torch.load` puts tensors on a device without any call that the stand-in sees."""
    load = torch.load

    def load_and_place(file, map_location=None, **options):
        loaded = load(file, map_location="cpu", **options)
        if map_location is not None:
            for x in tree_leaves(loaded):
                if isinstance(x, Tensor):
                    gpu.put(x, torch.device(map_location))
        return loaded

    patch.setattr(torch, "load", load_and_place)


def _play_streams(patch):
    """The work of a stand-in is done as soon as it is queued."""

    class Event:
        def __init__(self, *args, **kwargs):
            pass

        def record(self, stream=None):
            pass

        def synchronize(self):
            pass

        def query(self):
            return True

    patch.setattr(torch, "Event", Event)
    patch.setattr(torch.accelerator, "current_stream", lambda device=None: SimpleNamespace(is_capturing=lambda: False))


def _play_cuda(patch):
    """Answer as an H100 does."""
    properties = SimpleNamespace(name="Stand-in", major=9, minor=0, total_memory=80 * 2**30)
    answers = {
        "current_device": 0,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "max_memory_allocated": 0,
        "max_memory_reserved": 0,
    }
    for name in ("_lazy_init", "empty_cache", "reset_peak_memory_stats", "set_device", "synchronize"):
        answers[name] = None
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    patch.setattr(torch.cuda, "_exchange_device", lambda index: 0)
    patch.setattr(torch.cuda, "_maybe_exchange_device", lambda index: 0)


def _play_mps(patch):
    patch.setattr(torch.backends.mps, "is_built", lambda: True)
    patch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: True)
    patch.setattr(torch.mps, "device_count", lambda: 1)
    for name in ("clear_graph_cache", "empty_cache", "synchronize"):
        patch.setattr(torch.mps, name, lambda: None, raising=False)
