"""Fails when transformers changes a private part of Trainer that we rely on.

The workarounds for several processes are exercised in test_sharding.py and test_preemption.py.
"""

import inspect
import logging
import shutil

import pytest
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from modeling_gpt1 import GPT1ForCausalLM
from modeling_gpt1.training.trainer_internals import PatchedTrainer

from ..tiny import make, weights

OVERRIDDEN = [
    "save_model",
    "_load_scaler",
    "_load_optimizer_and_scheduler",
    "_clip_grad_norm",
]
ROWS = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 2


def make_trainer(trainer_class, folder, **settings):
    settings = {"max_steps": 2, "save_steps": 1, "use_cpu": True, "disable_tqdm": True} | settings
    return trainer_class(make(GPT1ForCausalLM), TrainingArguments(folder, **settings), train_dataset=ROWS)


@pytest.fixture
def checkpoint(tmp_path):
    """The first checkpoint of a run of two updates."""
    make_trainer(PatchedTrainer, tmp_path).train()
    shutil.rmtree(tmp_path / "checkpoint-2")
    return tmp_path / "checkpoint-1"


@pytest.fixture
def library_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    return caplog


def test_every_overridden_method_is_listed_here():
    inherited = {name for name in vars(PatchedTrainer) if hasattr(Trainer, name) and not name.startswith("__")}
    private = {name for name in vars(PatchedTrainer) if name.startswith("_") and not name.startswith("__")}
    assert inherited | private == set(OVERRIDDEN)


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_trainer_has_the_method_with_the_same_parameters(name):
    ours = inspect.signature(getattr(PatchedTrainer, name))
    theirs = inspect.signature(getattr(Trainer, name))
    assert list(ours.parameters) == list(theirs.parameters)


def test_a_resumed_run_calls_every_overridden_method(checkpoint, tmp_path):
    trainer = make_trainer(PatchedTrainer, tmp_path)
    called = set()

    def spy_on(name):
        method = getattr(trainer, name)

        def spy(*args, **kwargs):
            called.add(name)
            return method(*args, **kwargs)

        setattr(trainer, name, spy)

    for name in OVERRIDDEN:
        spy_on(name)
    trainer.train(resume_from_checkpoint=str(checkpoint))
    assert called == set(OVERRIDDEN)


def test_trainer_has_the_attributes_that_unsharding_sets(tmp_path):
    trainer = make_trainer(Trainer, tmp_path)
    assert {"is_fsdp_enabled", "is_deepspeed_enabled", "model_wrapped"} <= vars(trainer).keys()


def test_a_callback_can_run_before_all_others(tmp_path):
    class Stamp(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            logs["stamp"] = 1

    class Reader(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            self.stamp = logs.get("stamp")

    trainer = make_trainer(PatchedTrainer, tmp_path)
    reader = Reader()
    trainer.add_callback(reader)
    trainer.add_callback_first(Stamp())
    trainer.log({})
    assert reader.stamp == 1


def test_saving_locally_pushes_nothing(tmp_path):
    trainer = make_trainer(PatchedTrainer, tmp_path)
    trainer.args.push_to_hub = True
    trainer.push_to_hub = lambda **_: pytest.fail("The model was pushed.")
    trainer.save_model_locally(str(tmp_path))
    assert (tmp_path / "model.safetensors").exists()


def test_a_gathered_copy_of_the_tied_weight_is_not_saved(tmp_path):
    trainer = make_trainer(PatchedTrainer, tmp_path)
    gathered = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
    trainer._save(str(tmp_path), gathered)
    assert "lm_head.weight" not in weights(tmp_path)


def test_resuming_does_not_report_the_tied_weight_as_missing(checkpoint, library_log, tmp_path):
    make_trainer(PatchedTrainer, tmp_path).train(resume_from_checkpoint=str(checkpoint))
    assert "missing keys" not in library_log.text


def test_a_gradient_scaler_in_the_checkpoint_is_ignored_outside_fp16(checkpoint, tmp_path):
    torch.save(torch.amp.GradScaler("cpu").state_dict(), checkpoint / "scaler.pt")
    result = make_trainer(PatchedTrainer, tmp_path).train(resume_from_checkpoint=str(checkpoint))
    assert result.global_step == 2


def test_resuming_with_other_intervals_in_a_moved_folder_can_be_silenced(checkpoint, library_log, tmp_path):
    state = checkpoint / "trainer_state.json"
    state.write_text(state.read_text().replace('"best_model_checkpoint": null', '"best_model_checkpoint": "gone"'))

    make_trainer(PatchedTrainer, tmp_path, logging_steps=7).resume_quietly(checkpoint)
    assert not [record for record in library_log.records if record.name.startswith("transformers.trainer")]

    # Without the filter, Trainer does warn.
    make_trainer(PatchedTrainer, tmp_path, logging_steps=8).train(resume_from_checkpoint=str(checkpoint))
    assert "logging_steps" in library_log.text
