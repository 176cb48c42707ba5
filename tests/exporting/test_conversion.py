"""`convert` and `export` move models between transformers' `OpenAIGPT` classes and ours."""

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, OpenAIGPTConfig, OpenAIGPTTokenizer

import modeling_gpt1
from modeling_gpt1 import GPT1ForCausalLM

from ..tiny import make, read_json


@pytest.fixture
def stock_tokenizer(tokenizer, tmp_path):
    vocab, merges = tokenizer.backend_tokenizer.model.save(str(tmp_path))
    return OpenAIGPTTokenizer(vocab=vocab, merges=merges)


def save_stock(name, stock_tokenizer, folder):
    torch.manual_seed(0)
    shape = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64, "initializer_range": 0.2}
    labels = {"id2label": {0: "no", 1: "yes"}} if "Classification" in name else {}
    model = getattr(transformers, name)(OpenAIGPTConfig(vocab_size=len(stock_tokenizer), **shape, **labels)).eval()
    for part in (model, stock_tokenizer):
        part.save_pretrained(folder)
    return model


@pytest.mark.parametrize("added", [{}, {"pad_token": "[PAD]", "cls_token": "[CLS]"}])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("OpenAIGPTLMHeadModel", "GPT1ForCausalLM"),
        ("OpenAIGPTForSequenceClassification", "GPT1ForSequenceClassification"),
        ("OpenAIGPTDoubleHeadsModel", "GPT1ForMultipleChoice"),
    ],
)
def test_a_converted_model_gives_the_same_outputs(gpt1, stock_tokenizer, tmp_path, theirs, ours, added):
    stock_tokenizer.add_special_tokens(added)
    stock = save_stock(theirs, stock_tokenizer, tmp_path / "old")
    gpt1("convert", model=tmp_path / "old", output_dir=tmp_path / "new")
    assert read_json(tmp_path / "new/config.json")["architectures"] == [ours]
    model = getattr(modeling_gpt1, ours).from_pretrained(tmp_path / "new")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "new")
    assert len(tokenizer) == model.config.vocab_size
    assert tokenizer.get_vocab().items() >= stock_tokenizer.get_vocab().items()

    ids = torch.tensor([[5, 6, 7, len(stock_tokenizer) - 1]])
    if "Choice" in ours:
        ids = torch.stack([ids, ids.flip(-1)], dim=1)
        torch.testing.assert_close(model(ids).logits, stock(ids).mc_logits)
    else:
        torch.testing.assert_close(model(ids).logits[..., : len(stock_tokenizer)], stock(ids).logits)
        assert model.config.id2label == stock.config.id2label


def test_an_export_needs_no_code_and_keeps_ids_and_logits(gpt1, base, tokenizer, language_model, tmp_path):
    assert "What is lost" in gpt1("export", model=base, output_dir=tmp_path)
    assert not list(tmp_path.glob("*.py"))
    stock = AutoModelForCausalLM.from_pretrained(tmp_path)
    text = "The cat didn't\nrain."
    ids = AutoTokenizer.from_pretrained(tmp_path)(text, return_tensors="pt")["input_ids"]
    assert type(stock).__name__ == "OpenAIGPTLMHeadModel"
    assert ids[0].tolist() == tokenizer(text)["input_ids"]
    torch.testing.assert_close(stock(ids).logits, language_model(ids).logits[..., :-4])
    assert "text-generation" in gpt1("upload", tmp_path, repo_id="user/tiny", dry_run=True)


def test_exporting_a_classifier_says_that_its_head_is_lost(gpt1, classifier, tmp_path):
    assert "task head" in gpt1("export", model=classifier, output_dir=tmp_path)


def test_what_cannot_be_converted_is_refused(gpt1, base, tokenizer, tmp_path):
    assert "is not empty" in gpt1("export", model=base, output_dir=base, fails=True)
    assert "is a gpt1 model" in gpt1("convert", model=base, output_dir=tmp_path / "new", fails=True)
    for part in (make(GPT1ForCausalLM, vocab_size=len(tokenizer), lstm_size=8), tokenizer):
        part.save_pretrained(tmp_path / "lstm")
    assert "is a Transformer" in gpt1("export", model=tmp_path / "lstm", output_dir=tmp_path / "new", fails=True)
