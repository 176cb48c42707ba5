"""FSDP2 and DeepSpeed on two real processes, which stand in for GPUs, against one plain process."""

import importlib.util
import json
import os
import shutil

import pytest
import torch
from accelerate import Accelerator
from torch.distributed.fsdp import FSDPModule

from ..processes import run_processes
from ..tiny import ROOT, assert_same_weights, read_json, weights
from . import stand_ins
from .test_distributed import as_command, as_script, assert_same_scores
from .test_preemption import TERMINATED, command

# What `accelerate launch --use_fsdp --fsdp_version 2` sets, with its defaults.
FSDP = {
    "ACCELERATE_USE_FSDP": "true",
    "FSDP_VERSION": "2",
    "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
    "FSDP_RESHARD_AFTER_FORWARD": "true",
    "FSDP_STATE_DICT_TYPE": "SHARDED_STATE_DICT",
    "FSDP_CPU_RAM_EFFICIENT_LOADING": "true",
}
BATCH = "--total_batch_size 4 --learning_rate 1e-2 --adam_epsilon 1e-2 --max_grad_norm 0.5"
HALVES = ["--per_device_train_batch_size", "1", "--gradient_accumulation_steps", "2"]
needs_deepspeed = pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="deepspeed is not installed")
pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="the stand-in is for a machine with no GPU")


def zero(stage, **options):
    """The least that a config can say: the rest must come from the recipe."""
    options = {"stage": stage, "stage3_gather_16bit_weights_on_model_save": True} | options
    return ["--deepspeed", json.dumps({"train_micro_batch_size_per_gpu": "auto", "zero_optimization": options})]


WAYS = {"accelerate launch": [], "--fsdp": ["--fsdp", "full_shard"], "ZeRO-2": zero(2), "ZeRO-3": zero(3)}
each_way = pytest.mark.parametrize(
    "way", [pytest.param(way, marks=[needs_deepspeed] * way.startswith("ZeRO")) for way in WAYS]
)


def sharded(way, function, argv, trains=True):
    stand_ins.launched_gpus()
    os.environ |= FSDP if way == "accelerate launch" else {}
    seen, backward = set(), Accelerator.backward

    def watching(self, *args, **kwargs):
        model = self._models[0]
        stage = model.zero_optimization_stage() if way.startswith("ZeRO") else None
        seen.add((self.num_processes, stage or isinstance(model.model.layers[0], FSDPModule)))
        backward(self, *args, **kwargs)

    Accelerator.backward = watching
    function([*argv, *WAYS[way], *HALVES])
    assert seen == ({(2, int(way[-1]) if way.startswith("ZeRO") else True)} if trains else set())


@pytest.fixture(scope="module")
def commands(base, book, configs, data_dir):
    each = {
        "pretrain": f"pretrain --corpus {book} --tokenizer {base} --config {configs['plain']} --max_steps 4 "
        "--warmup_steps 1 --save_steps 2",
        "finetune": f"finetune --task race --model {base} --data_dir {data_dir} --max_steps 4 --save_steps 2",
        "adapt": f"pretrain --corpus {book} --model {base} --recipe adapt --max_steps 2 --save_steps 2",
    }
    return {name: f"{text} {BATCH} --output_dir".split() for name, text in each.items()}


@pytest.fixture(scope="module")
def plain(commands, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("pretrain", "finetune")}
    for kind, folder in folders.items():
        as_command([*commands[kind], str(folder)])
    return folders


def unfinish(folder, *checkpoints):
    for name in ("model.safetensors", "all_results.json"):
        (folder / name).unlink()
    for name in checkpoints:
        shutil.rmtree(folder / name)


@each_way
@pytest.mark.parametrize("kind", ["pretrain", "finetune"])
def test_a_sharded_run_resumes_and_leaves_the_model_of_one_process(kind, way, commands, plain, tmp_path):
    argv = [*commands[kind], str(tmp_path)]
    for removed in (None, ["checkpoint-4"], []):  # a new run, one that was half done, and one that had only to finish
        if removed is not None:
            unfinish(tmp_path, *removed)
        assert run_processes(2, sharded, way, as_command, argv, removed != []) == [0, 0]
        assert "lm_head.weight" not in weights(tmp_path)
        assert_same_weights(tmp_path, plain[kind], atol=1e-5)
        assert_same_scores([plain[kind], tmp_path])
        assert read_json(tmp_path / "config.json") == read_json(plain[kind] / "config.json")


def test_the_default_recipe_under_fsdp_calibrates_the_whole_model(base, classifier, tmp_path):
    table = classifier.with_name("train.csv")
    argv = f"finetune --train_file {table} --model {base} --max_steps 4 {BATCH} --output_dir".split()
    as_command([*argv, str(tmp_path / "plain")])
    assert run_processes(2, sharded, "--fsdp", as_command, [*argv, str(tmp_path / "sharded")]) == [0, 0]
    assert_same_weights(tmp_path / "sharded", tmp_path / "plain", atol=1e-3)
    assert not [path for path in (tmp_path / "sharded").iterdir() if path.is_dir()]


def test_fsdp_in_bf16_saves_fp32_weights_near_those_of_fp32(commands, plain, tmp_path):
    argv = [*commands["pretrain"], str(tmp_path), "--bf16"]
    assert run_processes(2, sharded, "accelerate launch", as_command, argv) == [0, 0]
    assert_same_weights(tmp_path, plain["pretrain"], atol=2e-3)


@each_way
def test_adapting_that_does_not_help_gives_back_the_whole_start(way, commands, base, tmp_path):
    argv = [*commands["adapt"], str(tmp_path), "--learning_rate", "30"]
    assert run_processes(2, sharded, way, as_command, argv) == [0, 0]
    assert_same_weights(tmp_path, base)


@needs_deepspeed
def test_zero_3_that_would_save_no_model_is_refused(commands, tmp_path):
    argv = [*commands["pretrain"], tmp_path / "run", *zero(3, stage3_gather_16bit_weights_on_model_save=False), *HALVES]
    assert run_processes(2, command, argv, None, stand_ins.launched_gpus, tmp_path / "log") == [1, 1]
    assert "ZeRO-3 saves no model" in (tmp_path / "log").read_text()


def test_fsdp_resumes_on_another_number_of_processes_but_not_unsharded(gpt1, commands, plain, monkeypatch, tmp_path):
    argv = [*commands["pretrain"], tmp_path]
    with monkeypatch.context() as patch:
        for name, value in FSDP.items():
            patch.setenv(name, value)
        assert run_processes(4, command, argv, 1, stand_ins.launched_gpus) == [TERMINATED] * 4
        assert run_processes(2, command, argv, None, stand_ins.launched_gpus) == [0, 0]
    assert read_json(tmp_path / "run.json")["earlier_setups"][0]["until_step"] == 1
    assert_same_weights(tmp_path, plain["pretrain"], atol=1e-5)
    assert "sharding was 'FSDP2 with SHARDED_STATE_DICT', now None" in gpt1(*argv, fails=True)


def test_the_accelerate_example_under_fsdp(commands, plain, monkeypatch, tmp_path):
    argv = [str(ROOT / "examples/pretraining_accelerate.py"), *commands["pretrain"][1:], str(tmp_path)]
    monkeypatch.setenv("FSDP_TRANSFORMER_CLS_TO_WRAP", "GPT1Block")  # as in fsdp.yaml
    assert run_processes(2, sharded, "accelerate launch", as_script, argv) == [0, 0]
    assert_same_weights(tmp_path, plain["pretrain"], atol=1e-5)
