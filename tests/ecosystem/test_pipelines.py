"""Each pipeline gives a batch the results of its texts alone."""

import pytest
import torch
from transformers import pipeline

from modeling_gpt1 import GPT1ForSequenceClassification

TEXTS = ["The cat", "A very old dog ran under the tree.", "It didn't rain."]


def test_text_generation_continues_each_prompt_as_it_does_alone(base):
    generate = pipeline("text-generation", str(base), do_sample=False, max_new_tokens=6)
    alone = [generate(text) for text in TEXTS]
    assert generate(TEXTS, batch_size=3) == alone
    for text, (result,) in zip(TEXTS, alone, strict=True):
        assert result["generated_text"].removeprefix(text) not in ("", result["generated_text"])


@pytest.mark.parametrize("inputs", [TEXTS, [{"text": text, "text_pair": "the sun"} for text in TEXTS]])
def test_text_classification_gives_the_models_probabilities(classifier, inputs):
    classify = pipeline("text-classification", str(classifier))
    texts = [[item[name] for item in inputs] for name in inputs[0]] if isinstance(inputs[0], dict) else [inputs]
    batch = classify.tokenizer(*texts, padding=True, return_tensors="pt").to(classify.device)
    best = classify.model(**batch).logits.softmax(-1).max(-1)
    for results in (classify(inputs), classify(inputs, batch_size=3)):
        assert [result["score"] for result in results] == pytest.approx(best.values.tolist(), abs=1e-5)
        assert [result["label"] for result in results] == [("cat", "other")[index] for index in best.indices]


def test_zero_shot_classification_works_with_an_entailment_model(base, framing):
    names = ("entailment", "neutral", "contradiction")
    model = GPT1ForSequenceClassification.from_pretrained(
        base, id2label=dict(enumerate(names)), label2id={name: index for index, name in enumerate(names)}
    )
    classify = pipeline("zero-shot-classification", model, tokenizer=framing, hypothesis_template="It is {}.")
    for text, result in zip(TEXTS, classify(TEXTS, ["good", "very bad"], batch_size=4), strict=True):
        pairs = framing(
            [text] * 2, [f"It is {label}." for label in result["labels"]], padding=True, return_tensors="pt"
        ).to(classify.device)
        assert result["scores"] == pytest.approx(model(**pairs).logits[:, 0].softmax(0).tolist(), abs=1e-5)


def test_feature_extraction_gives_the_last_hidden_states(base, tokenizer, language_model):
    extract = pipeline("feature-extraction", str(base), return_tensors=True)
    for text, features in zip(TEXTS, extract(TEXTS, batch_size=3), strict=True):
        expected = language_model.model(**tokenizer(text, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(features[:, : expected.shape[1]], expected)
