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

from benchmarks import gpu, gpu_checks, gpu_timing
from benchmarks.gpu_contenders import Peer, make_trainer
from benchmarks.gpu_setup import DATA_LIBRARIES, MODELS, Setup, random_batch, random_examples
from modeling_gpt1.fast import loss
from modeling_gpt1.training.finetuning.head_trainer import HeadTrainer

from .model.stand_ins import FakeGPUs, play_flash_attention
from .tiny import ROOT, read_json
from .training.replay.stand_ins import Graph, replay_on_the_cpu

pytestmark = pytest.mark.cpu

FLAGS = ["--device", "cpu", "--size", "tiny", "--steps", "1"]
TINY = Setup("cpu", "tiny", "bfloat16", "none", blocks=2, steps=1)


def test_the_command_needs_only_torch_transformers_accelerate_and_pytest(tmp_path):
    absent = [*DATA_LIBRARIES, "evaluate", "peft", "pyarrow", "scipy", "threadpoolctl"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    flags = [*FLAGS, "--only", "tests", "checks", "pretraining", "sst2", "command", "--compiler", "aot_eager"]
    command = [sys.executable, "-m", "benchmarks.gpu", *flags, "--output_dir", tmp_path]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(tmp_path)}
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    results = read_json(tmp_path / "gpu.json")["results"]
    assert all(result.get("passed") or "needs CUDA" in result["skipped"] for result in results["checks"].values())
    for contender in ("ours_in_stock_trainer", "ours_without_graphs", "ours"):
        assert {"times_OpenAIGPT", "times_GPT2"} <= results["sst2"][contender].keys()
    assert [result["compiled"] for result in results["pretraining"].values()] == [False, True, True]
    assert results["tests"]["pytest"]["passed"]
    assert "| sst2 | ours | " in (tmp_path / "gpu.md").read_text()
    assert "datasets" in results["command"]["finetune"]["skipped"]


def test_ours_trains_as_the_plain_call_does(tmp_path):
    config = TINY.config()
    trainer = make_trainer(TINY, "ours", "sst2", config, random_examples("sst2", config, 9), output_dir=tmp_path)
    assert type(trainer) is HeadTrainer
    assert trainer.class_weights[0] != trainer.class_weights[1]


def test_the_whole_command_is_timed(monkeypatch):
    monkeypatch.chdir(ROOT)
    result = gpu_timing.time_command(TINY)
    assert result["updates"] == 3
    assert result["seconds"] > result["seconds_in_trainer"]


def test_a_fault_fails_the_command_and_the_rest_still_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "CHECKS", [gpu_checks.equals_the_cpu])
    monkeypatch.setattr("modeling_gpt1.fast.plans.pack", lambda *_: 1 / 0)
    assert gpu.main([*FLAGS, "--only", "checks", "pretraining", "--output_dir", str(tmp_path)]) == 1
    assert "FAILED. error: ZeroDivisionError" in capsys.readouterr().out
    assert read_json(tmp_path / "gpu.json")["results"]["pretraining"]["ours"]["tokens_per_second"] > 0


def test_ours_replays_graphs_and_the_eager_contender_does_not(monkeypatch):
    card = replay_on_the_cpu(monkeypatch)
    gpu_timing.time_training(TINY, "sst2", "ours_without_graphs", peak=1.0)
    assert not card.graphs
    # The first batch of a shape only rehearses.
    assert gpu_timing.time_training(TINY, "sst2", "ours", peak=1.0)["share_replayed"] == 2 / 3


def test_a_graph_that_goes_wrong_after_the_trainers_own_check_is_found(monkeypatch):
    monkeypatch.setattr(gpu_checks, "_UPDATES", 4)
    replay_on_the_cpu(monkeypatch)
    assert gpu_checks.replay_follows_eager(TINY)["passed"]

    replay = Graph.replay
    replayed = set()

    def replay_only_once(graph):
        if graph not in replayed:
            replayed.add(graph)
            replay(graph)

    monkeypatch.setattr(Graph, "replay", replay_only_once)
    result = gpu_checks.replay_follows_eager(TINY)
    assert result["replayed_steps"] > 0
    assert not result["passed"]


def test_a_wrong_product_in_half_precision_is_found(monkeypatch):
    linear = loss.linear

    def doubled_under_autocast(*args):
        factor = 2 if torch.is_autocast_enabled("cpu") else 1
        return factor * linear(*args)

    monkeypatch.setattr(loss, "linear", doubled_under_autocast)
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
    monkeypatch.setattr(gpu_checks, "_UPDATES", 4)
    monkeypatch.setattr(Trainer, lost, lambda *_: None)
    assert gpu_checks.learns_and_resumes(TINY)["drift"] > 0.01


@pytest.mark.parametrize("workload", ["story_cloze", "rte", "sst2", "race"])
def test_the_peer_computes_our_loss(workload, tmp_path):
    config = TINY.config(**dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop", "classifier_dropout"), 0.0))
    peer = Peer("OpenAIGPT", workload, config).eval()
    batch = random_batch(workload, config, 5, "cpu")
    peer.language_model.save_pretrained(tmp_path)
    ours = MODELS[workload].from_pretrained(tmp_path, config=config).train()
    peer.classifier = ours.classifier
    torch.testing.assert_close(ours(**batch).loss, peer(**batch)["loss"])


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


def test_without_a_gpu_the_command_says_how_to_try_it(capsys):
    with pytest.raises(SystemExit):
        gpu.main([])
    assert "--device cpu --size tiny" in capsys.readouterr().err
