"""FSDP2 and DeepSpeed train as one plain process does. Real processes stand in for the GPUs."""

import importlib.util
import json
import os
import shutil

import pytest
from accelerate import Accelerator
from torch.distributed.fsdp import FSDPModule

from ..processes import run_processes
from ..tiny import ROOT, assert_same_weights, read_json, weights
from . import stand_ins
from .launches import STABLE_ADAM, TERMINATED, as_command, as_script, assert_same_scores, call_before, launch

pytestmark = pytest.mark.cpu
needs_deepspeed = pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="deepspeed is not installed")

# `accelerate launch --use_fsdp --fsdp_version 2` sets these by default.
FSDP_ENVIRONMENT = {
    "ACCELERATE_USE_FSDP": "true",
    "FSDP_VERSION": "2",
    "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
    "FSDP_RESHARD_AFTER_FORWARD": "true",
    "FSDP_STATE_DICT_TYPE": "SHARDED_STATE_DICT",
    "FSDP_CPU_RAM_EFFICIENT_LOADING": "true",
}
SHARED = ["--total_batch_size", "4", "--max_grad_norm", "0.5", *STABLE_ADAM]
ACCUMULATION = ["--per_device_train_batch_size", "1", "--gradient_accumulation_steps", "2"]


def deepspeed_flags(stage, gathers_on_save=True):
    """Return the smallest possible config, so that everything else must come from the recipe."""
    zero = {"stage": stage, "stage3_gather_16bit_weights_on_model_save": gathers_on_save}
    return ["--deepspeed", json.dumps({"train_micro_batch_size_per_gpu": "auto", "zero_optimization": zero})]


FLAGS_BY_METHOD = {
    "accelerate launch": [],
    "--fsdp": ["--fsdp", "full_shard"],
    "ZeRO-2": deepspeed_flags(2),
    "ZeRO-3": deepspeed_flags(3),
}
each_method = pytest.mark.parametrize(
    "method",
    [
        "accelerate launch",
        "--fsdp",
        pytest.param("ZeRO-2", marks=needs_deepspeed),
        pytest.param("ZeRO-3", marks=needs_deepspeed),
    ],
)


def run_sharded(method, function, argv, trains=True):
    assert run_processes(2, checking_sharding, method, function, argv, trains) == [0, 0]


def checking_sharding(method, function, argv, trains):
    stand_ins.launched_gpus()
    if method == "accelerate launch":
        os.environ.update(FSDP_ENVIRONMENT)
    checks = []

    def check(accelerator):
        model = accelerator._models[0]
        if method.startswith("ZeRO"):
            is_sharded = f"ZeRO-{int(model.zero_optimization_stage())}" == method
        else:
            is_sharded = isinstance(model.model.layers[0], FSDPModule)
        checks.append(is_sharded and accelerator.num_processes == 2)

    call_before(Accelerator, "backward", check)
    function([*argv, *FLAGS_BY_METHOD[method], *ACCUMULATION])
    assert all(checks)
    assert bool(checks) == trains


@pytest.fixture(scope="module")
def commands(base, book, configs, data_dir):
    """Each ends with --output_dir."""
    new_model = f"--tokenizer {base} --config {configs['plain']}"
    lines = {
        "pretrain": f"pretrain --corpus {book} {new_model} --max_steps 4 --warmup_steps 1",
        "finetune": f"finetune --task race --model {base} --data_dir {data_dir} --max_steps 4",
        "adapt": f"pretrain --corpus {book} --model {base} --recipe adapt --max_steps 2",
    }
    return {kind: [*line.split(), "--save_steps", "2", *SHARED, "--output_dir"] for kind, line in lines.items()}


@pytest.fixture(scope="module")
def plain(commands, tmp_path_factory):
    """The folders of the same runs in one process."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("pretrain", "finetune")}
    for kind, folder in folders.items():
        as_command([*commands[kind], folder])
    return folders


def remove_results(folder):
    (folder / "model.safetensors").unlink()
    (folder / "all_results.json").unlink()


def assert_same_run(folder, reference):
    assert "lm_head.weight" not in weights(folder)
    assert_same_weights(folder, reference, atol=1e-5)
    assert_same_scores(reference, folder)
    assert read_json(folder / "config.json") == read_json(reference / "config.json")


@each_method
@pytest.mark.parametrize("kind", ["pretrain", "finetune"])
def test_a_sharded_run_resumes_and_leaves_the_model_of_one_process(kind, method, commands, plain, tmp_path):
    argv = [*commands[kind], tmp_path]
    run_sharded(method, as_command, argv)
    assert_same_run(tmp_path, plain[kind])

    # The run was interrupted halfway.
    remove_results(tmp_path)
    shutil.rmtree(tmp_path / "checkpoint-4")
    run_sharded(method, as_command, argv)
    assert_same_run(tmp_path, plain[kind])

    # The run was interrupted after its last checkpoint.
    remove_results(tmp_path)
    run_sharded(method, as_command, argv, trains=False)
    assert_same_run(tmp_path, plain[kind])


def test_the_default_recipe_under_fsdp_calibrates_the_whole_model(base, classifier, tmp_path):
    table = classifier.with_name("train.csv")
    argv = ["finetune", "--train_file", table, "--model", base, "--max_steps", 4, *SHARED, "--output_dir"]
    as_command([*argv, tmp_path / "plain"])
    run_sharded("--fsdp", as_command, [*argv, tmp_path / "sharded"])
    assert_same_weights(tmp_path / "sharded", tmp_path / "plain", atol=1e-3)
    assert not any(path.is_dir() for path in (tmp_path / "sharded").iterdir())


def test_fsdp_in_bf16_saves_fp32_weights_near_those_of_fp32(commands, plain, tmp_path):
    run_sharded("accelerate launch", as_command, [*commands["pretrain"], tmp_path, "--bf16"])
    assert_same_weights(tmp_path, plain["pretrain"], atol=2e-3)


@each_method
def test_adapting_that_does_not_help_gives_back_the_whole_starting_model(method, commands, base, tmp_path):
    run_sharded(method, as_command, [*commands["adapt"], tmp_path, "--learning_rate", 30])
    assert_same_weights(tmp_path, base)


@needs_deepspeed
def test_zero_3_that_would_save_no_model_is_refused(commands, tmp_path):
    argv = [*commands["pretrain"], tmp_path / "run", *deepspeed_flags(3, gathers_on_save=False), *ACCUMULATION]
    assert launch(2, argv, stand_in=stand_ins.launched_gpus, log=tmp_path / "log") == [1, 1]
    assert "ZeRO-3 saves no model" in (tmp_path / "log").read_text()


def test_fsdp_resumes_on_another_number_of_processes_but_not_unsharded(gpt1, commands, plain, monkeypatch, tmp_path):
    argv = [*commands["pretrain"], tmp_path]
    with monkeypatch.context() as patch:
        for name, value in FSDP_ENVIRONMENT.items():
            patch.setenv(name, value)
        assert launch(4, argv, signal_in=1, stand_in=stand_ins.launched_gpus) == [TERMINATED] * 4
        assert launch(2, argv, stand_in=stand_ins.launched_gpus) == [0, 0]
    assert read_json(tmp_path / "run.json")["earlier_setups"][0]["until_step"] == 1
    assert_same_weights(tmp_path, plain["pretrain"], atol=1e-5)
    assert "sharding was 'FSDP2 with SHARDED_STATE_DICT', now None" in gpt1(*argv, fails=True)


def test_the_accelerate_example_under_fsdp_trains_as_one_process(commands, plain, monkeypatch, tmp_path):
    argv = [ROOT / "examples/pretraining_accelerate.py", *commands["pretrain"][1:], tmp_path]
    monkeypatch.setenv("FSDP_TRANSFORMER_CLS_TO_WRAP", "GPT1Block")  # fsdp.yaml says the same.
    run_sharded("accelerate launch", as_script, argv)
    assert_same_weights(tmp_path, plain["pretrain"], atol=1e-5)
