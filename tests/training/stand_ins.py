"""Lets the real Trainer and Accelerate take a CPU for GPUs. The changes last, so call these in a process of its own."""

import os

import torch
from accelerate import Accelerator, DistributedType, PartialState
from transformers import training_args

from modeling_gpt1.training import devices


def two_gpus_and_no_launcher():
    devices.has_accelerator = lambda: True
    torch.cuda.device_count = lambda: 2


def launched_gpus():
    """Accelerate shards only what it takes for GPUs."""
    devices.has_accelerator = lambda: True
    training_args.is_torch_bf16_gpu_available = lambda: True
    os.environ.update(ACCELERATE_TORCH_DEVICE="cpu", DS_ACCELERATOR="cpu")
    PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_GPU)


def gpu_without_bf16():
    """On a CPU, Accelerate gives fp16 neither autocast nor a gradient scaler."""
    devices.has_accelerator = lambda: True
    devices.default_precision = lambda on_cuda: "fp16"
    construct = Accelerator.__init__

    def with_scaler(self, *args, **kwargs):
        construct(self, *args, **kwargs)
        if self.mixed_precision == "fp16":
            self.native_amp = True
            self.scaler = torch.amp.GradScaler("cpu", init_scale=256)

    Accelerator.__init__ = with_scaler
