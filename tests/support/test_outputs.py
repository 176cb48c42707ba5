"""Nothing of the user's is removed or replaced, and a folder has one writer."""

import os
import shutil
import signal
import stat

import pytest
import torch
from transformers import Trainer

from modeling_gpt1.support.outputs import LEDGER, claim

from ..processes import run_processes
from ..tiny import assert_same_weights, contents, read_json, write_csv


@pytest.fixture(scope="module")
def commands(base, book, classifier, data_dir):
    """The flags of each command that takes an --output_dir."""
    table = classifier.with_name("train.csv")
    tasks = {"model": base, "data_dir": data_dir}
    experiment = {**tasks, "tasks": "rte", "max_steps": 1}
    return {
        "finetune": {"model": base, "train_file": table, "recipe": "paper", "max_steps": 6},
        "pretrain": {"model": base, "corpus": book, "max_steps": 1, "total_batch_size": 1},
        "evaluate": {"model": classifier, "input_file": table},
        "zero-shot": {**tasks, "task": "dprd"},
        "reproduce": experiment,
        "transfer": {**experiment, "layers": 0},
        "ablate": {**experiment, "variants": "frozen"},
        "train-tokenizer": {"corpus": book, "merges": 5},
        "export": {"model": base},
    }


@pytest.fixture(scope="module")
def first_runs():
    return {}


@pytest.fixture
def finished(commands, first_runs, gpt1, tmp_path, tmp_path_factory):
    """Return a copy of the folder that a command wrote. Each command runs once for all tests."""

    def copy_of(command):
        if command not in first_runs:
            folder = tmp_path_factory.mktemp(command)
            gpt1(command, **commands[command], output_dir=folder)
            first_runs[command] = folder
        return shutil.copytree(first_runs[command], tmp_path / "finished")

    return copy_of


def put(path, text="{}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def could_be_a_users(name):
    """Leave out hidden files and the model's code, and let one file stand for each checkpoint."""
    if name.name.startswith(".") or name.suffix == ".py":
        return False
    return "checkpoint-" not in str(name) or name.name == "optimizer.pt"


@pytest.mark.parametrize(
    "command",
    ["finetune", "pretrain", "evaluate", "zero-shot", "reproduce", "transfer", "ablate", "train-tokenizer", "export"],
)
def test_a_users_file_of_any_name_that_a_command_writes_stays(command, commands, finished, gpt1, tmp_path):
    written = [name for name in contents(finished(command)) if could_be_a_users(name)]
    assert written
    for number, name in enumerate(written):
        folder = tmp_path / str(number)
        put(folder / name)
        assert str(folder) in gpt1(command, **commands[command], output_dir=folder, fails=True)
        assert contents(folder) == {name: b"{}"}


@pytest.mark.parametrize("command", ["evaluate", "zero-shot", "reproduce"])
def test_a_command_replaces_its_own_files_unless_they_were_edited(command, commands, finished, gpt1):
    folder = finished(command)
    gpt1(command, **commands[command], output_dir=folder)
    edited = next(path for path in folder.iterdir() if path.suffix in (".csv", ".md"))
    put(edited, "my notes")
    assert f"{edited} was changed" in gpt1(command, **commands[command], output_dir=folder, fails=True)
    assert edited.read_text() == "my notes"


def test_a_folder_of_runs_from_before_the_ledger_is_still_ours(commands, finished, gpt1):
    command = "reproduce"
    folder = finished(command)
    printed = gpt1(command, **commands[command], output_dir=folder)
    for path in [*folder.rglob(".*"), *folder.rglob("*.csv")]:
        path.unlink()
    assert gpt1(command, **commands[command], output_dir=folder) == printed


def test_files_are_adopted_only_where_there_is_no_ledger(tmp_path):
    put(tmp_path / "old.json")
    with claim(tmp_path) as folder:
        folder.adopt("*.json")
        folder.write_json("old.json", {"is": "ours"})
    assert (tmp_path / LEDGER).exists()

    put(tmp_path / "mine.json")
    with claim(tmp_path) as folder:
        folder.adopt("*.json")
        with pytest.raises(FileExistsError, match="mine"):
            folder.check("mine.json")


@pytest.mark.parametrize("flags", [{"save_total_limit": 1}, {}], ids=str)
def test_old_checkpoints_go_but_for_what_the_user_put_there(flags, commands, gpt1, tmp_path, monkeypatch):
    mine = {"checkpoint-2/notes.txt", "checkpoint-2 copy/optimizer.pt", "checkpoint-99/config.json"}
    training_step = Trainer.training_step

    def add_my_files(trainer, *args, **kwargs):
        if trainer.state.global_step == 2:
            for name in mine:
                put(tmp_path / name)
        return training_step(trainer, *args, **kwargs)

    monkeypatch.setattr(Trainer, "training_step", add_my_files)
    gpt1("finetune", **commands["finetune"], output_dir=tmp_path, eval_strategy="no", **flags)
    left = {str(name) for name in contents(tmp_path) if len(name.parts) > 1 and name.parts[0] != "checkpoint-6"}
    assert left == mine
    assert not (tmp_path / "checkpoint-4").exists()


def test_no_output_may_be_an_input(finished, gpt1, classifier, book):
    folder = finished("evaluate")
    before = contents(folder)
    table = folder / "eval_predictions.csv"
    assert "is an input" in gpt1("evaluate", model=classifier, input_file=table, output_dir=folder, fails=True)
    assert contents(folder) == before
    assert "is the input" in gpt1("perplexity", model=classifier, corpus=book, output_file=book, fails=True)
    inside = book.parent / "out"
    assert "corpus" in gpt1("pretrain", model=classifier, corpus=book.parent, output_dir=inside, fails=True)
    assert not inside.exists()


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
        a_result = classifier / "eval_predictions.csv"
        assert "among the results" in gpt1(command, **flags, output_file=a_result, fails=True)


def die_with_the_lock(folder):
    with claim(folder):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_second_writer_is_refused_and_a_dead_one_is_no_bar(commands, gpt1, tmp_path):
    with claim(tmp_path):
        for command, flags in commands.items():
            assert "Another run is writing" in gpt1(command, **flags, output_dir=tmp_path, fails=True)
    assert run_processes(1, die_with_the_lock, tmp_path) == [-signal.SIGKILL]
    gpt1("evaluate", **commands["evaluate"], output_dir=tmp_path)


def test_weights_are_as_readable_as_the_other_files(commands, gpt1, tmp_path):
    before = os.umask(0o022)
    try:
        gpt1("finetune", **commands["finetune"] | {"max_steps": 1}, output_dir=tmp_path / "run", lora_rank=1)
        gpt1("export", **commands["export"], output_dir=tmp_path / "plain")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*.safetensors")} == {0o644}


def test_a_damaged_checkpoint_is_named(commands, gpt1, tmp_path):
    flags = commands["finetune"] | {"save_total_limit": 0}
    interrupted = tmp_path / "interrupted"
    gpt1("finetune", **flags, output_dir=interrupted)
    shutil.rmtree(interrupted / "checkpoint-6")
    (interrupted / "all_results.json").unlink()
    for name in ("optimizer.pt", "model.safetensors"):
        folder = shutil.copytree(interrupted, tmp_path / name)
        os.truncate(folder / "checkpoint-4" / name, 100)
        assert f"checkpoint-4/{name} is damaged" in gpt1("finetune", **flags, output_dir=folder, fails=True)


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
    flags = commands["finetune"] | {"data_seed": 0}
    gpt1("finetune", **flags, output_dir=tmp_path / "seeds", seeds=[1], save_total_limit=0)
    first = tmp_path / "seeds" / "seed-1"
    before = contents(tmp_path)
    another_seed = flags | {"seeds": [2], "output_dir": tmp_path / "seeds"}
    resumed = flags | {"seed": 1, "resume_from_checkpoint": first / "checkpoint-2", "output_dir": tmp_path / "new"}
    for changed in (another_seed, resumed):
        assert "learning_rate" in gpt1("finetune", **changed, learning_rate=0.5, fails=True)
    assert contents(tmp_path) == before
    gpt1("finetune", **resumed)
    assert_same_weights(tmp_path / "new", first)


def test_a_test_file_can_be_added_to_a_finished_run(commands, finished, gpt1, tmp_path):
    flags = commands["finetune"]
    early = tmp_path / "early"
    gpt1("finetune", **flags, output_dir=early, test_file=flags["train_file"])
    late = finished("finetune")
    trained_at = (late / "model.safetensors").stat().st_mtime_ns
    assert "test_accuracy" in gpt1("finetune", **flags, output_dir=late, test_file=flags["train_file"])
    assert (late / "model.safetensors").stat().st_mtime_ns == trained_at

    expected = read_json(early / "all_results.json")
    results = read_json(late / "all_results.json")
    assert results.keys() == expected.keys()
    assert results["test_loss"] == expected["test_loss"]
    gpt1("finetune", **flags, output_dir=late)
