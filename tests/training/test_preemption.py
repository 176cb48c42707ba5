"""A run that gets SIGTERM saves a checkpoint, and can resume on other hardware."""

import shutil
import signal

import pytest

from ..tiny import assert_same_weights, read_json
from . import stand_ins
from .launches import STABLE_ADAM, TERMINATED, as_command, launch


@pytest.fixture(scope="module")
def commands(base, book, configs, data_dir):
    """Each ends with --output_dir. Fine-tuning takes 3 epochs of 5 updates."""
    pretrain = f"pretrain --corpus {book} --tokenizer {base} --max_steps 6 --warmup_steps 1"
    lines = {
        "dropout": f"{pretrain} --config {configs['dropout']} --total_batch_size 4",
        "default batch": f"{pretrain} --config {configs['plain']}",
        "pretrain": f"{pretrain} --config {configs['plain']} --total_batch_size 4",
        "finetune": f"finetune --model {base} --task race --data_dir {data_dir} --total_batch_size 4",
    }
    shared = [*STABLE_ADAM, "--save_total_limit", "2", "--output_dir"]
    return {kind: [*line.split(), *shared] for kind, line in lines.items()}


@pytest.fixture(scope="module")
def uninterrupted(commands, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("dropout", "pretrain", "finetune")}
    for kind, folder in folders.items():
        as_command([*commands[kind], folder, "--use_cpu"])
    return folders


def last_checkpoint(folder):
    return max(folder.glob("checkpoint-*"), key=lambda path: int(path.name.removeprefix("checkpoint-")))


def validations(folder):
    """Return the updates after which the run was validated, and the best of them."""
    state = read_json(folder / "trainer_state.json")
    steps = [entry["step"] for entry in state["log_history"] if "eval_loss" in entry]
    return steps, state["best_global_step"]


def assert_same_course(first, second, atol=0.0):
    assert_same_weights(last_checkpoint(first), last_checkpoint(second), atol)
    assert_same_weights(first, second, atol)
    assert validations(first) == validations(second)


@pytest.mark.parametrize(
    ("kind", "update"), [("dropout", 2), ("dropout", 6), ("finetune", 2), ("finetune", 5), ("finetune", 7)]
)
def test_sigterm_saves_and_the_same_command_resumes_exactly(kind, update, gpt1, commands, uninterrupted, tmp_path):
    argv = [*commands[kind], tmp_path, "--use_cpu"]
    assert launch(1, argv, signal_in=update) == [TERMINATED]
    assert last_checkpoint(tmp_path).name == f"checkpoint-{update}"
    assert not (tmp_path / "all_results.json").exists()

    gpt1(*argv)
    assert_same_course(tmp_path, uninterrupted[kind])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(("kind", "first", "second"), [("pretrain", 2, 4), ("finetune", 7, 12)])
def test_a_run_moves_from_two_processes_to_one_and_back(kind, first, second, commands, uninterrupted, tmp_path):
    folder = tmp_path / "run"
    log = tmp_path / "log"
    argv = [*commands[kind], folder, "--use_cpu"]

    assert launch(2, argv, signal_in=first, log=log) == [TERMINATED, TERMINATED]
    assert last_checkpoint(folder).name == f"checkpoint-{first}"
    assert launch(1, argv, signal_in=second, log=log) == [TERMINATED]
    assert last_checkpoint(folder).name == f"checkpoint-{second}"
    assert launch(2, argv, log=log) == [0, 0]

    assert_same_course(folder, uninterrupted[kind], atol=1e-5)
    assert "no longer bit-exact: world_size was 2, now 1" in log.read_text()
    assert f"Resuming from {folder}/checkpoint-{second}" in log.read_text()
    record = read_json(folder / "run.json")
    earlier = [(setup["world_size"], setup["until_step"]) for setup in record["earlier_setups"]]
    assert earlier == [(2, first), (1, second)]
    assert record["settings"]["world_size"] == 2


def test_an_attempt_that_saved_nothing_leaves_no_trace(gpt1, commands, uninterrupted, caplog, tmp_path):
    argv = [*commands["pretrain"], tmp_path, "--use_cpu"]
    launch(2, argv, signal_in=2)
    launch(1, argv, signal_in=3)
    shutil.rmtree(tmp_path / "checkpoint-3")

    gpt1(*argv, per_device_train_batch_size=1)
    assert "world_size was 2, now 1; per_device_train_batch_size was 2, now 1" in caplog.text
    assert len(read_json(tmp_path / "run.json")["earlier_setups"]) == 1
    assert_same_course(tmp_path, uninterrupted["pretrain"], atol=1e-5)


def test_a_batch_size_that_was_rounded_for_three_processes_stays(gpt1, commands, tmp_path):
    argv = [*commands["default batch"], tmp_path, "--use_cpu", "--max_steps", 2]
    assert launch(3, argv, signal_in=1) == [TERMINATED] * 3
    gpt1(*argv)
    assert read_json(tmp_path / "run.json")["settings"]["total_batch_size"] == 63


def test_a_micro_batch_size_that_decides_the_rows_may_not_change(gpt1, commands, tmp_path):
    argv = [*commands["finetune"], tmp_path, "--use_cpu", "--dataloader_drop_last"]
    launch(1, argv, signal_in=1)
    assert "per_device_train_batch_size was 4, now 2" in gpt1(*argv, per_device_train_batch_size=2, fails=True)


@pytest.mark.cpu
def test_a_run_that_began_in_fp16_resumes_in_fp32(gpt1, commands, uninterrupted, caplog, tmp_path):
    argv = [*commands["pretrain"], tmp_path]
    assert launch(1, argv, signal_in=3, stand_in=stand_ins.gpu_without_bf16) == [TERMINATED]
    assert (tmp_path / "checkpoint-3/scaler.pt").exists()

    gpt1(*argv)
    assert "no longer bit-exact: fp16 was True, now False" in caplog.text
    assert_same_course(tmp_path, uninterrupted["pretrain"], atol=1e-3)
