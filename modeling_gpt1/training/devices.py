"""Finds out what the hardware can do, and what the launcher asks of it."""

import importlib.util
import os
import shutil

import torch
from transformers import TrainingArguments


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def device_name(args: TrainingArguments) -> str:
    """Return the GPU's model name, or the type of any other device."""
    if args.device.type == "cuda":
        return torch.cuda.get_device_name(args.device)
    return args.device.type


def cpu_has_bf16() -> bool:
    """Tell whether the CPU computes in bfloat16 in hardware."""
    if not hasattr(torch.cpu, "get_capabilities"):  # torch 2.9 cannot tell.
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def gpu_has_bf16() -> bool:
    """Tell whether the GPU has bfloat16 in hardware. Emulating it is slower than fp32."""
    return torch.cuda.is_bf16_supported(including_emulation=False)


def gpu_has_tf32() -> bool:
    """Tell whether the GPU has TF32, which NVIDIA introduced together with bfloat16."""
    is_nvidia = torch.version.cuda is not None
    return is_nvidia and gpu_has_bf16()


def reconcile_tf32_settings() -> None:
    """Give torch's older setting the value that transformers gave the newer. If they differ, reading either raises."""
    precision = {"tf32": "high", "ieee": "highest"}.get(torch.backends.fp32_precision)  # type: ignore[attr-defined]
    if precision:
        torch.set_float32_matmul_precision(precision)


def default_precision(on_cuda: bool) -> str:
    """Return "bf16", "fp16" or "no": the launcher's mixed precision, or else the device's best."""
    requested = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if requested in ("bf16", "fp16"):
        return requested
    # `accelerate launch` sets "no" when it was told nothing, so that is not a request for fp32.
    if requested != "no":
        raise ValueError(f"The launcher's mixed_precision must be bf16 or fp16, not {requested}.")
    if not on_cuda:
        return "no"
    return "bf16" if gpu_has_bf16() else "fp16"


def can_compile() -> bool:
    """Tell whether `torch.compile` has what it needs: Triton, a C compiler and compute capability 7."""
    has_triton = importlib.util.find_spec("triton") is not None
    has_compiler = bool(shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang"))
    return has_triton and has_compiler and torch.cuda.get_device_capability()[0] >= 7


def check_processes_joined(args: TrainingArguments) -> None:
    """Raise if a launcher started several processes, and Accelerate would let each of them train alone."""
    launched = int(os.environ.get("WORLD_SIZE", "1"))
    if launched > 1 and args.world_size == 1:
        raise ValueError(
            f"The launcher's processes cannot work together on {args.device}. Start only one, or pass --use_cpu."
        )
