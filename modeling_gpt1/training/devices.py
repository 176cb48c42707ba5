"""What the card can do, and what the launcher asks of it."""

import importlib.util
import os
import shutil

import torch
from accelerate import DistributedType
from accelerate.utils import parse_flag_from_env
from transformers import TrainingArguments


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def cpu_has_bf16() -> bool:
    """In hardware. torch 2.9 cannot tell."""
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def has_bf16() -> bool:
    """In hardware. Older cards emulate it, more slowly than they compute in fp32."""
    return torch.cuda.is_bf16_supported(including_emulation=False)


def default_precision(on_cuda: bool) -> str:
    """In Accelerate's words. `accelerate launch` says "no" when it was told nothing, so that is no request."""
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked not in ("no", "bf16", "fp16"):
        raise ValueError(f"The launcher's mixed_precision is bf16 or fp16 here, not {asked}.")
    if asked != "no":
        return asked
    return ("bf16" if has_bf16() else "fp16") if on_cuda else "no"


def can_compile() -> bool:
    """Inductor needs Triton, which needs compute capability 7, and a C compiler for its launchers."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return bool(importlib.util.find_spec("triton")) and has_compiler and torch.cuda.get_device_capability()[0] >= 7


def device_name(args: TrainingArguments) -> str:
    return torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else args.device.type


def sharder(args: TrainingArguments) -> str | None:
    """The library that is to shard the training, by a flag or by `accelerate launch`."""
    if args.deepspeed or parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        return "DeepSpeed"
    return "FSDP" if args.fsdp or parse_flag_from_env("ACCELERATE_USE_FSDP") else None


def check_launch(args: TrainingArguments) -> None:
    """Raise where Accelerate would silently do something else."""
    if args.world_size == 1 and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise ValueError(f"The launcher's processes cannot work together on {args.device}. Start one, or --use_cpu.")
    is_on_launched_gpus = args.distributed_state.distributed_type not in (DistributedType.NO, DistributedType.MULTI_CPU)
    if sharder(args) and not is_on_launched_gpus:
        raise ValueError(f"{sharder(args)} needs GPUs, and a launcher such as torchrun. Here it would shard nothing.")
