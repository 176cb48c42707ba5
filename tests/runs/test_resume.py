"""A run that is killed or moved goes on with the same command, and a run that differs is refused."""

import logging
import os
import resource
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from datasets import IterableDataset
from transformers import Trainer, TrainerState

from modeling_gpt1 import GPT1ForCausalLM
from modeling_gpt1.cli.main import main
from modeling_gpt1.data.corpus import sources

from ..processes import run_processes
from ..tiny import assert_same_weights, read_json

# For each moment: an object, its function, and the call at which the process dies.
MOMENTS = {
    "between saves": (Trainer, "training_step", 12),
    "writing the optimizer": (torch, "save", 6),
    "writing the state": (TrainerState, "save_to_json", 2),
    "after the last checkpoint": (Trainer, "_finalize_training", 1),
    "after the final model": (Trainer, "save_state", 1),
}


def stream_from_the_hub(patch, book):
    """Make every Hub dataset a stream of the book's paragraphs."""
    rows = [{"text": text} for text in Path(book).read_text().split("\n\n")]

    def load_dataset(*args, streaming, **kwargs):
        assert streaming
        return IterableDataset.from_generator(lambda: iter(rows))

    patch.setattr("huggingface_hub.HfApi.dataset_info", lambda *args, **kwargs: SimpleNamespace(sha="commit"))
    patch.setattr(sources, "load_dataset", load_dataset)


def die_at(moment):
    owner, name, fatal_call = MOMENTS[moment]
    original = getattr(owner, name)
    calls = 0

    def dying(*args, **kwargs):
        nonlocal calls
        calls += 1
        if calls < fatal_call:
            return original(*args, **kwargs)
        if moment.startswith("writing"):
            original(*args, **kwargs)
            os.truncate(args[1], 20)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, dying)


def command(argv, book, moment=None):
    """Run the command in a process of its own."""
    stream_from_the_hub(pytest.MonkeyPatch(), book)
    if moment:
        die_at(moment)
    raise SystemExit(main(argv))


def run_to_the_end(argv, book, processes=1):
    if processes > 1:
        assert run_processes(processes, command, argv, book) == [0] * processes
        return
    with pytest.MonkeyPatch.context() as patch:
        stream_from_the_hub(patch, book)
        assert main(argv) == 0


@pytest.fixture(scope="module")
def commands(base, book, configs, data_dir, tmp_path_factory):
    """Each ends with --output_dir. The models have dropout, so that the random state matters."""
    model = shutil.copytree(base, tmp_path_factory.mktemp("with_dropout") / "model")
    dropout = {"attention_dropout": 0.1, "residual_dropout": 0.1, "classifier_dropout": 0.1}
    GPT1ForCausalLM.from_pretrained(base, **dropout).save_pretrained(model)

    pretrain = f"pretrain --tokenizer {base} --config {configs['dropout']} --max_steps 14 --save_steps 7"
    finetune = f"finetune --model {model} --task race --data_dir {data_dir}"  # An epoch has five updates.
    finetune += " --lr_scheduler_type constant --learning_rate 1e-2"
    lines = {
        "file": f"{pretrain} --corpus {book}",
        "stream": f"{pretrain} --corpus user/books --streaming",
        "finetune": f"{finetune} --num_train_epochs 3 --save_strategy epoch",
        "finetune by steps": f"{finetune} --max_steps 13 --save_steps 7 --eval_strategy no",
    }
    return {kind: f"{line} --total_batch_size 4 --use_cpu --output_dir".split() for kind, line in lines.items()}


@pytest.fixture(scope="module")
def unbroken(commands, book, tmp_path_factory):
    """Returns the folder of a run that nothing interrupted. Each is trained once."""
    folders = {}

    def get(kind, processes=1):
        if (kind, processes) not in folders:
            folder = tmp_path_factory.mktemp("unbroken")
            run_to_the_end([*commands[kind], str(folder), "--save_total_limit", "3"], book, processes)
            folders[kind, processes] = folder
        return folders[kind, processes]

    return get


def copy_unfinished(finished, folder, checkpoint):
    """Copy a run as it stood when it had saved its first checkpoint."""
    shutil.copytree(finished / checkpoint, folder / checkpoint)
    shutil.copy(finished / "run.json", folder)


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("kind", "moment", "processes"),
    [
        *(("finetune", moment, 1) for moment in MOMENTS),
        # A half-written checkpoint is passed over in the same way, whatever the command.
        *(("file", moment, 1) for moment in MOMENTS if not moment.startswith("writing")),
        ("stream", "between saves", 1),
        ("finetune by steps", "between saves", 1),
        ("finetune by steps", "after the last checkpoint", 1),
        ("file", "between saves", 2),
        ("finetune", "between saves", 2),
    ],
)
def test_a_killed_run_ends_as_an_unbroken_one(kind, moment, processes, commands, unbroken, book, tmp_path):
    argv = [*commands[kind], str(tmp_path)]
    assert -signal.SIGKILL in run_processes(processes, command, argv, book, moment)
    assert any(tmp_path.glob("checkpoint-*/model.safetensors"))

    run_to_the_end(argv, book, processes)
    expected = unbroken(kind, processes)
    assert_same_weights(tmp_path, expected)
    steps = read_json(tmp_path / "trainer_state.json")["global_step"]
    assert steps == read_json(expected / "trainer_state.json")["global_step"]


def test_a_moved_run_keeps_its_best_checkpoint_and_takes_new_intervals_without_a_warning(
    gpt1, commands, unbroken, tmp_path, caplog, monkeypatch
):
    copy_unfinished(unbroken("finetune"), tmp_path, "checkpoint-5")
    state = tmp_path / "checkpoint-5/trainer_state.json"
    state.write_text(state.read_text().replace(str(unbroken("finetune")), "gone"))
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)

    gpt1(*commands["finetune"], tmp_path, logging_steps=13)
    assert not [record for record in caplog.records if record.name.startswith("transformers.trainer")]
    assert_same_weights(tmp_path, unbroken("finetune"))
    history = read_json(tmp_path / "trainer_state.json")["log_history"]
    assert 13 in [entry["step"] for entry in history]


def test_a_rerun_that_differs_says_how_and_changes_nothing(gpt1, commands, unbroken, book, tmp_path):
    folder = unbroken("file")
    before = modification_times(folder)
    other_corpus = tmp_path / "other.txt"
    other_corpus.write_text(book.read_text() + " more")

    assert "learning_rate was 0.00025, now 0.1" in gpt1(*commands["file"], folder, learning_rate=0.1, fails=True)
    assert "corpus was" in gpt1(*commands["file"], folder, corpus=other_corpus, fails=True)
    assert "eval_perplexity" in gpt1(*commands["file"], folder, logging_steps=3)  # Logging decides no weights.
    assert modification_times(folder) == before


def test_a_folder_with_someone_elses_model_is_refused(gpt1, commands, base):
    assert "is not from this command" in gpt1(*commands["file"], base, fails=True)


def command_on_a_small_disk(argv, book):
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))  # The weights fit, but the optimizer does not.
    command(argv, book)


def test_a_full_disk_leaves_the_last_checkpoint_whole(commands, unbroken, book, tmp_path):
    argv = [*commands["file"], str(tmp_path), "--save_total_limit", "1"]
    copy_unfinished(unbroken("file"), tmp_path, "checkpoint-7")
    before = modification_times(tmp_path / "checkpoint-7")

    assert run_processes(1, command_on_a_small_disk, argv, book) == [1]
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-7"]
    assert modification_times(tmp_path / "checkpoint-7") == before

    run_to_the_end(argv, book)
    assert_same_weights(tmp_path, unbroken("file"))


def test_a_loss_that_turns_nan_stops_the_run(gpt1, commands, tmp_path):
    assert "diverged" in gpt1(*commands["file"], tmp_path, learning_rate=1e30, fails=True)
    assert not list(tmp_path.rglob("*.safetensors"))
