"""What an earlier release stored still opens."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import Trainer, TrainerState, TrainingArguments

from modeling_gpt1 import GPT1Config, GPT1ForMultipleChoice, pretrain
from modeling_gpt1.support.files import write_json

from ..tiny import read_json, weights
from .stored import FOLDER, KINDS, finetune, outputs

each_set = pytest.mark.parametrize("stored", sorted(FOLDER.iterdir()), ids=lambda path: path.name)


def assert_expected(folder, stored, kind):
    expected = read_json(stored / "expected.json")[kind]
    assert outputs(folder) == expected | {"values": pytest.approx(expected["values"], abs=1e-4)}


@pytest.mark.parametrize(
    ("stored", "kind"),
    [(path.parent, path.name) for path in sorted(FOLDER.glob("*/*")) if path.name in KINDS],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_checkpoint_gives_its_outputs(stored, kind):
    assert_expected(stored / kind, stored, kind)


@each_set
def test_an_unfinished_run_resumes_to_its_weights(stored, tmp_path, caplog):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    finetune(stored, run, save_total_limit=2)
    assert "Resuming from" in caplog.text
    assert_expected(max(run.glob("checkpoint-*")), stored, "run")


@pytest.mark.parametrize("flags", [{"save_steps": 3}, {"text_pair_column": "nosuch"}, {"data_seed": 7}], ids=str)
def test_an_old_run_resumes_with_the_flags_that_it_passed_over(flags, tmp_path):
    stored = FOLDER / "format-1"
    run, record = shutil.copytree(stored / "run", tmp_path / "run"), read_json(stored / "run" / "run.json")
    write_json(run / "run.json", record | {"settings": record["settings"] | {"data_seed": flags.get("data_seed")}})
    finetune(stored, run, **flags)
    assert read_json(run / "run.json")["format"] == 1
    if "data_seed" not in flags:  # which does order the rows, but did not choose them
        assert_expected(run / "checkpoint-8", stored, "run")


def test_trainer_resumes_format_1s_multiple_choice_layer(tmp_path):
    folder = FOLDER / "format-1/multiple_choice"
    model = GPT1ForMultipleChoice(GPT1Config.from_pretrained(folder))
    rows = [{"input_ids": torch.ones(2, 3, dtype=torch.long), "labels": 0}]
    args = TrainingArguments(tmp_path, learning_rate=0, max_steps=1, use_cpu=True, save_strategy="no")
    checkpoint = shutil.copytree(folder, tmp_path / "checkpoint-0")
    TrainerState(train_batch_size=8).save_to_json(checkpoint / "trainer_state.json")
    Trainer(model, args, train_dataset=rows).train(resume_from_checkpoint=str(checkpoint))
    assert torch.equal(model.classifier.weight, weights(folder)["choice_classifier.weight"])


def test_a_format_3_run_keeps_its_recipe_its_split_and_its_spellings(tmp_path):
    """Its table has `good` beside `Good`, and repeats its texts."""
    stored = FOLDER.with_name("stored_runs") / "format-3"
    run = shutil.copytree(stored / "spellings", tmp_path / "run")
    finetune(FOLDER / "format-3", run, train_file=stored / "spellings.csv")
    assert_expected(max(run.glob("checkpoint-*")), stored, "spellings")


def test_a_format_3_pretraining_run_keeps_the_papers_recipe_and_warm_up(tmp_path):
    stored = FOLDER.with_name("stored_runs") / "format-3"
    run = shutil.copytree(stored / "pretraining", tmp_path / "run")
    flags = {"max_steps": 4, "num_train_epochs": 2, "save_steps": 2, "total_batch_size": 2, "learning_rate": 10}
    pretrain(stored / "corpus.txt", run, model=FOLDER / "format-3/language_model", use_cpu=True, **flags)
    assert_expected(run, stored, "pretraining")


def test_a_format_3_checkpoint_resumes_in_another_folder(tmp_path):
    stored = FOLDER.with_name("stored_runs") / "format-3"
    (checkpoint,) = shutil.copytree(stored / "spellings", tmp_path / "old").glob("checkpoint-*")
    finetune(
        FOLDER / "format-3", tmp_path / "new", train_file=stored / "spellings.csv", resume_from_checkpoint=checkpoint
    )
    assert_expected(max((tmp_path / "new").glob("checkpoint-*")), stored, "spellings")
    assert read_json(tmp_path / "new" / "run.json")["format"] == 3


def test_a_format_3_lora_run_resumes_to_the_merged_weights_of_its_release(tmp_path, caplog):
    stored = FOLDER.with_name("stored_runs") / "format-3"
    run = shutil.copytree(stored / "lora", tmp_path / "run")
    finetune(FOLDER / "format-3", run, lora_rank=2, eval_strategy="no")
    assert "Resuming from" in caplog.text
    torch.testing.assert_close(weights(run), load_file(stored / "lora.safetensors"), atol=1e-5, rtol=0)
