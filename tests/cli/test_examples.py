"""The examples and the command share one recipe, so they end with the same weights."""

import runpy
import sys

import pytest

import modeling_gpt1

from ..tiny import ROOT, assert_same_weights


def run_example(name, flags, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *(f"--{flag}={value}" for flag, value in flags.items())])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(
    ("example", "task"),
    [("classification", "sst2"), ("entailment", "rte"), ("similarity", "stsb"), ("multiple_choice", "story_cloze")],
)
def test_a_fine_tuning_example_ends_as_the_command_does(example, task, gpt1, base, data_dir, tmp_path, monkeypatch):
    flags = {"task": task, "model": base, "data_dir": data_dir, "use_cpu": "true", "total_batch_size": 8}
    flags |= {"max_train_samples": 12, "max_eval_samples": 4, "lm_loss_weight": 0.25}
    run_example(example, flags | {"output_dir": tmp_path / "example"}, monkeypatch)
    gpt1("finetune", **flags, output_dir=tmp_path / "command")
    assert_same_weights(tmp_path / "example", tmp_path / "command")


def test_the_pre_training_example_ends_as_the_command_does(gpt1, base, book, configs, tmp_path, monkeypatch):
    flags = {"corpus": book, "tokenizer": base, "config": configs["dropout"], "use_cpu": "true", "max_steps": 3}
    run_example("pretraining", flags | {"output_dir": tmp_path / "example"}, monkeypatch)
    gpt1("pretrain", **flags, output_dir=tmp_path / "command")
    assert_same_weights(tmp_path / "example", tmp_path / "command")


def test_zero_shot_draws_the_curve_of_the_pre_training_example(base, book, configs, data_dir, tmp_path, monkeypatch):
    flags = {"corpus": book, "tokenizer": base, "config": configs["plain"], "use_cpu": "true", "max_steps": 2}
    run_example("pretraining", flags | {"save_steps": 1, "output_dir": tmp_path / "example"}, monkeypatch)
    rows = modeling_gpt1.zero_shot(tmp_path / "example", task=["sst2"], data_dir=data_dir)
    assert [row["updates"] for row in rows] == [1, 2]
