"""Without a flag for checkpoints, fine-tuning saves by the time spent, and ends as if it had saved every epoch."""

import os
import shutil
import signal
from types import SimpleNamespace

import pytest
from transformers import Trainer, TrainerState

from modeling_gpt1 import GPT1ForCausalLM, finetune
from modeling_gpt1.runs.checkpoints import list_checkpoints, step_of
from modeling_gpt1.training.finetuning.head_trainer import HeadTrainer
from modeling_gpt1.training.running import timed_checkpoints

from ..processes import run_processes
from ..tiny import assert_same_weights, read_json
from ..training import stand_ins


@pytest.fixture(scope="module")
def settings(base, data_dir, tmp_path_factory):
    """Three epochs of five updates. The model has dropout, so that the random state matters."""
    model = shutil.copytree(base, tmp_path_factory.mktemp("with_dropout") / "model")
    GPT1ForCausalLM.from_pretrained(base, residual_dropout=0.1, classifier_dropout=0.1).save_pretrained(model)
    return {
        "model": model,
        "task": "race",
        "data_dir": data_dir,
        "total_batch_size": 4,
        "learning_rate": 1e-2,
        "lr_scheduler_type": "constant",
        "use_cpu": True,
    }


def train(settings, folder, best, slow=(), signal_in=None, kills=None, **flags):
    """Fine-tune, and return what was in the folder whenever a checkpoint was about to be completed.

    Args:
        best: The update whose validation has the highest score. The scores rise until then, and fall after it.
        slow: The updates that take five minutes. The others take no time.
        signal_in: The update during whose validation SIGTERM arrives.
        kills: A folder that gets a copy of the run as a kill would leave it, before and after each save.
    """
    clock = SimpleNamespace(now=0)
    saves = []
    training_step = Trainer.training_step
    save_to_json = TrainerState.save_to_json

    def timed_step(trainer, *args, **kwargs):
        if trainer.state.global_step + 1 in slow:
            clock.now += 5 * 60
        return training_step(trainer, *args, **kwargs)

    def scores(trainer, _):
        if trainer.state.global_step == signal_in:
            os.kill(os.getpid(), signal.SIGTERM)
        return {"accuracy": 1 / (1 + abs(trainer.state.global_step - best))}

    def watched_save(state, path):
        if "checkpoint-" not in path:
            return save_to_json(state, path)
        saves.append(checkpoints_in(folder))
        if kills:
            shutil.copytree(folder, kills / f"before {state.global_step}")
        save_to_json(state, path)
        if kills:
            shutil.copytree(folder, kills / f"after {state.global_step}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timed_checkpoints, "monotonic", lambda: clock.now)
        patch.setattr(Trainer, "training_step", timed_step)
        patch.setattr(HeadTrainer, "_scores", scores)
        patch.setattr(TrainerState, "save_to_json", watched_save)
        finetune(output_dir=folder, **(settings | flags))
    return saves


def checkpoints_in(folder):
    """Tell, for each checkpoint's update, whether it has an optimizer or only the weights."""
    return {step_of(path): "whole" if any(path.glob("optimizer*")) else "weights" for path in list_checkpoints(folder)}


@pytest.fixture(scope="module")
def reference(settings, tmp_path_factory):
    """Returns the folder of a run that saved every validated model. Each is trained once."""
    folders = {}

    def get(best, **flags):
        key = (best, *flags.items())
        if key not in folders:
            folders[key] = tmp_path_factory.mktemp("reference")
            train(settings, folders[key], best, save_total_limit=2, **flags)
        return folders[key]

    return get


def assert_same_end(folder, expected):
    assert_same_weights(folder, expected)
    results = read_json(folder / "all_results.json")
    expected_results = read_json(expected / "all_results.json")
    for name in ("kept_step", "kept_epoch", "train_steps", "eval_loss"):
        assert results[name] == expected_results[name]
    assert not list_checkpoints(folder)


@pytest.mark.parametrize("best", [5, 10, 15])
def test_a_short_run_writes_no_checkpoint_and_keeps_the_best_epoch(best, settings, reference, tmp_path):
    assert train(settings, tmp_path, best) == []
    assert read_json(tmp_path / "all_results.json")["kept_step"] == best
    assert_same_end(tmp_path, reference(best))


def test_a_flag_for_checkpoints_is_followed_whatever_the_time(settings, tmp_path):
    saves = train(settings, tmp_path, best=5, slow=[2, 7], save_total_limit=3)
    assert saves[-1] == {5: "whole", 10: "whole", 15: "whole"}


@pytest.mark.parametrize(
    ("best", "slow", "flags", "expected_saves"),
    [
        (5, [7, 15], {}, [{5: "weights", 7: "whole"}, {5: "weights", 7: "whole", 15: "whole"}]),
        (10, [7, 12], {}, [{5: "weights", 7: "whole"}, {5: "weights", 7: "whole", 10: "weights", 12: "whole"}]),
        (5, [5], {}, [{5: "whole"}]),
        (5, [7], {"lora_rank": 2}, [{5: "weights", 7: "whole"}]),
        (3, [6], {"eval_steps": 3, "early_stopping_patience": 1}, [{3: "weights", 6: "whole"}]),
    ],
    ids=["best before", "best after", "best in the checkpoint", "LoRA", "early stopping"],
)
def test_a_run_that_is_killed_around_a_save_ends_the_same(
    best, slow, flags, expected_saves, settings, reference, tmp_path
):
    kills = tmp_path / "kills"
    assert train(settings, tmp_path / "run", best, slow, kills=kills, **flags) == expected_saves
    assert_same_end(tmp_path / "run", reference(best, **flags))

    for killed in kills.iterdir():
        train(settings, killed, best, **flags)
        assert_same_end(killed, reference(best, **flags))


def test_the_best_weights_go_when_no_checkpoint_needs_them_but_a_users_copy_stays(settings, tmp_path):
    saves = train(settings, tmp_path / "run", best=10, slow=[6, 11, 12, 13], kills=tmp_path)
    assert saves[-1] == {10: "weights", 11: "whole", 12: "whole", 13: "whole"}

    killed = tmp_path / "after 13"
    shutil.copytree(killed / "checkpoint-10", killed / "checkpoint-99")
    train(settings, killed, best=10)
    assert checkpoints_in(killed) == {99: "weights"}


def test_a_run_may_gain_or_lose_its_flag_for_checkpoints(settings, reference, tmp_path):
    train(settings, tmp_path / "by time", best=5, slow=[7], kills=tmp_path)
    train(settings, tmp_path / "after 7", best=5, save_total_limit=2, kills=tmp_path)
    assert_same_weights(tmp_path / "after 7", reference(5))

    train(settings, tmp_path / "after 10", best=5)
    assert_same_end(tmp_path / "after 10", reference(5))


@pytest.mark.parametrize("update", [10, 15])
def test_sigterm_during_a_validation_saves_it(update, settings, reference, tmp_path):
    with pytest.raises(SystemExit, match="143"):
        train(settings, tmp_path, best=5, signal_in=update)
    assert checkpoints_in(tmp_path) == {5: "weights", update: "whole"}
    train(settings, tmp_path, best=5)
    assert_same_end(tmp_path, reference(5))


def train_with_one_slow_clock(settings, folder, flags, expected_saves):
    if "fsdp" in flags:
        stand_ins.launched_gpus()
    is_first = os.environ["RANK"] == "0"
    saves = train(settings, folder, best=5, slow=[] if is_first else [7], **flags)
    if is_first:
        assert [max(save) for save in saves] == expected_saves


def test_two_processes_save_together_although_their_clocks_differ(settings, tmp_path):
    by_time = (settings, tmp_path / "by time", {}, [7])
    assert run_processes(2, train_with_one_slow_clock, *by_time) == [0, 0]
    by_epoch = (settings, tmp_path / "by epoch", {"save_total_limit": 2}, [5, 10, 15])
    assert run_processes(2, train_with_one_slow_clock, *by_epoch) == [0, 0]
    assert_same_end(tmp_path / "by time", tmp_path / "by epoch")


@pytest.mark.cpu
def test_a_sharded_run_saves_each_validated_model_as_well(settings, tmp_path):
    flags = {"fsdp": "full_shard", "use_cpu": False}
    assert run_processes(2, train_with_one_slow_clock, settings, tmp_path, flags, [5, 7, 10, 15]) == [0, 0]
    assert read_json(tmp_path / "all_results.json")["kept_step"] == 5
