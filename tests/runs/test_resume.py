"""Runs that are killed, and the same command again."""

import json
import os
import resource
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
from ..tiny import assert_same_weights

# The object, its function, and the call at which the process dies.
MOMENTS = {
    "between saves": (Trainer, "training_step", 17),
    "writing the optimizer": (torch, "save", 6),
    "writing the state": (TrainerState, "save_to_json", 2),
    "after the last checkpoint": (Trainer, "_finalize_training", 1),
    "after the final model": (Trainer, "save_state", 1),
}


def command(argv, moment=None, stream=None):
    if stream:
        rows = [{"text": text} for text in Path(stream).read_text().split("\n\n")]
        sources.HfApi.dataset_info = lambda *_, **__: SimpleNamespace(sha="commit")
        sources.load_dataset = lambda *_, streaming, **__: (
            streaming and IterableDataset.from_generator(lambda: iter(rows))
        )
    if moment:
        owner, name, count = MOMENTS[moment]
        original, calls = getattr(owner, name), []

        def dying(*args, **kwargs):
            calls.append(None)
            if len(calls) < count:
                return original(*args, **kwargs)
            if moment.startswith("writing"):
                original(*args, **kwargs)
                os.truncate(args[1], 20)
            os.kill(os.getpid(), signal.SIGKILL)

        setattr(owner, name, dying)
    raise SystemExit(main(argv))


@pytest.fixture(scope="module")
def commands(base, book, configs, data_dir, tmp_path_factory):
    model = tmp_path_factory.mktemp("with_dropout")
    GPT1ForCausalLM.from_pretrained(
        base, attention_dropout=0.1, residual_dropout=0.1, classifier_dropout=0.1
    ).save_pretrained(model)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (model / name).write_bytes((base / name).read_bytes())
    pretrain = (
        f"pretrain --tokenizer {base} --config {configs['dropout']} --max_steps 30 --save_steps 15 --warmup_steps 2"
    )
    finetune = (
        f"finetune --model {model} --task race --data_dir {data_dir} --lr_scheduler_type constant --learning_rate 1e-2"
    )
    each = {
        "file": f"{pretrain} --corpus {book}",
        "stream": f"{pretrain} --corpus user/books --streaming",
        "finetune": f"{finetune} --num_train_epochs 5",
        "finetune by steps": f"{finetune} --max_steps 19 --save_steps 7 --eval_strategy no",
    }
    return {name: f"{text} --total_batch_size 4 --use_cpu --output_dir".split() for name, text in each.items()}


@pytest.fixture(scope="module")
def unbroken(commands, book, tmp_path_factory):
    folders = {}

    def get(kind, processes=1):
        if (kind, processes) not in folders:
            folder = folders[kind, processes] = tmp_path_factory.mktemp("unbroken")
            assert not any(run_processes(processes, command, [*commands[kind], str(folder)], None, book))
        return folders[kind, processes]

    return get


@pytest.mark.parametrize(
    ("kind", "moment", "processes"),
    [
        *((kind, moment, 1) for kind in ("file", "finetune") for moment in MOMENTS),
        ("stream", "between saves", 1),
        ("finetune by steps", "between saves", 1),
        ("finetune by steps", "after the last checkpoint", 1),
        ("file", "between saves", 2),
        ("finetune", "between saves", 2),
    ],
)
def test_a_killed_run_ends_as_an_unbroken_one(kind, moment, processes, commands, unbroken, book, tmp_path):
    argv = [*commands[kind], str(tmp_path)]
    assert -signal.SIGKILL in run_processes(processes, command, argv, moment, book)
    first = next(tmp_path.glob("checkpoint-*/model.safetensors"))
    assert first.exists()
    assert not any(run_processes(processes, command, argv, None, book))
    assert_same_weights(tmp_path, unbroken(kind, processes))
    steps = [
        json.loads((folder / "trainer_state.json").read_text())["global_step"]
        for folder in (tmp_path, unbroken(kind, processes))
    ]
    assert steps[0] == steps[1]


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_rerun_that_differs_says_how_and_changes_nothing(gpt1, commands, unbroken, book, tmp_path):
    folder = unbroken("file")
    before = snapshot(folder)
    assert "learning_rate was 0.00025, now 0.1" in gpt1(*commands["file"], folder, learning_rate=0.1, fails=True)
    (tmp_path / "other.txt").write_text(book.read_text() + " more")
    assert "corpus was" in gpt1(*commands["file"], folder, corpus=tmp_path / "other.txt", fails=True)
    assert "eval_perplexity" in gpt1(*commands["file"], folder, logging_steps=3)  # finished, and the log is free
    assert snapshot(folder) == before


def test_a_folder_with_someone_elses_model_is_refused(gpt1, commands, base):
    assert "is not from this command" in gpt1(*commands["file"], base, fails=True)


def with_little_space(argv):
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))  # room for the weights, not for the optimizer
    command(argv)


def test_a_full_disk_leaves_the_last_checkpoint_whole(commands, unbroken, tmp_path):
    argv = [*commands["file"], str(tmp_path), "--save_total_limit", "1"]
    run_processes(1, command, argv, "between saves")
    before = snapshot(tmp_path / "checkpoint-15")
    assert run_processes(1, with_little_space, argv) == [1]
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-15"]
    assert snapshot(tmp_path / "checkpoint-15") == before
    assert run_processes(1, command, argv) == [0]
    assert_same_weights(tmp_path, unbroken("file"))


def test_a_loss_that_turns_nan_stops_the_run(gpt1, commands, tmp_path):
    assert "diverged" in gpt1(*commands["file"], tmp_path, learning_rate=1e30, fails=True)
    assert not list(tmp_path.rglob("*.safetensors"))
