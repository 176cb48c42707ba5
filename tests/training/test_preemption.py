"""Runs that are told to stop, and that go on with other hardware."""

import os
import shutil
import signal
import sys

import pytest
import torch
from transformers import Trainer

from modeling_gpt1.cli.main import main

from ..processes import run_processes
from ..tiny import assert_same_weights, read_json
from . import stand_ins

TERMINATED = 128 + signal.SIGTERM


def command(argv, signal_in=None, stand_in=None, log=None):
    """Only the last process gets the signal, in the course of the update `signal_in`."""
    if stand_in:
        stand_in()
    if log:
        sys.stderr = log.open("a", buffering=1)
    step = Trainer.training_step

    def signalled(self, *args, **kwargs):
        if self.state.global_step + 1 == signal_in and self.accelerator.is_last_process:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, *args, **kwargs)

    Trainer.training_step = signalled
    raise SystemExit(main(list(map(str, argv))))


@pytest.fixture(scope="module")
def commands(base, book, configs, data_dir):
    pretrain = f"pretrain --corpus {book} --tokenizer {base} --max_steps 6 --warmup_steps 1"
    each = {
        "dropout": f"{pretrain} --config {configs['dropout']} --total_batch_size 4",
        "default batch": f"{pretrain} --config {configs['plain']}",
        "pretrain": f"{pretrain} --config {configs['plain']} --total_batch_size 4",
        "finetune": f"finetune --model {base} --task race --data_dir {data_dir} --total_batch_size 4",  # 3 × 5 updates
    }
    # A large epsilon keeps Adam from blowing up the rounding errors in gradients that are really zero.
    return {
        name: f"{text} --learning_rate 1e-2 --adam_epsilon 1e-2 --save_total_limit 2 --output_dir".split()
        for name, text in each.items()
    }


@pytest.fixture(scope="module")
def unbroken(commands, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp("unbroken") for kind in ("dropout", "pretrain", "finetune")}
    for kind, folder in folders.items():
        assert main([*commands[kind], str(folder), "--use_cpu"]) == 0
    return folders


def last_checkpoint(folder):
    return max(folder.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))


def assert_same_course(one, other, atol=0.0):
    """The last weights, the validations, and the choice of the best."""
    assert_same_weights(last_checkpoint(one), last_checkpoint(other), atol)
    assert_same_weights(one, other, atol)
    states = [read_json(folder / "trainer_state.json") for folder in (one, other)]
    validated = [[entry["step"] for entry in state["log_history"] if "eval_loss" in entry] for state in states]
    assert validated[0] == validated[1]
    assert states[0]["best_global_step"] == states[1]["best_global_step"]


@pytest.mark.parametrize(
    ("kind", "update"), [("dropout", 2), ("dropout", 6), ("finetune", 2), ("finetune", 5), ("finetune", 7)]
)
def test_sigterm_saves_and_the_same_command_resumes_exactly(kind, update, gpt1, commands, unbroken, tmp_path):
    argv = [*commands[kind], tmp_path, "--use_cpu"]
    assert run_processes(1, command, argv, update) == [TERMINATED]
    assert last_checkpoint(tmp_path).name == f"checkpoint-{update}"
    assert not (tmp_path / "all_results.json").exists()
    gpt1(*argv)
    assert_same_course(tmp_path, unbroken[kind])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(("kind", "updates"), [("pretrain", (2, 4)), ("finetune", (7, 12))])
def test_a_run_moves_from_two_processes_to_one_and_back(kind, updates, commands, unbroken, tmp_path):
    folder, log = tmp_path / "run", tmp_path / "log"
    argv = [*commands[kind], folder, "--use_cpu"]
    for processes, update in zip((2, 1), updates, strict=True):
        assert run_processes(processes, command, argv, update, None, log) == [TERMINATED] * processes
        assert last_checkpoint(folder).name == f"checkpoint-{update}"
    assert run_processes(2, command, argv, None, None, log) == [0, 0]
    assert_same_course(folder, unbroken[kind], atol=1e-5)
    assert "no longer bit-exact: world_size was 2, now 1" in log.read_text()
    assert f"Resuming from {folder}/checkpoint-{updates[1]}" in log.read_text()

    record = read_json(folder / "run.json")
    assert [(x["world_size"], x["until_step"]) for x in record["earlier_setups"]] == [(2, updates[0]), (1, updates[1])]
    assert record["settings"]["world_size"] == 2


def test_an_attempt_that_saved_nothing_leaves_no_trace(gpt1, commands, unbroken, caplog, tmp_path):
    argv = [*commands["pretrain"], tmp_path, "--use_cpu"]
    run_processes(2, command, argv, 2)
    run_processes(1, command, argv, 3)
    shutil.rmtree(tmp_path / "checkpoint-3")
    gpt1(*argv, per_device_train_batch_size=1)
    assert "world_size was 2, now 1; per_device_train_batch_size was 2, now 1" in caplog.text
    assert len(read_json(tmp_path / "run.json")["earlier_setups"]) == 1
    assert_same_course(tmp_path, unbroken["pretrain"], atol=1e-5)


def test_a_batch_that_was_rounded_stays(gpt1, commands, tmp_path):
    argv = [*commands["default batch"], tmp_path, "--use_cpu"]
    assert run_processes(3, command, argv, 5) == [TERMINATED] * 3
    gpt1(*argv)
    assert read_json(tmp_path / "run.json")["settings"]["total_batch_size"] == 63


def test_a_pass_size_that_decides_the_rows_may_not_change(gpt1, commands, tmp_path):
    argv = [*commands["finetune"], tmp_path, "--use_cpu", "--dataloader_drop_last"]
    run_processes(1, command, argv, 1)
    assert "per_device_train_batch_size was 4, now 2" in gpt1(*argv, per_device_train_batch_size=2, fails=True)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="the stand-in is for a machine with no GPU")
def test_a_run_begun_in_fp16_goes_on_without(gpt1, commands, unbroken, caplog, tmp_path):
    argv = [*commands["pretrain"], tmp_path]
    assert run_processes(1, command, argv, 3, stand_ins.card_without_bf16) == [TERMINATED]
    assert (tmp_path / "checkpoint-3/scaler.pt").exists()
    gpt1(*argv)
    assert "no longer bit-exact: fp16 was True, now False" in caplog.text
    assert_same_course(tmp_path, unbroken["pretrain"], atol=1e-3)
