"""The runs that earlier releases left unfinished resume to the weights that those releases would have reached."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import Trainer

import modeling_gpt1
from modeling_gpt1.runs.checkpoints import list_checkpoints, remove_checkpoint
from modeling_gpt1.runs.migrations import FORMAT
from modeling_gpt1.runs.records import read_record
from modeling_gpt1.support.files import write_json

from ..hub.stored import FOLDER, assert_expected_outputs, finetune, finetune_flags, outputs
from ..tiny import read_json, weights, write_csv

FORMAT_1 = FOLDER / "format-1"
FORMAT_3 = FOLDER / "format-3"
FORMAT_3_RUNS = FOLDER.with_name("stored_runs") / "format-3"
FORMAT_4_RUNS = FORMAT_3_RUNS.with_name("format-4")


def last_checkpoint(run):
    return list_checkpoints(run)[-1]


def copy_run(stored, tmp_path, **recorded):
    """Copy a stored run, as if it had recorded these settings."""
    run = shutil.copytree(stored, tmp_path / "run")
    record = read_json(run / "run.json")
    record["settings"].update(recorded)
    write_json(run / "run.json", record)
    return run


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


@pytest.mark.parametrize("stored", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
def test_a_run_resumes_to_its_weights_even_after_its_record_is_rewritten(stored, gpt1, tmp_path, caplog, monkeypatch):
    run = copy_run(stored / "run", tmp_path)
    flags = finetune_flags(stored, run, save_total_limit=2)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "training_step", interrupt)
        gpt1("finetune", **flags, fails=True)
    assert read_json(run / "run.json")["format"] == FORMAT
    assert read_json(run / "run.json")["defaults"] == read_record(stored / "run")["defaults"]

    caplog.clear()
    gpt1("finetune", **flags)
    assert "Resuming from" in caplog.text
    assert_expected_outputs(last_checkpoint(run), stored, "run")


def test_format_1_resumes_without_the_flags_that_it_ignored(tmp_path):
    run = copy_run(FORMAT_1 / "run", tmp_path, eval_steps=3)
    finetune(FORMAT_1, run, save_total_limit=2)
    assert_expected_outputs(run / "checkpoint-8", FORMAT_1, "run")


def test_format_1s_data_seed_does_not_choose_the_validation_rows(tmp_path):
    run = copy_run(FORMAT_1 / "run", tmp_path, data_seed=7)
    finetune(FORMAT_1, run, data_seed=7)
    stored_rows = read_json(FORMAT_1 / "run/run.json")["settings"]["validation data"]
    assert read_json(run / "run.json")["settings"]["validation data"] == stored_rows


def test_format_1_resumes_without_a_recorded_flag_that_is_now_refused(gpt1, tmp_path):
    run = copy_run(FORMAT_1 / "run", tmp_path, lr_scheduler_type="constant", warmup_steps=5)
    flags = finetune_flags(FORMAT_1, run, lr_scheduler_type="constant")
    assert "Leave it out" in gpt1("finetune", **flags, warmup_steps=5, fails=True)
    gpt1("finetune", **flags)


def test_an_option_that_format_1_did_not_have_cannot_be_added(gpt1, tmp_path):
    flags = finetune_flags(FORMAT_1, copy_run(FORMAT_1 / "run", tmp_path))
    assert "fit_head was None, now True" in gpt1("finetune", **flags, fit_head=True, fails=True)


def test_format_1s_code_is_removed_with_its_checkpoint(tmp_path):
    checkpoint = copy_run(FORMAT_1 / "run", tmp_path) / "checkpoint-4"
    for name in ("text_rules.py", "heads.py", "mine.py"):
        (checkpoint / name).touch()
    remove_checkpoint(checkpoint)
    assert [path.name for path in checkpoint.iterdir()] == ["mine.py"]


def test_a_table_in_a_folder_without_a_ledger_is_the_users(gpt1, tmp_path):
    run = copy_run(FORMAT_1 / "run", tmp_path)
    write_csv(run / "eval_predictions.csv", [["mine"]])
    assert "is not from this command" in gpt1("finetune", **finetune_flags(FORMAT_1, run), fails=True)


def test_format_3_keeps_its_recipe_its_split_and_its_spellings(tmp_path):
    """Its table has `good` beside `Good`, and repeats its texts."""
    run = copy_run(FORMAT_3_RUNS / "spellings", tmp_path)
    finetune(FORMAT_3, run, train_file=FORMAT_3_RUNS / "spellings.csv", save_total_limit=2)
    assert_expected_outputs(last_checkpoint(run), FORMAT_3_RUNS, "spellings")


def test_format_3_keeps_its_defaults_when_it_resumes_in_another_folder(tmp_path):
    old = copy_run(FORMAT_3_RUNS / "spellings", tmp_path)
    new = tmp_path / "new"
    finetune(FORMAT_3, new, train_file=FORMAT_3_RUNS / "spellings.csv", resume_from_checkpoint=last_checkpoint(old))
    assert_expected_outputs(last_checkpoint(new), FORMAT_3_RUNS, "spellings")
    assert read_record(new)["defaults"] == read_record(old)["defaults"]


def test_format_3_pretraining_keeps_the_papers_recipe_and_warm_up(gpt1, tmp_path):
    """Its command had --num_train_epochs beside --max_steps, which is now refused."""
    run = copy_run(FORMAT_3_RUNS / "pretraining", tmp_path)
    flags = {
        "corpus": FORMAT_3_RUNS / "corpus.txt",
        "model": FORMAT_3 / "language_model",
        "output_dir": run,
        "max_steps": 4,
        "save_steps": 2,
        "total_batch_size": 2,
        "learning_rate": 10,
        "use_cpu": True,
    }
    assert "Leave it out" in gpt1("pretrain", **flags, num_train_epochs=2, fails=True)
    gpt1("pretrain", **flags)
    assert_expected_outputs(run, FORMAT_3_RUNS, "pretraining")


def test_format_3_lora_resumes_to_the_merged_weights_of_its_release(tmp_path, caplog):
    run = copy_run(FORMAT_3_RUNS / "lora", tmp_path)
    finetune(FORMAT_3, run, lora_rank=2, eval_strategy="no")
    assert "Resuming from" in caplog.text
    torch.testing.assert_close(weights(run), load_file(FORMAT_3_RUNS / "lora.safetensors"), atol=1e-5, rtol=0)


def test_format_4s_plain_call_trains_on_as_its_release_would_have(tmp_path, caplog):
    caplog.set_level("INFO", "modeling_gpt1")
    run = copy_run(FORMAT_4_RUNS / "auto", tmp_path)
    model = FOLDER / "format-4/language_model"
    modeling_gpt1.finetune(FORMAT_4_RUNS / "tickets.csv", run, model=model, learning_rate=0.01, use_cpu=True)
    assert "Resuming from" in caplog.text
    found = outputs(run)
    expected = read_json(FORMAT_4_RUNS / "expected.json")["auto"]
    assert (found["ids"], found["labels"]) == (expected["ids"], expected["labels"])

    # It is calibrated as a new run is. That scales the difference between two texts' logits, and nothing more.
    difference, expected_difference = (np.subtract(*np.reshape(x["values"], (2, -1))) for x in (found, expected))
    assert difference / difference[0] == pytest.approx(expected_difference / expected_difference[0], rel=0.01)
    assert not list_checkpoints(run)  # Their code has gone with them.


def test_format_4s_pretraining_finishes_as_its_release_would_have(tmp_path, caplog):
    caplog.set_level("INFO", "modeling_gpt1")
    run = copy_run(FORMAT_4_RUNS / "pretraining", tmp_path)
    model = {"config": FORMAT_4_RUNS / "shape.json", "tokenizer": FOLDER / "format-4/language_model"}
    settings = {"max_steps": 4, "save_steps": 2, "total_batch_size": 2, "learning_rate": 0.1, "use_cpu": True}
    modeling_gpt1.pretrain(FORMAT_4_RUNS / "corpus.txt", run, **model, **settings)
    assert "Resuming from" in caplog.text
    assert_expected_outputs(run, FORMAT_4_RUNS, "pretraining")


@pytest.mark.parametrize("name", ["auto/checkpoint-45", "pretraining/checkpoint-2"])
def test_format_4s_pickled_arguments_open(name):
    assert torch.load(FORMAT_4_RUNS / name / "training_args.bin", weights_only=False).use_cpu


def test_a_run_of_a_later_release_is_refused(tmp_path):
    write_json(tmp_path / "run.json", {"format": FORMAT + 1, "kind": "finetune", "settings": {}})
    with pytest.raises(ValueError, match="later release"):
        read_record(tmp_path)
