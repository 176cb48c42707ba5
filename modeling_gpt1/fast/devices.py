"""Moves ids and masks between the host and a GPU.

Each value that Python reads from a GPU makes the host wait for it. So a forward pass fetches the ids and the
mask once, works out positions and indices on the host, and sends the results back without waiting.
"""

from typing import Any

import torch
from torch import Tensor
from transformers.utils import is_tracing

# Devices of this type get the CPU's own kernels. With another value, a CPU runs what a GPU would.
HOST_TYPE = "cpu"

# This name is private. On a torch that lacks it, the answer is always yes, and the plain operations run.
_functorch_is_active = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)


def in_torch_func() -> bool:
    """Return whether a `torch.func` transform, such as `vmap`, may be running."""
    return _functorch_is_active()


def is_eager(x: Tensor) -> bool:
    """Return whether Python may read the values of `x`: no compiler, exporter or `torch.func` is at work."""
    return not (torch.compiler.is_compiling() or is_tracing(x) or x.is_meta or in_torch_func())


def is_host(device: torch.device) -> bool:
    """Return whether a device should run the code that suits a CPU, and not that for a GPU."""
    return device.type == HOST_TYPE


def compute_dtype(x: Tensor) -> torch.dtype:
    """Return the precision in which a matrix product with `x` would run here."""
    device_type = x.device.type
    can_be_cast = x.dtype != torch.float64 and device_type != "meta"
    if can_be_cast and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return x.dtype


def to_host(*tensors: Tensor | None) -> list[Any]:
    """Fetch ids and masks in one transfer. Those that Python may not read stay where they are."""
    on_gpu = {}
    for index, x in enumerate(tensors):
        if x is not None and not x.is_cpu and is_eager(x):
            on_gpu[index] = x

    results = list(tensors)
    if on_gpu:
        joined = torch.cat([x.flatten().long() for x in on_gpu.values()]).cpu()
        parts = joined.split([x.numel() for x in on_gpu.values()])
        for (index, x), part in zip(on_gpu.items(), parts, strict=True):
            results[index] = part.view(x.shape).to(x.dtype)
    return results


def host_device(x: Tensor) -> torch.device:
    """Return the device on which `to_host` would leave `x`."""
    return torch.device("cpu") if is_eager(x) else x.device


def send(x: Tensor, device: torch.device) -> Tensor:
    """Move `x` to a device without waiting for the work that CUDA has queued."""
    return x.to(device, non_blocking=device.type == "cuda")
