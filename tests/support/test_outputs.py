"""Nothing of the user's is removed or replaced, and a folder has one writer."""

import os
import shutil
import signal
import stat

import pytest
import torch
from transformers import Trainer

from modeling_gpt1.support.outputs import claim

from ..processes import run_processes
from ..tiny import assert_same_weights, contents, read_json, write_csv


@pytest.fixture
def commands(base, book, classifier, data_dir):
    table, tasks = classifier.with_name("train.csv"), {"model": base, "data_dir": data_dir}
    return {
        "finetune": {"model": base, "train_file": table, "recipe": "paper", "max_steps": 6},
        "pretrain": {"model": base, "corpus": book, "max_steps": 1, "total_batch_size": 1},
        "evaluate": {"model": classifier, "input_file": table},
        "zero-shot": tasks | {"task": "dprd"},
        "reproduce": tasks | {"tasks": "rte", "max_steps": 1},
        "transfer": tasks | {"tasks": "rte", "max_steps": 1, "layers": 0},
        "ablate": tasks | {"tasks": "rte", "max_steps": 1, "variants": "frozen"},
        "train-tokenizer": {"corpus": book, "merges": 5},
        "export": {"model": base},
    }


def put(path, text="{}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "command",
    ["finetune", "pretrain", "evaluate", "zero-shot", "reproduce", "transfer", "ablate", "train-tokenizer", "export"],
)
def test_a_users_file_of_any_name_that_a_command_writes_stays(command, commands, gpt1, tmp_path):
    gpt1(command, **commands[command], output_dir=tmp_path / "first")
    written = [name for name in contents(tmp_path / "first") if name.name[0] != "." and name.suffix != ".py"]
    for number, name in enumerate(name for name in written if "checkpoint-" not in str(name) or "optim" in str(name)):
        folder = tmp_path / str(number)
        put(folder / name)
        assert str(folder) in gpt1(command, **commands[command], output_dir=folder, fails=True)
        assert contents(folder) == {name: b"{}"}


@pytest.mark.parametrize("command", ["evaluate", "zero-shot", "reproduce"])
def test_a_command_replaces_its_own_files_unless_they_were_edited(command, commands, gpt1, tmp_path):
    for _ in range(2):
        gpt1(command, **commands[command], output_dir=tmp_path)
    edited = put(next(path for path in tmp_path.iterdir() if path.suffix in (".csv", ".md")), "my notes")
    assert f"{edited} was changed" in gpt1(command, **commands[command], output_dir=tmp_path, fails=True)
    assert edited.read_text() == "my notes"


@pytest.mark.parametrize("command", ["evaluate", "zero-shot", "reproduce"])
def test_a_folder_from_before_the_ledger_is_still_ours(command, commands, gpt1, tmp_path):
    first = gpt1(command, **commands[command], output_dir=tmp_path)
    for path in [*tmp_path.rglob(".*"), *tmp_path.rglob("*.csv")]:
        path.unlink()
    assert gpt1(command, **commands[command], output_dir=tmp_path) == first


@pytest.mark.parametrize("flags", [{"save_total_limit": 1}, {}], ids=str)
def test_old_checkpoints_go_but_for_what_the_user_put_there(flags, commands, gpt1, tmp_path, monkeypatch):
    step, mine = (
        Trainer.training_step,
        ["checkpoint-2/notes.txt", "checkpoint-2 copy/optimizer.pt", "checkpoint-99/config.json"],
    )

    def meddling(trainer, *args, **kwargs):
        for name in mine * (trainer.state.global_step == 2):
            put(tmp_path / name)
        return step(trainer, *args, **kwargs)

    monkeypatch.setattr(Trainer, "training_step", meddling)
    gpt1("finetune", **commands["finetune"], output_dir=tmp_path, eval_strategy="no", **flags)
    left = {str(name) for name in contents(tmp_path) if len(name.parts) > 1 and name.parts[0] != "checkpoint-6"}
    assert left == set(mine)
    assert not (tmp_path / "checkpoint-4").exists()


def test_no_output_may_be_an_input(commands, gpt1, classifier, book, tmp_path):
    gpt1("evaluate", **commands["evaluate"], output_dir=tmp_path)
    table, before = tmp_path / "eval_predictions.csv", contents(tmp_path)
    assert "is an input" in gpt1("evaluate", model=classifier, input_file=table, output_dir=tmp_path, fails=True)
    assert "is the input" in gpt1("perplexity", model=classifier, corpus=book, output_file=book, fails=True)
    assert "is in the corpus" in gpt1(
        "pretrain", model=classifier, corpus=book.parent, output_dir=book.parent / "out", fails=True
    )
    assert contents(tmp_path) == before
    flags = commands["finetune"] | {"train_file": shutil.copy(commands["finetune"]["train_file"], tmp_path / "t.csv")}
    for path in before:
        (tmp_path / path).unlink()
    assert "t.csv too" in gpt1("finetune", **flags, output_dir=tmp_path, push_to_hub=True, fails=True)


@pytest.mark.parametrize(("command", "name"), [("predict", "o.csv"), ("surprisal", "o.csv"), ("perplexity", "o.json")])
def test_an_output_file_is_replaced_only_as_it_was_written(command, name, gpt1, classifier, tmp_path):
    flags = {"model": classifier, "input_file": write_csv(tmp_path / "in.csv", [["text"], ["a cat"]])}
    mine = put(tmp_path / name, "text,label\nmine,x\n")
    assert "is not from this command" in gpt1(command, **flags, output_file=mine, fails=True)
    assert mine.read_text() == "text,label\nmine,x\n"
    put(mine, "")
    for _ in range(2):
        gpt1(command, **flags, output_file=mine)
    if name.endswith(".csv"):
        corrected = mine.read_text().replace("cat", "dog")
        assert "was edited" in gpt1(command, **flags, output_file=put(mine, corrected), fails=True)
        assert mine.read_text() == corrected
        assert "among the results" in gpt1(
            command, **flags, output_file=classifier / "eval_predictions.csv", fails=True
        )


def die_with_the_lock(folder):
    with claim(folder):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_second_writer_is_refused_and_a_dead_one_is_no_bar(commands, gpt1, tmp_path):
    with claim(tmp_path):
        for command, flags in commands.items():
            assert "Another run is writing" in gpt1(command, **flags, output_dir=tmp_path, fails=True)
    assert run_processes(1, die_with_the_lock, tmp_path) == [-signal.SIGKILL]
    gpt1("finetune", **commands["finetune"], output_dir=tmp_path)


def test_weights_are_as_readable_as_the_other_files(commands, gpt1, tmp_path):
    before = os.umask(0o022)
    try:
        gpt1("finetune", **commands["finetune"], output_dir=tmp_path / "run", lora_rank=1)
        gpt1("export", **commands["export"], output_dir=tmp_path / "plain")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*.safetensors")} == {0o644}


@pytest.mark.parametrize("name", ["optimizer.pt", "model.safetensors"])
def test_a_damaged_checkpoint_is_named(name, commands, gpt1, tmp_path):
    flags = commands["finetune"] | {"output_dir": tmp_path, "save_total_limit": 0}
    gpt1("finetune", **flags)
    shutil.rmtree(tmp_path / "checkpoint-6")
    (tmp_path / "all_results.json").unlink()
    os.truncate(tmp_path / "checkpoint-4" / name, 100)
    assert f"checkpoint-4/{name} is damaged" in gpt1("finetune", **flags, fails=True)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("command", ["finetune", "evaluate", "zero-shot", "export"])
def test_a_damaged_model_is_named(command, name, commands, gpt1, classifier, tmp_path):
    model = shutil.copytree(classifier, tmp_path / "model", ignore=shutil.ignore_patterns("checkpoint-*"))
    os.truncate(model / name, 50)
    flags = commands[command] | {"model": model, "output_dir": tmp_path / "out"}
    assert f"{name} is damaged" in gpt1(command, **flags, fails=True)


def test_a_failed_save_gives_its_own_cause(commands, gpt1, tmp_path, monkeypatch):
    def failing(*_):
        raise RuntimeError("the device fell off the bus")

    monkeypatch.setattr(torch, "save", failing)
    message = gpt1("finetune", **commands["finetune"], output_dir=tmp_path, fails=True)
    assert "fell off the bus" in message
    assert "disk" not in message


def test_no_other_runs_checkpoint_or_seeds_mix_in(commands, gpt1, tmp_path):
    flags, first = commands["finetune"], tmp_path / "seeds" / "seed-1"
    gpt1("finetune", **flags, output_dir=tmp_path / "seeds", seeds=[1], data_seed=0, save_total_limit=0)
    before, flags = contents(tmp_path), flags | {"data_seed": 0}
    resumed = flags | {"seed": 1, "resume_from_checkpoint": first / "checkpoint-2", "output_dir": tmp_path / "new"}
    for changed in (flags | {"seeds": [2], "output_dir": tmp_path / "seeds"}, resumed):
        assert "learning_rate was" in gpt1("finetune", **changed, learning_rate=0.5, fails=True)
    assert contents(tmp_path) == before
    gpt1("finetune", **resumed)
    assert_same_weights(tmp_path / "new", first)


def test_a_test_file_can_be_added_to_a_finished_run(commands, gpt1, tmp_path):
    flags, table = commands["finetune"], commands["finetune"]["train_file"]
    gpt1("finetune", **flags, output_dir=tmp_path / "early", test_file=table)
    gpt1("finetune", **flags, output_dir=tmp_path / "late")
    trained = (tmp_path / "late" / "model.safetensors").stat().st_mtime_ns
    assert "test_accuracy" in gpt1("finetune", **flags, output_dir=tmp_path / "late", test_file=table)
    early, late = (read_json(tmp_path / name / "all_results.json") for name in ("early", "late"))
    assert (late["test_loss"], late.keys()) == (early["test_loss"], early.keys())
    assert (tmp_path / "late" / "model.safetensors").stat().st_mtime_ns == trained
    gpt1("finetune", **flags, output_dir=tmp_path / "late")
