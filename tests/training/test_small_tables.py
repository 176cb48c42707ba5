"""The plain call on a few rows, or on none that have labels."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import pipeline

import modeling_gpt1 as gpt1
from modeling_gpt1.model import architecture_gpt1, tokenization_gpt1

from ..tiny import read_csv, read_json, sentences, tickets, weights

TEXTS = ["The cat sat.", "a dog", " ".join(sentences(30))]


@pytest.fixture
def train(base, tmp_path):
    def run(rows, name="out", model=base, **keywords):
        return gpt1.finetune(rows, tmp_path / name, model=model, **keywords)

    return run


def probabilities(model, texts):
    return gpt1.predict(model, texts).filter(like="probability").to_numpy()


def test_a_text_is_followed_by_the_cue(classifier):
    tokenizer = gpt1.GPT1Tokenizer.from_pretrained(classifier)
    words = tokenizer.encode('the cat in one word : "', add_special_tokens=False)
    known = [each for each in words if each != tokenizer.unk_token_id]
    assert tokenizer.encode("the cat") == [tokenizer.newline_token_id, *known]


def test_the_pipeline_and_the_plain_code_answer_as_predict_does(classifier):
    expected = probabilities(classifier, TEXTS)
    answers = pipeline("text-classification", str(classifier))(TEXTS, truncation=True, batch_size=3)
    assert [answer["score"] for answer in answers] == pytest.approx(expected.max(axis=1), abs=1e-5)

    tokenizer = tokenization_gpt1.GPT1Tokenizer.from_pretrained(classifier)
    model = architecture_gpt1.GPT1ForSequenceClassification.from_pretrained(classifier)
    with torch.no_grad():
        logits = model(**tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt")).logits
    assert logits.softmax(dim=-1).numpy() == pytest.approx(expected, abs=1e-5)


def test_an_onnx_export_answers_as_its_source_does(classifier, tmp_path):
    pytest.importorskip("onnxruntime", reason="the oldest libraries are installed without the extras")
    gpt1.export(classifier, output_dir=tmp_path, format="onnx")
    assert probabilities(tmp_path, TEXTS) == pytest.approx(probabilities(classifier, TEXTS), abs=1e-4)


def test_a_long_text_is_read_at_both_ends(classifier):
    middle = " ".join(sentences(60))
    other_middle = " ".join(sentences(30) + sentences(5, seed=1) + sentences(60)[30:])
    texts = [f"cat {middle} cat", f"cat {other_middle} cat", f"cat {middle} dog", f"dog {middle} cat"]
    first, with_other_middle, with_other_end, with_other_start = probabilities(classifier, texts)[:, 0]
    assert with_other_middle == pytest.approx(first, abs=1e-6)
    assert with_other_end != pytest.approx(first, abs=1e-5)
    assert with_other_start != pytest.approx(first, abs=1e-5)


def test_every_row_trains_and_is_listed_with_its_prediction(train, tmp_path):
    rows = tickets(40)
    results = train(rows)
    assert results["train_samples"] == results["eval_samples"] == 40
    assert results["eval_method"].startswith("cross-validation")
    listed = read_csv(tmp_path / "out/eval_predictions.csv")
    assert sorted(row["text"] for row in listed) == sorted(row["text"] for row in rows)


def test_labels_that_can_only_be_memorized_score_as_chance_even_if_the_rows_repeat(train):
    rows = [{"text": text, "label": "ab"[index % 2]} for index, text in enumerate(sentences(16))]
    results = train(rows * 3, freeze_backbone=True)
    assert results["eval_samples"] == 16
    assert results["eval_accuracy"] < 0.7


def test_a_model_that_has_memorized_chance_labels_stays_unsure(train, tmp_path):
    texts = sentences(40)
    rows = [{"text": text, "label": "ab"[index % 2]} for index, text in enumerate(texts)]
    train(rows, learning_rate=1e-2, num_train_epochs=10)
    assert probabilities(tmp_path / "out", texts).max(axis=1).mean() < 0.7


def test_a_frozen_backbone_needs_no_updates(train, base, tmp_path):
    rows = [{"text": f"{text} {word}", "label": word} for text in sentences(20) for word in ("cat", "dog")]
    results = train(rows, freeze_backbone=True)
    assert "train_steps" not in results
    name = "model.layers.0.mlp.up_proj.weight"
    assert weights(tmp_path / "out")[name].equal(weights(base)[name])
    assert train(rows, freeze_backbone=True) == results


@pytest.mark.parametrize("keywords", [{}, {"freeze_backbone": True}, {"eval_strategy": "epoch"}], ids=str)
def test_scores_train_alike_in_any_units(keywords, train, tmp_path):
    texts = sentences(40)
    scores = np.array([len(text) / 7.3 for text in texts])
    near_zero = train(pd.DataFrame({"text": texts, "label": scores}), "small", **keywords)
    large = train(pd.DataFrame({"text": texts, "label": 2000 + 50 * scores}), "large", **keywords)
    assert large["eval_pearson"] == pytest.approx(near_zero["eval_pearson"], abs=1e-3)
    expected = 2000 + 50 * gpt1.predict(tmp_path / "small", texts)["prediction"]
    assert list(gpt1.predict(tmp_path / "large", texts)["prediction"]) == pytest.approx(list(expected), abs=0.1)


@pytest.mark.parametrize(
    ("labels", "problem_type"),
    [
        (random.Random(0).sample(range(100, 9000), 60), "regression"),
        ([f"${price}" for price in range(100, 940, 14)], "regression"),
        ([("$5", "$10", "$20")[index % 3] for index in range(60)], "single_label_classification"),
        ([1980 + index % 30 for index in range(60)], "regression"),
        ([index % 30 for index in range(60)], "single_label_classification"),
        ([(200, 404, 500)[index % 3] for index in range(60)], "single_label_classification"),
    ],
    ids=["prices", "dollars", "plans", "years", "numbered classes", "codes"],
)
def test_whole_numbers_are_scores_if_they_measure_something(labels, problem_type, train, tmp_path):
    train(pd.DataFrame({"text": sentences(60), "label": labels}), freeze_backbone=True)
    assert read_json(tmp_path / "out/config.json")["problem_type"] == problem_type


@pytest.mark.parametrize(
    ("form", "marks"),
    [("{}", ",."), ("{}", ".,"), ("{}", "\u202f."), ("${}", ",."), ("{} €", " ,"), ("{}%", ",."), ("{} °C", ".,")],
)
def test_scores_may_have_a_unit_and_their_thousands_grouped(form, marks, train, tmp_path):
    prices = [-50.5 + 137.25 * index for index in range(20)]
    written = [form.format(f"{price:,.2f}".translate(str.maketrans(",.", marks))) for price in prices]
    train(pd.DataFrame({"text": sentences(20), "label": written}), freeze_backbone=True)
    listed = read_csv(tmp_path / "out/eval_predictions.csv")
    assert sorted(float(row["label"]) for row in listed) == prices


def test_scores_in_two_currencies_are_refused(train):
    labels = [f"{'$€'[index % 2]}{index}.50" for index in range(20)]
    with pytest.raises(ValueError, match="differ in their units"):
        train(pd.DataFrame({"text": sentences(20), "label": labels}))


@pytest.mark.released
def test_the_names_of_the_classes_are_enough(train, tmp_path):
    texts = {
        "food": ["The soup needs more salt.", "We baked bread and ate it with cheese.", "Dinner was roast chicken."],
        "weather": ["It rained all night.", "A cold wind brought snow.", "The sun came out after the storm."],
        "sport": ["He scored in the last minute of the game.", "Our team won the match.", "She plays tennis."],
    }
    rows = [{"text": text} for group in texts.values() for text in group]
    results = train(rows, model=gpt1.RELEASED_MODEL, labels=list(texts))
    assert "eval_accuracy" not in results  # There is no truth to score against.
    new_texts = [
        "They cooked rice and beans for lunch.",
        "Thunder rolled through the clouds.",
        "The players kicked the ball.",
    ]
    assert list(gpt1.predict(tmp_path / "out", new_texts)["prediction"]) == list(texts)


def test_a_label_column_that_is_still_empty_counts_as_none(train, tmp_path):
    results = train(
        [{"text": text, "label": ""} for text in sentences(20)],
        labels=["cat", "dog"],
        test_file=[
            {"text": "a cat", "label": "cat"},
            {"text": "a dog", "label": "dog"},
        ],
    )
    assert results["test_samples"] == 2
    assert list(read_json(tmp_path / "out/config.json")["label2id"]) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"labels": ["cat"]}, "two or more different names"),
        ({"labels": ["cat", "dog"], "seeds": [1, 2]}, "needs labelled rows"),
        ({"labels": ["cat", "dog"], "early_stopping_patience": 2}, "need labelled rows to validate on"),
        ({}, "--labels"),
    ],
)
def test_without_labels_what_needs_them_is_refused(keywords, message, train):
    with pytest.raises(ValueError, match=message):
        train([{"text": text} for text in sentences(20)], **keywords)
