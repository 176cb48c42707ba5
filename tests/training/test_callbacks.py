"""What our callbacks add to those of transformers."""

import re

import pytest
import torch
from transformers import TrainingArguments

from modeling_gpt1 import GPT1ForSequenceClassification
from modeling_gpt1.training import GPT1Trainer
from modeling_gpt1.training.callbacks import EarlyStopping, PreferLaterOnTie, Progress

from ..tiny import EXTRACT, START, make

ROWS = [{"input_ids": torch.tensor([START, 3, EXTRACT]), "labels": label} for label in (0, 1)]
SCORES = {1: 0.5, 2: 0.7, 3: 0.6, 4: 0.7, 5: 0.6, 6: 0.9}  # by update


def make_trainer(folder, callbacks=(), **settings):
    """Return a trainer that validates and saves after each update, and whose accuracies are `SCORES`."""
    args = TrainingArguments(
        folder,
        max_steps=len(SCORES),
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_steps=1,
        load_best_model_at_end=True,
        metric_for_best_model="accuracy",
        use_cpu=True,
        **settings,
    )
    trainer = GPT1Trainer(
        make(GPT1ForSequenceClassification),
        args,
        train_dataset=ROWS,
        eval_dataset=ROWS,
        callbacks=list(callbacks),
        compute_metrics=lambda _: {"accuracy": SCORES[trainer.state.global_step]},
    )
    return trainer


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory):
    """Its checkpoints hold no state of an early-stopping callback."""
    folder = tmp_path_factory.mktemp("earlier")
    make_trainer(folder).train()
    return folder


def test_a_tie_keeps_the_later_model_and_does_not_renew_the_patience(tmp_path):
    trainer = make_trainer(tmp_path, [PreferLaterOnTie(), EarlyStopping(3)])
    trainer.train()
    assert trainer.state.global_step == 5
    assert trainer.state.best_global_step == 4


def test_a_resumed_run_stops_where_an_uninterrupted_one_does(earlier_run, tmp_path):
    stopping = EarlyStopping(3)
    trainer = make_trainer(tmp_path, [stopping])
    trainer.train(resume_from_checkpoint=str(earlier_run / "checkpoint-3"))
    assert trainer.state.global_step == 5
    assert stopping.is_exhausted(trainer.args, trainer.state)


@pytest.mark.parametrize("disable_tqdm", [False, True])
def test_progress_goes_to_stderr_and_starts_at_the_resumed_update(disable_tqdm, earlier_run, tmp_path, capsys):
    trainer = make_trainer(tmp_path, disable_tqdm=disable_tqdm)
    Progress(["accuracy"]).replace_default(trainer)
    capsys.readouterr()
    trainer.train(resume_from_checkpoint=str(earlier_run / "checkpoint-4"))

    printed = capsys.readouterr()
    assert not printed.out
    assert re.search(r"Update 5 \(epoch 5\): validation loss [\d.]+, accuracy 0.6000", printed.err)
    assert ("Update 5 (epoch 5): training loss" in printed.err) == disable_tqdm
    positions = re.findall(r"Training:.*?(\d)/6", printed.err)
    if disable_tqdm:
        assert not positions
    else:
        assert (positions[0], positions[-1]) == ("4", "6")
