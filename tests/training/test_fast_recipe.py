"""`gpt1 pretrain --recipe fast` trains with Muon, and without dropout."""

import signal

import pytest
import torch

from modeling_gpt1 import GPT1Config
from modeling_gpt1.training import FastArguments, GPT1Trainer, make_optimizer
from modeling_gpt1.training.optimizers import Muon

from ..tiny import assert_same_weights, read_json, weights
from .launches import as_command, assert_two_processes_equal_one, launch


@pytest.fixture(scope="module")
def paper(base, book, configs):
    """The flags of a short run with the paper's recipe."""
    flags = f"--corpus {book} --tokenizer {base} --config {configs['dropout']} --total_batch_size 4 --max_steps 4"
    return [*flags.split(), "--use_cpu"]


@pytest.fixture(scope="module")
def fast(paper):
    return [*paper, "--recipe", "fast"]


@pytest.fixture(scope="module")
def fast_run(fast, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fast")
    as_command(["pretrain", *fast, "--output_dir", folder])
    return folder


def eval_loss(folder):
    return read_json(folder / "all_results.json")["eval_loss"]


@pytest.mark.parametrize("config", ["dropout", "lstm"])
def test_it_learns_more_than_adam_does_in_as_many_updates(config, gpt1, paper, fast, configs, tmp_path):
    shared = {"config": configs[config], "max_steps": 30}
    gpt1("pretrain", *fast, **shared, output_dir=tmp_path / "fast")
    gpt1("pretrain", *paper, **shared, learning_rate=1e-3, warmup_steps=2, output_dir=tmp_path / "paper")
    assert eval_loss(tmp_path / "fast") < eval_loss(tmp_path / "paper")
    assert read_json(tmp_path / "fast/run.json")["settings"]["recipe"] == "fast"


def test_it_trains_without_dropout_and_saves_the_rates_for_fine_tuning(gpt1, fast, fast_run, configs, tmp_path):
    gpt1("pretrain", *fast, config=configs["plain"], output_dir=tmp_path)
    assert_same_weights(fast_run, tmp_path)
    assert GPT1Config.from_pretrained(fast_run).residual_dropout == 0.1


def test_the_papers_recipe_can_do_without_dropout_too(gpt1, paper, configs, tmp_path):
    gpt1("pretrain", *paper, dropout="false", output_dir=tmp_path / "off")
    gpt1("pretrain", *paper, config=configs["plain"], output_dir=tmp_path / "plain")
    assert_same_weights(tmp_path / "off", tmp_path / "plain")
    assert "dropout was False" in gpt1("pretrain", *paper, output_dir=tmp_path / "off", fails=True)


@pytest.mark.parametrize(
    "flag",
    [
        "--learning_rate 0.5",
        "--weight_decay 0.5",
        "--adam_beta1 0.5",
        "--adam_beta2 0.5",
        "--adam_epsilon 0.5",
        "--warmup_steps 2",
        "--lr_scheduler_type cosine",
        "--dropout",
    ],
)
def test_each_flag_changes_the_weights(flag, gpt1, fast, fast_run, tmp_path):
    gpt1("pretrain", *fast, *flag.split(), output_dir=tmp_path)
    name = "model.embed_tokens.weight"
    assert not torch.equal(weights(tmp_path)[name], weights(fast_run)[name])


def test_trainer_and_a_plain_loop_both_get_muon(language_model, tmp_path):
    args = FastArguments(tmp_path, eval_strategy="no")
    assert isinstance(GPT1Trainer(language_model, args).create_optimizer(), Muon)
    optimizer, _ = make_optimizer(language_model, args, updates=10)
    assert isinstance(optimizer, Muon)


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
def test_a_killed_run_ends_as_an_uninterrupted_one(processes, fast, tmp_path):
    argv = ["pretrain", *fast, "--max_steps", 6, "--save_steps", 2, "--output_dir"]
    assert not any(launch(processes, [*argv, tmp_path / "whole"]))

    assert -signal.SIGKILL in launch(processes, [*argv, tmp_path / "killed"], signal_in=4, signal_number=signal.SIGKILL)
    assert (tmp_path / "killed/checkpoint-2").exists()
    assert not any(launch(processes, [*argv, tmp_path / "killed"]))
    assert_same_weights(tmp_path / "whole", tmp_path / "killed")


def test_two_processes_end_with_the_weights_of_one(fast, tmp_path):
    # A large epsilon keeps Adam from blowing up the rounding errors in gradients that are really zero.
    argv = ["pretrain", *fast, "--adam_epsilon", 1e-2, "--output_dir"]
    assert_two_processes_equal_one(as_command, argv, tmp_path)
