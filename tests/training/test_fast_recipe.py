"""`gpt1 pretrain --recipe fast`."""

import signal

import pytest
import torch

from modeling_gpt1 import GPT1Config
from modeling_gpt1.training import FastArguments, GPT1Trainer, make_optimizer
from modeling_gpt1.training.optimizers import Muon

from ..processes import run_processes
from ..tiny import assert_same_weights, read_json, weights
from .test_distributed import as_command, compare
from .test_resume import command


@pytest.fixture
def flags(base, book, configs):
    shared = f"--corpus {book} --tokenizer {base} --config {configs['dropout']} --total_batch_size 4 --use_cpu"
    return [*shared.split(), "--max_steps", "30"]


@pytest.fixture
def fast(flags):
    return [*flags, "--recipe", "fast"]


def differ(first, second):
    return not torch.equal(*(weights(folder)["model.embed_tokens.weight"] for folder in (first, second)))


@pytest.mark.parametrize("config", ["dropout", "lstm"])
def test_it_learns_more_than_adam_does_in_as_many_updates(config, gpt1, flags, fast, configs, tmp_path):
    gpt1("pretrain", *fast, config=configs[config], output_dir=tmp_path / "fast")
    gpt1("pretrain", *flags, config=configs[config], learning_rate=1e-3, warmup_steps=2, output_dir=tmp_path / "paper")
    ours, papers = (read_json(tmp_path / name / "all_results.json")["eval_loss"] for name in ("fast", "paper"))
    assert ours < papers
    assert read_json(tmp_path / "fast/run.json")["settings"]["recipe"] == "fast"


def test_it_trains_without_dropout_and_saves_the_rates_for_fine_tuning(gpt1, fast, configs, tmp_path):
    gpt1("pretrain", *fast, output_dir=tmp_path / "default")
    gpt1("pretrain", *fast, config=configs["plain"], output_dir=tmp_path / "plain")
    assert_same_weights(tmp_path / "default", tmp_path / "plain")
    assert GPT1Config.from_pretrained(tmp_path / "default").residual_dropout == 0.1


def test_the_papers_recipe_can_do_without_dropout_too(gpt1, flags, configs, tmp_path):
    gpt1("pretrain", *flags, dropout="false", output_dir=tmp_path / "off")
    gpt1("pretrain", *flags, config=configs["plain"], output_dir=tmp_path / "plain")
    assert_same_weights(tmp_path / "off", tmp_path / "plain")
    assert "dropout was False" in gpt1("pretrain", *flags, output_dir=tmp_path / "off", fails=True)


def test_each_flag_changes_the_weights(gpt1, fast, tmp_path):
    gpt1("pretrain", *fast, max_steps=4, output_dir=tmp_path / "default")
    numbers = dict.fromkeys(["learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon"], 0.5)
    for name, value in (numbers | {"warmup_steps": 2, "lr_scheduler_type": "cosine", "dropout": True}).items():
        gpt1("pretrain", *fast, max_steps=4, **{name: value}, output_dir=tmp_path / name)
        assert differ(tmp_path / "default", tmp_path / name), name


def test_trainer_and_a_plain_loop_both_get_muon(language_model, tmp_path):
    args = FastArguments(tmp_path, eval_strategy="no")
    assert isinstance(GPT1Trainer(language_model, args).create_optimizer(), Muon)
    assert isinstance(make_optimizer(language_model, args, 10)[0], Muon)


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--optim adamw_torch_fused", "its own optimizer"),
        ("--optim_args momentum=0.5", "its own optimizer"),
        ("--fsdp true", "Use DDP"),
        ("--deepspeed zero.json", "Use DDP"),
    ],
)
def test_other_optimizers_and_sharding_are_refused(flag, reason, gpt1, fast, tmp_path):
    assert reason in gpt1("pretrain", *fast, *flag.split(), output_dir=tmp_path, fails=True)


@pytest.mark.parametrize("variable", ["ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED"])
def test_sharding_by_accelerate_launch_is_refused(variable, gpt1, fast, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, "true")
    assert "Use DDP" in gpt1("pretrain", *fast, output_dir=tmp_path, fails=True)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_killed_run_ends_as_an_unbroken_one(processes, fast, tmp_path):
    whole, broken = (["pretrain", *fast, "--save_steps", "10", "--output_dir", str(tmp_path / x)] for x in "ab")
    assert not any(run_processes(processes, command, whole))
    assert -signal.SIGKILL in run_processes(processes, command, broken, "between saves")
    assert (tmp_path / "b/checkpoint-10").exists()
    assert not any(run_processes(processes, command, broken))
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_two_processes_end_with_the_weights_of_one(fast, tmp_path):
    # A large epsilon keeps Adam from blowing up the rounding errors in gradients that are really zero.
    compare(as_command, ["pretrain", *fast, "--max_steps", 4, "--adam_epsilon", 1e-2, "--output_dir"], tmp_path)
