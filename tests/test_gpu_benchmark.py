"""`benchmarks.gpu` at a tiny size on the CPU. No test looks at a speed."""

import argparse
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from transformers import Trainer

from benchmarks import gpu, gpu_checks
from benchmarks.gpu_setup import MODELS, Setup, our_loss, random_batch
from benchmarks.gpu_timing import CONTENDERS, Peer, distinct_tokens
from modeling_gpt1.model import loss_gpt1

from .model.stand_ins import FakeGPUs, play_flash_attention
from .tiny import ROOT, read_json

FLAGS = ["--device", "cpu", "--size", "tiny", "--steps", "1"]
TINY = Setup("cpu", "tiny", "bfloat16", "none", blocks=2, steps=1)
WITHOUT_EXTRAS = """
import runpy, sys
absent = "datasets evaluate sklearn scipy matplotlib pandas pyarrow openpyxl"
sys.modules.update(dict.fromkeys(absent.split()))
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def test_the_command_needs_only_torch_transformers_and_accelerate(tmp_path):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *FLAGS, "--compiler", "aot_eager", "--output_dir", tmp_path]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    report = read_json(tmp_path / "gpu.json")
    unproven = [name for name, result in report["checks"].items() if not result.get("passed")]
    assert unproven == ["flash_attention_follows_fp32", "waits_once_at_most"]
    for workload in MODELS:
        assert all(report["speed"][workload][contender]["times_stock"] > 0 for contender in CONTENDERS)
    assert [result["compiled"] for result in report["speed"]["pretraining"].values()] == [False, True, True]


def test_a_fault_fails_the_command_and_the_rest_still_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "CHECKS", [gpu_checks.equals_the_cpu, gpu_checks.attention_is_fused])
    monkeypatch.setattr("modeling_gpt1.model.packing_gpt1.Packing.pack", lambda *_: 1 / 0)
    assert gpu.main([*FLAGS, "--output_dir", str(tmp_path)]) == 1
    assert "FAILED. error: ZeroDivisionError" in capsys.readouterr().out
    assert read_json(tmp_path / "gpu.json")["speed"]["pretraining"]["modeling_gpt1"]["tokens_per_second"] > 0


def test_a_wrong_product_in_half_precision_is_found(monkeypatch):
    linear = loss_gpt1.linear

    def doubled_under_autocast(*args):
        factor = 2 if torch.is_autocast_enabled("cpu") else 1
        return factor * linear(*args)

    monkeypatch.setattr(loss_gpt1, "linear", doubled_under_autocast)
    assert not gpu_checks.half_follows_fp32(TINY)["passed"]


def test_unfused_attention_is_found():
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert not gpu_checks.attention_is_fused(TINY)["passed"]


@pytest.mark.filterwarnings("ignore:.*Disabling")  # autocast, for want of CUDA
def test_the_checks_that_need_cuda_run_on_stand_ins(monkeypatch):
    calls = play_flash_attention(monkeypatch)
    cards = FakeGPUs()
    setup = replace(TINY, device="cuda")

    def set_sync_debug_mode(mode):
        if mode == "default":
            for _ in cards.waits:
                warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        cards.waits.clear()

    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", set_sync_debug_mode)
    monkeypatch.setattr(gpu_checks, "is_flash_attn_2_available", lambda: True)
    with cards:
        assert gpu_checks.waits_once_at_most(setup) == {"passed": True, "pretraining": 0, "story_cloze": 1, "rte": 1}
        assert gpu_checks.flash_attention_follows_fp32(setup)["passed"]
    assert calls


@pytest.mark.parametrize("lost", ["_load_rng_state", "_load_optimizer_and_scheduler"])
def test_a_resumed_run_that_loses_some_state_is_found(lost, monkeypatch):
    monkeypatch.setattr(Trainer, lost, lambda *_: None)
    assert not gpu_checks.learns_and_resumes(TINY)["passed"]


@pytest.mark.parametrize("workload", ["story_cloze", "rte"])
def test_the_peer_computes_our_loss(workload, tmp_path):
    config = TINY.config(**dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop", "classifier_dropout"), 0.0))
    peer = Peer("OpenAIGPT", workload, config).eval()
    batch = random_batch(workload, config, examples=5, seed=0, device="cpu")
    peer.language_model.save_pretrained(tmp_path)
    ours = MODELS[workload].from_pretrained(tmp_path, config=config).train()
    peer.classifier = ours.classifier
    torch.testing.assert_close(our_loss(ours, workload, batch), peer(**batch))


def test_padding_and_a_repeated_context_are_not_counted():
    ids = torch.tensor([[[1, 2, 3, 4, 0], [1, 2, 5, 4, 6]]])
    assert distinct_tokens({"input_ids": ids, "attention_mask": (ids != 0).long()}) == 4 + 3


@pytest.mark.parametrize(
    ("major", "memory", "expected"),
    [(9, 85e9, ("bfloat16", "inductor", 64)), (7, 16e9, ("float16", "inductor", 8)), (6, 8e9, ("float16", "none", 4))],
)
def test_the_settings_follow_the_gpu(major, memory, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: SimpleNamespace(major=major, total_memory=memory))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: major >= 8)
    monkeypatch.setattr(gpu, "find_spec", lambda name: name)
    setup = gpu.choose_setup(argparse.Namespace(device="cuda", size="paper", compiler=None, batch_size=None, steps=1))
    assert (setup.precision, setup.compiler, setup.blocks) == expected


def test_without_a_gpu_the_command_says_how_to_try_it(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        gpu.main([])
    assert "--device cpu --size tiny" in capsys.readouterr().err
