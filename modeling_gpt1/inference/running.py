"""What every use of a loaded model needs: no dropout, its inputs on the right device, and perhaps a seed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch a model to evaluation mode, and afterwards give each of its modules its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def input_device(model: Any) -> torch.device:
    """Return the device for a model's inputs."""
    if model.device.type == "meta":  # The weights are offloaded, and Accelerate moves the inputs itself.
        return torch.device("cpu")
    return model.device


@contextmanager
def seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    """Seed the random numbers of the CPU and of one device, and afterwards give both their states back.

    `torch.manual_seed` would seed every GPU, and `fork_rng` by itself would start CUDA on each of them.
    """
    if seed is None:
        yield
        return
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            state = torch.Generator(gpu).manual_seed(seed).get_state()
            torch.get_device_module(gpu).set_rng_state(state, gpu)
        yield


def first_output(outputs: Any) -> torch.Tensor:
    """Return the logits of a call without labels, however a user's own head packs them."""
    if isinstance(outputs, Mapping):
        return outputs["logits"] if "logits" in outputs else next(iter(outputs.values()))
    return outputs[0] if isinstance(outputs, tuple) else getattr(outputs, "logits", outputs)
