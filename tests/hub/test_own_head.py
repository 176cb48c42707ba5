"""A user's own head trains, saves, reloads as itself, predicts and uploads."""

import importlib
import re
import sys

import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import modeling_gpt1 as package
from modeling_gpt1.support.files import write_json

from ..tiny import ROOT, read_json, sentences, tickets, weights


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module("own_head")


@pytest.fixture(scope="module")
def trained(example, base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    pd.DataFrame(tickets(200)).to_csv(folder / "tickets.csv", index=False)
    flags = {"train_file": folder / "tickets.csv", "model": base, "output_dir": folder, "learning_rate": 0.01}
    flags |= {"use_cpu": True, "total_batch_size": 8, "num_train_epochs": 8, "save_strategy": "no"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["own_head.py", *(f"--{name}={value}" for name, value in flags.items())])
        example.main()
    return folder


def test_the_example_learns_and_reloads_as_itself(example, trained):
    model = example.MeanPoolingClassifier.from_pretrained(trained)
    assert_close(model.state_dict(), weights(trained))
    assert package.evaluate(trained, trained / "tickets.csv")["eval_accuracy"] > 0.8


@pytest.mark.parametrize("task_tokens", [True, False])
def test_predict_gives_the_classs_own_answers(example, trained, task_tokens):
    model = example.MeanPoolingClassifier.from_pretrained(trained)
    tokenizer = AutoTokenizer.from_pretrained(trained, task_tokens=task_tokens)
    texts = sentences(5)
    expected = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(dim=-1)
    for source in [(model, tokenizer), *([model, trained] if task_tokens else [])]:
        answers = package.predict(source, texts).filter(like="probability_")
        assert_close(torch.tensor(answers.to_numpy()).float(), expected, atol=1e-5, rtol=0)


def test_our_heads_refuse_it_but_start_from_its_backbone(trained, tmp_path):
    with pytest.raises(ValueError, match=r"MeanPoolingClassifier\.from_pretrained"):
        AutoModelForSequenceClassification.from_pretrained(trained)
    with pytest.raises(ValueError, match="own heads"):
        package.export(trained, output_dir=tmp_path / "export", format="opt")
    backbone = AutoModelForCausalLM.from_pretrained(trained).model
    assert_close(backbone.embed_positions.weight, weights(trained)["model.embed_positions.weight"])
    assert package.finetune(tickets(), tmp_path / "run", model=trained, max_steps=1)["train_steps"] == 1


def test_a_subclass_of_our_head_loads_as_ours_only_on_request(base, tmp_path):
    class OtherLoss(package.GPT1ForSequenceClassification):
        pass

    model = OtherLoss.from_pretrained(base)
    model.save_pretrained(tmp_path)
    assert_close(OtherLoss.from_pretrained(tmp_path).state_dict(), model.state_dict())
    with pytest.raises(ValueError, match="architectures="):
        AutoModelForSequenceClassification.from_pretrained(tmp_path)
    ours = AutoModelForSequenceClassification.from_pretrained(tmp_path, architectures=["GPT1ForSequenceClassification"])
    assert_close(ours.state_dict(), model.state_dict())


def test_a_class_that_the_program_lacks_is_named(gpt1, run_folder):
    write_json(run_folder / "config.json", read_json(run_folder / "config.json") | {"architectures": ["Elsewhere"]})
    assert "import that class" in gpt1("predict", "a cat", model=run_folder, fails=True)
    assert "Elsewhere" in gpt1("upload", run_folder, repo_id="user/own", dry_run=True, fails=True)


def test_it_uploads_with_a_snippet_that_runs_and_without_the_users_files(example, trained, hub, capsys):
    card = package.upload(trained, repo_id="user/own")["card"]
    assert not {"own_head.py", "tickets.csv"} & set(hub.repos["user/own"].files())
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], dict(vars(example)))
    assert "probability_cat" in capsys.readouterr().out


def test_its_code_is_uploaded_on_request(example, trained, hub, framing, monkeypatch):
    monkeypatch.setattr(example.MeanPoolingClassifier, "_auto_class", None)
    example.MeanPoolingClassifier.register_for_auto_class("AutoModelForSequenceClassification")
    package.upload((example.MeanPoolingClassifier.from_pretrained(trained), framing), repo_id="user/own")
    assert hub.repos["user/own"].files()["own_head.py"] == (ROOT / "examples/own_head.py").read_bytes()
