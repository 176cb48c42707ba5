"""The checkpoints that earlier releases stored still open. tests/runs/test_migrations.py resumes their runs."""

import shutil

import pytest
import torch
from transformers import Trainer, TrainerState, TrainingArguments

from modeling_gpt1 import GPT1Config, GPT1ForMultipleChoice

from ..tiny import weights
from .stored import FOLDER, KINDS, assert_expected_outputs

CHECKPOINTS = [path for path in sorted(FOLDER.glob("*/*")) if path.name in KINDS]


@pytest.mark.parametrize("checkpoint", CHECKPOINTS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_checkpoint_gives_its_outputs(checkpoint):
    assert_expected_outputs(checkpoint, checkpoint.parent, checkpoint.name)


def test_trainer_resumes_format_1s_multiple_choice_layer(tmp_path):
    folder = FOLDER / "format-1/multiple_choice"
    checkpoint = shutil.copytree(folder, tmp_path / "checkpoint-0")
    TrainerState(train_batch_size=8).save_to_json(checkpoint / "trainer_state.json")

    model = GPT1ForMultipleChoice(GPT1Config.from_pretrained(folder))
    rows = [{"input_ids": torch.ones(2, 3, dtype=torch.long), "labels": 0}]
    args = TrainingArguments(tmp_path, learning_rate=0, max_steps=1, use_cpu=True, save_strategy="no")
    Trainer(model, args, train_dataset=rows).train(resume_from_checkpoint=str(checkpoint))
    assert torch.equal(model.classifier.weight, weights(folder)["choice_classifier.weight"])
