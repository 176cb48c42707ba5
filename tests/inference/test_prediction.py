"""Prediction follows the checkpoint, whoever made it, and agrees with `pipeline`."""

import pandas as pd
import pytest
from transformers import OpenAIGPTConfig, OpenAIGPTForSequenceClassification, pipeline

import modeling_gpt1 as gpt1
from modeling_gpt1.inference import predictor

from ..tiny import ROOT, read_csv, sentences, write_csv
from .heads import make_head, save_head

TEXTS = [*sentences(8), "a <extract> cat", "dog " * 100]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
FORMAT_1 = ROOT / "tests/hub/stored_files/format-1"


@pytest.fixture(scope="module")
def head(base):
    return make_head(base, id2label={0: "cat", 1: "dog"})


def assert_as_pipeline(folder, items=TEXTS, column="probability_{}"):
    ours = gpt1.predict(folder, items).to_dict("records")
    inputs = [item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]} for item in items]
    theirs = pipeline("text-classification", str(folder))(inputs, top_k=None, truncation=True)
    for row, answers in zip(ours, theirs, strict=True):
        for answer in answers:
            assert row[column.format(answer["label"])] == pytest.approx(answer["score"], abs=1e-4)
    return ours


@pytest.mark.parametrize(
    "tokenizer_options",
    [
        {"task_tokens": True},
        {},
        {"add_eos_token": True},
        {"task_tokens": True, "truncation_side": "left", "model_max_length": 9},
    ],
    ids=str,
)
def test_texts_and_pairs_are_framed_as_the_tokenizer_does(tokenizer_options, base, tmp_path):
    save_head(base, tmp_path, tokenizer_options, num_labels=3)
    assert_as_pipeline(tmp_path, TEXTS)
    assert_as_pipeline(tmp_path, PAIRS)


def test_a_converted_head_reads_bare_text(base, tmp_path):
    gpt1.export(base, output_dir=tmp_path / "old")
    config = OpenAIGPTConfig.from_pretrained(tmp_path / "old", initializer_range=0.5)
    OpenAIGPTForSequenceClassification(config).save_pretrained(tmp_path / "old")
    gpt1.convert(tmp_path / "old", output_dir=tmp_path / "new")
    answers = assert_as_pipeline(tmp_path / "new")
    rows = [{"text": row["text"], "label": row["prediction"]} for row in answers]
    assert gpt1.evaluate(tmp_path / "new", rows)["eval_accuracy"] == 1


def test_several_labels_get_sigmoids(base, tmp_path):
    save_head(base, tmp_path, num_labels=3, problem_type="multi_label_classification")
    for row in assert_as_pipeline(tmp_path):
        assert row["prediction"] == [f"LABEL_{n}" for n in range(3) if row[f"probability_LABEL_{n}"] > 0.5]


@pytest.mark.parametrize(("outputs", "column"), [(1, "prediction"), (2, "score_{}")])
def test_scores_stay_as_they_are(outputs, column, base, tmp_path):
    save_head(base, tmp_path, num_labels=outputs, problem_type="regression")
    assert_as_pipeline(tmp_path, column=column)


def test_format_1s_folders_predict():
    assert_as_pipeline(FORMAT_1 / "classifier", TEXTS[:3])
    assert_as_pipeline(FORMAT_1 / "run/checkpoint-4", TEXTS[:3])
    both_orders = gpt1.predict(FORMAT_1 / "similarity", [("a", "it"), ("it", "a")])
    assert both_orders["prediction"].nunique() == 1
    chosen = gpt1.predict(FORMAT_1 / "multiple_choice", [("a cat", ["sat", "ran"])])
    assert chosen["prediction"][0] in "01"


def test_a_head_that_records_only_its_columns_reads_as_many_texts(base):
    single = make_head(base, input_columns={"text": ["body"]})
    with pytest.raises(ValueError, match="each item is one text"):
        gpt1.predict(single, PAIRS)
    paired = make_head(base, input_columns={"text": ["premise"], "text_pair": ["hypothesis"]})
    with pytest.raises(ValueError, match="is for entailment, not for classification"):
        gpt1.predict(paired, PAIRS, transform="classification")


@pytest.mark.parametrize("blank", ["", '""', " "])
def test_each_row_given_gets_one_row(blank, head, tmp_path):
    (tmp_path / "in.csv").write_text(f"text\na cat\n{blank}\na dog\nthe end\n")
    gpt1.predict(head, tmp_path / "in.csv", tmp_path / "out.csv")
    assert [bool(row["prediction"]) for row in read_csv(tmp_path / "out.csv")] == [True, False, True, True]


@pytest.mark.parametrize(("limit", "value"), [("_ROWS_PER_CHUNK", 2), ("_CHARACTERS_PER_CHUNK", 30)])
def test_chunks_change_no_prediction(limit, value, head, monkeypatch):
    texts = ["", "", *TEXTS, None, "the end"]
    whole = gpt1.predict(head, texts)
    monkeypatch.setattr(predictor, limit, value)
    pd.testing.assert_frame_equal(gpt1.predict(head, texts), whole, atol=1e-5)


def test_a_cell_that_is_no_text_is_refused_with_its_row(head):
    with pytest.raises(ValueError, match=r"row 2.*'text'"):
        gpt1.predict(head, [{"text": "a cat"}, {"text": {"en": "a dog"}}])


def test_an_input_without_rows_gives_the_columns(head, tmp_path):
    for nothing in ([], write_csv(tmp_path / "header.csv", [["text"]])):
        frame = gpt1.predict(head, nothing)
        assert frame.empty
        assert list(frame) == ["text", "prediction", "probability_cat", "probability_dog"]
