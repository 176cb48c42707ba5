"""transformers' own `OPT` classes give our logits from an export."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, pipeline

import modeling_gpt1 as gpt1

from ..tiny import make, sentences

on_each_side = pytest.mark.parametrize("side", ["left", "right"])


@on_each_side
def test_the_language_model_gives_our_logits(exported, tokenizer, side):
    model, folder, (note,) = exported("language model", "opt", None)
    opt = AutoModelForCausalLM.from_pretrained(folder)
    assert type(opt).__name__ == "OPTForCausalLM"
    assert opt.lm_head.weight is opt.get_input_embeddings().weight
    assert "100.0% of" in note

    texts = [*sentences(3), " ".join(sentences(40))]  # The last one fills the context.
    batch = tokenizer(texts, padding=True, padding_side=side, truncation=True, return_tensors="pt")
    is_real = batch["attention_mask"].bool()
    torch.testing.assert_close(opt(**batch).logits[is_real], model(**batch).logits[is_real], atol=2e-5, rtol=0)


def test_the_language_model_writes_our_text(exported, tokenizer):
    model, folder, _ = exported("language model", "opt", None)
    (answer,) = pipeline("text-generation", folder)("the cat", max_new_tokens=20, do_sample=False)
    expected = gpt1.generate("the cat", model=(model, tokenizer), max_new_tokens=20, temperature=0)
    assert answer["generated_text"] == expected


@on_each_side
def test_the_classifier_gives_our_logits(exported, framing, side):
    model, folder, _ = exported("classifier", "opt", None)
    opt = AutoModelForSequenceClassification.from_pretrained(folder)
    assert type(opt).__name__ == "OPTForSequenceClassification"
    batch = framing(sentences(4), sentences(4, seed=1), padding=True, padding_side=side, return_tensors="pt")
    torch.testing.assert_close(opt(**batch).logits, model(**batch).logits, atol=2e-5, rtol=0)


def test_a_trained_classifier_keeps_its_labels_and_answers(classifier, tmp_path):
    gpt1.export(classifier, output_dir=tmp_path, format="opt")
    texts = ["The cat sat.", "a dog and a <pad>", " ".join(sentences(2))]
    expected = gpt1.predict(classifier, texts)
    for row, answer in enumerate(pipeline("text-classification", tmp_path)(texts, truncation=True, batch_size=3)):
        assert answer["label"] == expected["prediction"][row]
        assert answer["score"] == pytest.approx(expected[f"probability_{answer['label']}"][row], abs=1e-5)


def test_a_bias_is_kept_for_more_labels_than_the_hidden_size(framing, tmp_path):
    settings = {"num_labels": 40, "problem_type": "multi_label_classification"}
    model = make(gpt1.GPT1ForSequenceClassification, vocab_size=len(framing), **settings)
    torch.nn.init.normal_(model.classifier.bias)
    gpt1.export((model, framing), output_dir=tmp_path, format="opt")
    opt = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert opt.config.problem_type == "multi_label_classification"
    batch = framing("a cat", return_tensors="pt")
    torch.testing.assert_close(opt(**batch).logits, model(**batch).logits, atol=2e-5, rtol=0)


def test_an_output_layer_of_its_own_is_kept(tokenizer, tmp_path):
    model = make(gpt1.GPT1ForCausalLM, vocab_size=len(tokenizer), tie_word_embeddings=False)
    (note,) = gpt1.export((model, tokenizer), output_dir=tmp_path, format="opt")
    assert "100.0% of" in note


@pytest.mark.parametrize(
    ("model_class", "settings", "reason"),
    [
        (gpt1.GPT1ForSequenceClassification, {"symmetric": True}, "both orders"),
        (gpt1.GPT1ForMultipleChoice, {}, "this is a GPT1ForMultipleChoice"),
        (gpt1.GPT1ForCausalLM, {"layer_norm_eps": 1e-3}, "layer_norm_eps"),
        (gpt1.GPT1ForCausalLM, {"lstm_size": 8}, "is for a Transformer"),
    ],
)
def test_what_opt_cannot_compute_is_refused(framing, tmp_path, model_class, settings, reason):
    model = make(model_class, vocab_size=len(framing), **settings)
    with pytest.raises(ValueError, match=reason):
        gpt1.export((model, framing), output_dir=tmp_path / "out", format="opt")
    assert not (tmp_path / "out").exists()


def test_a_classifier_that_pads_with_its_extract_token_is_refused(framing, tmp_path):
    model = make(gpt1.GPT1ForSequenceClassification, vocab_size=len(framing))
    framing.pad_token = framing.eos_token
    with pytest.raises(ValueError, match="for padding"):
        gpt1.export((model, framing), output_dir=tmp_path, format="opt")


def test_quantization_is_refused(base, tmp_path):
    with pytest.raises(ValueError, match="--quantization goes with"):
        gpt1.export(base, output_dir=tmp_path, format="opt", quantization="int8")
