"""What the GPU and the launcher change in the settings, and what they cannot do."""

import importlib.util
import shutil

import pytest
import torch
from accelerate import Accelerator

from modeling_gpt1.training import FinetuningArguments, PretrainingArguments

from ..processes import run_processes
from ..tiny import ROOT, assert_same_weights, read_json
from . import stand_ins
from .launches import STABLE_ADAM, as_command, as_script, call_before

pytestmark = pytest.mark.cpu


@pytest.fixture
def pretraining(base, book, configs):
    return f"--corpus {book} --tokenizer {base} --config {configs['plain']} --max_steps 3 --warmup_steps 1".split()


@pytest.fixture
def on_gpu(monkeypatch, tmp_path):
    """Builds `PretrainingArguments` as on a GPU with the given compute capability."""
    find_spec = importlib.util.find_spec

    def arguments(capability, triton=True, compiler=True, **given):
        def find_triton(name, *args):
            return triton if name == "triton" else find_spec(name, *args)

        monkeypatch.setattr(PretrainingArguments, "_on_cuda", True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (capability, 0))
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: capability >= 8)
        monkeypatch.setattr(importlib.util, "find_spec", find_triton)
        monkeypatch.setattr(shutil, "which", lambda _: compiler)
        return PretrainingArguments(tmp_path, tf32=False, **given)

    return arguments


@pytest.mark.parametrize(
    ("capability", "launcher", "given", "expected"),
    [
        (8, "no", {}, "bf16"),
        (7, "no", {}, "fp16"),
        (8, "no", {"fp16": True}, "fp16"),
        (7, "no", {"fp16": False}, "no"),
        (7, "no", {"bf16": False}, "no"),
        (8, "fp16", {}, "fp16"),
        (8, "bf16", {"bf16": False}, "no"),
    ],
)
def test_precision_follows_flags_then_launcher_then_gpu(capability, launcher, given, expected, on_gpu, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    args = on_gpu(capability, **given)
    assert (args.mixed_precision, args.bf16, args.fp16) == (expected, expected == "bf16", expected == "fp16")


def test_pre_training_compiles_only_where_triton_can(on_gpu):
    assert on_gpu(7).torch_compile
    assert not on_gpu(6).torch_compile
    assert not on_gpu(8, triton=None).torch_compile
    assert not on_gpu(8, compiler=None).torch_compile
    assert on_gpu(6, torch_compile=True).torch_compile


@pytest.mark.parametrize(
    ("processes", "batches"), [(3, (63, 33)), (5, (65, 30)), (6, (66, 30)), (7, (63, 35)), (8, (64, 32))]
)
def test_the_default_batch_is_the_nearest_that_divides(processes, batches, monkeypatch, warned, tmp_path):
    for kind, batch in zip((PretrainingArguments, FinetuningArguments), batches, strict=True):
        monkeypatch.setattr(kind, "world_size", processes)
        assert kind(tmp_path).per_device_train_batch_size * processes == batch
        assert any(f"so it is {batch}" in message for message in warned) == (processes != 8)
        with pytest.raises(ValueError, match="does not split"):
            kind(tmp_path, total_batch_size=4)


def on_two_gpus(function, argv):
    stand_ins.two_gpus_and_no_launcher()
    seen = set()

    def note_models(accelerator):
        names = [type(model).__name__ for model in accelerator._models]
        seen.add((accelerator.num_processes, *names))

    call_before(Accelerator, "backward", note_models)
    function(argv)
    assert seen == {(1, "GPT1ForCausalLM")}  # Trainer would not prepare a DataParallel, which then has no autocast.


@pytest.mark.parametrize(
    ("function", "start"), [(as_command, "pretrain"), (as_script, ROOT / "examples/pretraining_accelerate.py")]
)
def test_with_no_launcher_one_gpu_takes_the_whole_batch(function, start, gpt1, pretraining, tmp_path):
    flags = [*pretraining, "--total_batch_size", "4", *STABLE_ADAM]
    gpt1("pretrain", *flags, output_dir=tmp_path / "one")
    assert run_processes(1, on_two_gpus, function, [start, *flags, "--output_dir", tmp_path / "two"]) == [0]
    assert_same_weights(tmp_path / "one", tmp_path / "two", atol=1e-5)


def test_with_no_launcher_it_says_how_to_use_all(monkeypatch, warned, tmp_path):
    monkeypatch.setattr("modeling_gpt1.training.devices.has_accelerator", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert FinetuningArguments(tmp_path).train_batch_size == 32
    assert "torchrun --nproc_per_node 4" in warned[-1]


def test_the_launchers_precision_is_recorded(gpt1, pretraining, monkeypatch, tmp_path):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    gpt1("pretrain", *pretraining, total_batch_size=1, output_dir=tmp_path)
    assert read_json(tmp_path / "run.json")["settings"]["bf16"]


@pytest.mark.parametrize(
    ("flags", "environment", "message"),
    [
        ({"fp16": True}, {}, "needs a GPU"),
        ({"tf32": True}, {}, "requires Ampere"),
        ({"fsdp": "full_shard"}, {}, "FSDP needs GPUs"),
        ({}, {"ACCELERATE_USE_FSDP": "true"}, "FSDP needs GPUs"),
        ({}, {"ACCELERATE_MIXED_PRECISION": "fp8"}, "not fp8"),
        ({"fsdp_config": '{"version": 2}'}, {}, "needs --fsdp"),
        ({"ddp_backend": "gloo"}, {}, "needs several processes"),
        ({"ddp_timeout": 5}, {}, "needs several processes"),
        ({"ddp_bucket_cap_mb": 5}, {}, "needs several processes"),
        ({"enable_jit_checkpoint": True}, {}, "SIGTERM saves"),
        ({"accelerator_config": '{"split_batches": true}'}, {}, "which rows"),
    ],
)
def test_what_one_cpu_cannot_do_is_refused(flags, environment, message, gpt1, pretraining, monkeypatch, tmp_path):
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "false")  # so that what --fsdp sets is undone
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert message in gpt1("pretrain", *pretraining, **flags, output_dir=tmp_path, fails=True)
