"""The functions under the subcommands, called as in a notebook."""

import inspect
import subprocess
import sys

import pandas as pd
import pytest
import torch
from datasets import Dataset
from transformers import pipeline

import modeling_gpt1 as gpt1
from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.flags import keywords_of

from .tiny import ROOT, assert_same_weights, read_json, sentences, tickets, weights


@pytest.mark.parametrize("command", SUBCOMMANDS)
def test_each_subcommand_is_a_typed_and_documented_function(command):
    function = SUBCOMMANDS[command].function
    signature = inspect.signature(function)
    assert function.__name__ in gpt1.__all__
    assert function.__name__ in dir(gpt1)
    assert signature.return_annotation is not signature.empty
    for parameter in signature.parameters.values():
        assert parameter.annotation is not signature.empty
    for keyword in keywords_of(function):
        assert keyword.help
        assert f"{keyword.name}: " in function.__doc__


def test_the_import_registers_the_classes_and_loads_no_workflow():
    script = (
        "import sys, modeling_gpt1, transformers; transformers.AutoConfig.for_model('gpt1');"
        "sys.exit(' '.join({'datasets', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_rows_train_to_the_same_weights_in_any_form(base, tmp_path, capsys):
    frame = pd.DataFrame(tickets(30), index=range(100, 70, -1)).rename(columns={"text": "body"})
    frame.to_csv(tmp_path / "rows.csv")
    forms = {
        "file": tmp_path / "rows.csv",
        "frame": frame.astype({"label": "category"}),
        "dataset": Dataset.from_pandas(frame),
        "list": frame.to_dict("records"),
    }
    for name, rows in forms.items():
        results = gpt1.finetune(rows, tmp_path / name, text_column="body", model=base, num_train_epochs=1)
        assert results == read_json(tmp_path / name / "all_results.json")
        assert_same_weights(tmp_path / name, tmp_path / "file")
    assert gpt1.evaluate(tmp_path / "list", frame).keys() == gpt1.evaluate(tmp_path / "list", forms["file"]).keys()
    assert capsys.readouterr().out == ""


def test_predict_takes_texts_rows_or_a_frame_and_gives_a_frame(classifier):
    texts = [*sentences(3), None]
    plain = gpt1.predict(classifier, texts)
    assert list(plain) == ["text", "prediction", "probability_cat", "probability_other"]
    assert plain["prediction"].isna().tolist() == [False, False, False, True]
    frame = pd.DataFrame({"Remark": texts, "n": [1, 2, 3, 4]}, index=[7, 7, 1, 0])
    for rows in (frame, frame.to_dict("records"), Dataset.from_pandas(frame), frame["Remark"], frame["Remark"].values):
        assert gpt1.predict(classifier, rows)["probability_cat"][:3].tolist() == plain["probability_cat"][:3].tolist()
    pd.testing.assert_frame_equal(gpt1.predict(classifier, frame)[list(frame)], frame)
    assert list(gpt1.predict(classifier, [])) == list(plain)
    assert gpt1.predict(classifier, pd.DataFrame(texts), text_column=0)["prediction"].equals(plain["prediction"])
    with pytest.raises(FileNotFoundError, match="a text goes in a list"):
        gpt1.predict(classifier, "A sentence.")
    with pytest.raises(ValueError, match="each item is one text"):
        gpt1.predict(classifier, [("a", "b")])


def test_predict_takes_pairs_and_choices(base, data_dir, tmp_path):
    for task in ("rte", "race"):
        gpt1.finetune(task=task, data_dir=data_dir, output_dir=tmp_path / task, model=base, max_steps=1)
    (theirs,) = pipeline("text-classification", str(tmp_path / "rte"))([{"text": "a cat", "text_pair": "it ran"}])
    ours = gpt1.predict(tmp_path / "rte", [("a cat", "it ran")])
    assert ours[f"probability_{theirs['label']}"][0] == pytest.approx(theirs["score"], abs=1e-5)
    with pytest.raises(ValueError, match="a pair of texts"):
        gpt1.predict(tmp_path / "rte", ["a cat"])
    answers = gpt1.predict(tmp_path / "race", [("a cat", ["sat", "ran", "flew"]), ("a dog", ["sat", "ran"])])
    assert answers["probability_C"].tolist()[1] == 0 < answers["probability_C"][0]


def test_a_loaded_model_serves_without_being_read_again(classifier, monkeypatch):
    expected = gpt1.predict(classifier, ["the cat"])
    model = gpt1.GPT1ForSequenceClassification.from_pretrained(classifier, classifier_dropout=0.5).train()
    forms = [
        model,
        (model, gpt1.GPT1Tokenizer.from_pretrained(classifier)),
        pipeline(model=str(classifier), task="text-classification"),
    ]
    gpt1.predict(model, ["a first call finds its tokenizer"])
    for kind in (gpt1.GPT1Tokenizer, gpt1.GPT1ForSequenceClassification):
        monkeypatch.setattr(kind, "from_pretrained", None)
    for form in forms:
        pd.testing.assert_frame_equal(gpt1.predict(form, ["the cat"]), expected)
    assert model.training


def test_training_leaves_a_loaded_model_as_it_is(base, language_model, tokenizer, tmp_path):
    for name, model in {"loaded": (language_model, tokenizer), "folder": base}.items():
        gpt1.finetune(tickets(), tmp_path / name, transform="classification", model=model, max_steps=2)
    assert_same_weights(tmp_path / "loaded", tmp_path / "folder")
    assert torch.equal(language_model.model.embed_tokens.weight, weights(base)["model.embed_tokens.weight"])


def test_the_language_models_functions_chain(configs, data_dir, tmp_path, capsys):
    documents = sentences(200)
    tokenizer = gpt1.train_tokenizer(documents, tmp_path / "vocabulary", merges=20)
    results = gpt1.pretrain(documents, tmp_path / "model", tokenizer=tokenizer, config=configs["plain"], max_steps=1)
    loaded = gpt1.GPT1ForCausalLM.from_pretrained(tmp_path / "model")
    assert gpt1.perplexity(documents, model=loaded)["perplexity"] == pytest.approx(results["eval_perplexity"], rel=0.1)
    assert gpt1.generate("The cat", model=loaded, max_new_tokens=5).startswith("The cat")
    assert gpt1.zero_shot((loaded, tokenizer), task="dprd", data_dir=data_dir)[0]["samples"] == 2
    assert "model.safetensors" in gpt1.upload(loaded, repo_id="user/name", dry_run=True)["files"]
    assert gpt1.export(loaded, output_dir=tmp_path / "plain")
    assert gpt1.convert(tmp_path / "plain", output_dir=tmp_path / "back")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"learning_rat": 1}, TypeError, "learning_rate"),
        ({"transform": "sentiment"}, ValueError, "classification"),
        ({"model": torch.nn.Linear(1, 1)}, TypeError, "not Linear"),
        ({"train_file": 5}, TypeError, "int"),
    ],
)
def test_a_mistake_in_python_is_explained(keywords, error, message, base, tmp_path):
    usual = {"train_file": tickets(), "output_dir": tmp_path / "out", "transform": "classification", "model": base}
    with pytest.raises(error, match=message):
        gpt1.finetune(**usual | keywords)
    assert not (tmp_path / "out").exists()
