"""What users have stored: a tiny checkpoint of each kind and an unfinished run, with what each must give.

`python -m tests.hub.stored NAME` adds a set under `tests/hub/stored_files`, for a new format. No set is ever rewritten.
`tests/hub/stored_runs` has further unfinished runs, each made by the release of its format.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import modeling_gpt1
from modeling_gpt1.cli.main import main
from modeling_gpt1.data.corpus.vocabulary import train_tokenizer
from modeling_gpt1.support.files import write_json

from ..tiny import make, read_json, sentences, write_csv

FOLDER = Path(__file__).with_name("stored_files")
KINDS = {
    "backbone": ("GPT1Model", {}),
    "language_model": ("GPT1ForCausalLM", {}),
    "lstm": ("GPT1ForCausalLM", {"lstm_size": 4}),
    "classifier": ("GPT1ForSequenceClassification", {"id2label": {0: "no", 1: "yes", 2: "maybe"}}),
    "similarity": ("GPT1ForSequenceClassification", {"num_labels": 1, "symmetric": True}),
    "multi_label": (
        "GPT1ForSequenceClassification",
        {"problem_type": "multi_label_classification", "transform": "entailment"},
    ),
    "multiple_choice": ("GPT1ForMultipleChoice", {}),
    "tagger": ("GPT1ForTokenClassification", {"id2label": {0: "O", 1: "B-PET", 2: "I-PET"}}),
    "span_finder": ("GPT1ForQuestionAnswering", {}),
}


def outputs(folder):
    """Return a checkpoint's token ids, labels and last outputs on some fixed texts."""
    (name,) = read_json(folder / "config.json")["architectures"]
    model = getattr(modeling_gpt1, name).from_pretrained(folder)
    tokenizer = modeling_gpt1.GPT1Tokenizer.from_pretrained(folder)
    ids = torch.tensor([tokenizer("It didn't\nrain.", text)["input_ids"] for text in ("a", "it")])
    values = model(ids[None] if "Choice" in name else ids)[0]
    return {
        "ids": tokenizer("The cat didn't sit.")["input_ids"],
        "labels": list(model.config.id2label.values()),
        "values": values.flatten()[-8:].tolist(),
    }


def assert_expected_outputs(folder, stored, kind, tolerance=1e-4):
    """Check a checkpoint against what the set `stored` expects of `kind`."""
    expected = read_json(stored / "expected.json")[kind]
    expected["values"] = pytest.approx(expected["values"], abs=tolerance)
    assert outputs(folder) == expected


def finetune_flags(stored, output_dir, **more):
    """Return the flags of the command that began the set's run."""
    return {
        "model": stored / "language_model",
        "train_file": stored / "train.csv",
        "output_dir": output_dir,
        "transform": "classification",
        "total_batch_size": 8,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "use_cpu": True,
        **more,
    }


def finetune(stored, output_dir, **more):
    flags = finetune_flags(stored, output_dir, **more)
    assert main(["finetune", *(f"--{name}={value}" for name, value in flags.items())]) == 0


def add_set(stored):
    stored.mkdir(parents=True)
    tokenizer = train_tokenizer(sentences(50), merges=20)
    shape = {"vocab_size": len(tokenizer), "hidden_size": 4, "intermediate_size": 8, "num_hidden_layers": 1}
    expected = {}
    for kind, (name, settings) in KINDS.items():
        make(getattr(modeling_gpt1, name), **shape, **settings).save_pretrained(stored / kind)
        tokenizer.save_pretrained(stored / kind)
        if kind in ("classifier", "similarity", "multi_label", "multiple_choice"):
            tokenizer.from_pretrained(stored / kind, task_tokens=True).save_pretrained(stored / kind)
        expected[kind] = outputs(stored / kind)

    rows = [[text, "a " in text] for text in sentences(30)]
    write_csv(stored / "train.csv", [["text", "label"], *rows])
    with tempfile.TemporaryDirectory() as scratch:
        finetune(stored, scratch, save_total_limit=2)
        first, last = sorted(Path(scratch).glob("checkpoint-*"))
        expected["run"] = outputs(last)
        shutil.copytree(first, stored / "run" / first.name)
        shutil.copy(Path(scratch, "run.json"), stored / "run")
        state = stored / "run" / first.name / "trainer_state.json"
        state.write_text(state.read_text().replace(scratch, "run"))
    write_json(stored / "expected.json", expected)

    # The package reads neither the copies of its code nor Trainer's pickled arguments.
    for path in [*stored.rglob("*.py"), *stored.rglob("training_args.bin")]:
        path.unlink()


if __name__ == "__main__":
    add_set(FOLDER / sys.argv[1])
