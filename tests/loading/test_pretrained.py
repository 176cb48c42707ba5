"""What loading says about a folder that is missing, damaged, or not what its config describes."""

import json
import logging
import shutil

import pytest

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForSequenceClassification, generate, predict
from modeling_gpt1.data.corpus.vocabulary import train_tokenizer
from modeling_gpt1.loading.pretrained import has_tokenizer, load_weights

from ..tiny import read_json, sentences


@pytest.fixture
def copy(base, tmp_path):
    return shutil.copytree(base, tmp_path / "copy")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(read_json(path) | changes))


def test_transformers_load_report_is_silenced(base, caplog, monkeypatch):
    """It fails if transformers rewords the report, or logs it elsewhere."""
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    with caplog.at_level("WARNING", "transformers"):
        GPT1ForSequenceClassification.from_pretrained(base)
        assert "classifier.weight" in caplog.text
        caplog.clear()
        load_weights(GPT1ForSequenceClassification, str(base), new_head=True)
        assert not caplog.records


def test_a_head_without_its_weights_is_refused(copy):
    edit_config(copy, architectures=["GPT1ForSequenceClassification"])
    with pytest.raises(ValueError, match="lacks the weights of the head"):
        predict(copy, ["a cat"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"num_hidden_layers": 3}, "lacks 12 weight"), ({"intermediate_size": 32}, "the shape of .*mlp")],
    ids=str,
)
def test_a_backbone_that_differs_from_its_config_is_refused(changes, message, copy):
    edit_config(copy, **changes)
    with pytest.raises(ValueError, match=message):
        load_weights(GPT1ForCausalLM, str(copy))


def test_unused_weights_are_reported(copy, caplog):
    edit_config(copy, num_hidden_layers=1)
    load_weights(GPT1ForCausalLM, str(copy))
    assert "12 weight(s) that this model does not use" in caplog.text


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_file_that_was_cut_short_is_named(name, copy):
    (copy / name).write_bytes((copy / name).read_bytes()[:50])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        generate(model=copy)


def test_a_missing_tokenizer_is_named(copy):
    assert has_tokenizer(str(copy))
    (copy / "tokenizer.json").unlink()
    assert not has_tokenizer(str(copy))
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):
        generate(model=copy)


def test_a_model_from_a_subfolder_gets_the_tokenizer_beside_it(classifier, tmp_path):
    shutil.copytree(classifier, tmp_path / "best")
    train_tokenizer(sentences(20, seed=1), merges=5).save_pretrained(tmp_path)
    model = GPT1ForSequenceClassification.from_pretrained(tmp_path, subfolder="best")
    assert predict(model, sentences(5)).equals(predict(classifier, sentences(5)))
