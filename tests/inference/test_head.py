"""Prediction and evaluation follow the checkpoint, whoever made it, and agree with `pipeline`."""

import shutil

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import OpenAIGPTConfig, OpenAIGPTForSequenceClassification, pipeline

import modeling_gpt1 as gpt1
from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification, GPT1Tokenizer

from ..hub.stored import FOLDER
from ..tiny import read_csv, sentences, tickets, weights, write_csv

TEXTS = [*sentences(8), "a <extract> cat", "dog " * 100]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))


def save_head(base, folder, tokenizer=None, **config):
    torch.manual_seed(0)
    GPT1ForSequenceClassification.from_pretrained(base, **config).save_pretrained(folder)
    GPT1Tokenizer.from_pretrained(base, **{"task_tokens": True} if tokenizer is None else tokenizer).save_pretrained(
        folder
    )
    return folder


def assert_as_pipeline(folder, items=TEXTS, column="probability_{}"):
    ours = gpt1.predict(folder, items).to_dict("records")
    items = [item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]} for item in items]
    for row, theirs in zip(
        ours, pipeline("text-classification", str(folder))(items, top_k=None, truncation=True), strict=True
    ):
        assert [row[column.format(x["label"])] for x in theirs] == pytest.approx([x["score"] for x in theirs], abs=1e-4)
    return ours


@pytest.mark.parametrize("items", [TEXTS, PAIRS], ids=["texts", "pairs"])
@pytest.mark.parametrize(
    "tokenizer",
    [
        {"task_tokens": True},
        {},
        {"add_eos_token": True},
        {"task_tokens": True, "truncation_side": "left", "model_max_length": 9},
    ],
    ids=str,
)
def test_a_text_is_framed_as_the_tokenizer_does(tokenizer, items, base, tmp_path):
    assert_as_pipeline(save_head(base, tmp_path, tokenizer, num_labels=3), items)


def test_a_converted_head_reads_bare_text(base, tokenizer, tmp_path):
    gpt1.export(base, output_dir=tmp_path / "old")
    config = OpenAIGPTConfig.from_pretrained(tmp_path / "old", initializer_range=0.5)
    OpenAIGPTForSequenceClassification(config).save_pretrained(tmp_path / "old")
    gpt1.convert(tmp_path / "old", output_dir=tmp_path / "new")
    answers = assert_as_pipeline(tmp_path / "new")
    rows = [{"text": row["text"], "label": row["prediction"]} for row in answers]
    assert gpt1.evaluate(tmp_path / "new", rows)["eval_accuracy"] == 1


def test_several_labels_get_sigmoids(base, tmp_path):
    for row in assert_as_pipeline(save_head(base, tmp_path, num_labels=3, problem_type="multi_label_classification")):
        assert row["prediction"] == [f"LABEL_{n}" for n in range(3) if row[f"probability_LABEL_{n}"] > 0.5]


@pytest.mark.parametrize(("outputs", "column"), [(1, "prediction"), (2, "score_{}")])
def test_scores_stay_as_they_are(outputs, column, base, tmp_path):
    assert_as_pipeline(save_head(base, tmp_path, num_labels=outputs, problem_type="regression"), column=column)


def test_format_1s_folders_predict():
    assert_as_pipeline(FOLDER / "format-1/classifier", TEXTS[:3])
    assert_as_pipeline(FOLDER / "format-1/run/checkpoint-4", TEXTS[:3])
    assert gpt1.predict(FOLDER / "format-1/similarity", [("a", "it"), ("it", "a")])["prediction"].nunique() == 1
    assert gpt1.predict(FOLDER / "format-1/multiple_choice", [("a cat", ["sat", "ran"])])["prediction"][0] in "01"


def test_a_task_needs_a_head_with_its_labels(base, data_dir, tmp_path, caplog):
    def accuracy(name, *labels):
        head = save_head(base, tmp_path / name, id2label=dict(enumerate(labels)))
        return gpt1.evaluate(head, task="rte", data_dir=data_dir)

    right, swapped = accuracy("a", "entailment", "not_entailment"), accuracy("b", "NOT_ENTAILMENT", "ENTAILMENT")
    assert right["eval_recall_entailment"] == pytest.approx(1 - swapped["eval_recall_entailment"])
    assert accuracy("c", "LABEL_0", "LABEL_1")["eval_loss"] == right["eval_loss"] != swapped["eval_loss"]
    assert "have no names" in caplog.text
    with pytest.raises(ValueError, match=r"labels are \['cat', 'dog'\]"):
        accuracy("d", "cat", "dog")


@pytest.mark.parametrize(
    ("labels", "order", "said"),
    [
        (["bird", "cat", "dog"], [0, 1, 2], "same labels"),
        (["dog", "bird", "cat"], [1, 2, 0], "same labels"),
        (["a", "b", "c"], None, "new head"),
    ],
)
def test_training_keeps_a_head_only_for_the_same_labels(labels, order, said, base, tmp_path, caplog):
    start = save_head(base, tmp_path / "start", id2label=dict(enumerate(labels)))
    with caplog.at_level("INFO", "modeling_gpt1"):
        gpt1.finetune(tickets(), tmp_path / "out", recipe="paper", model=start, max_steps=1, learning_rate=0, seed=7)
    before, after = (weights(folder)["classifier.weight"] for folder in (start, tmp_path / "out"))
    assert torch.equal(after, before[order]) if order else not torch.isin(after, before).any()
    assert said in caplog.text


@pytest.mark.parametrize(
    "method",
    [
        LoraConfig(task_type="SEQ_CLS", init_lora_weights=False),
        PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2),
    ],
    ids=["lora", "prompt"],
)
def test_an_adapter_that_a_user_saved_predicts(method, base, framing, tmp_path):
    model = get_peft_model(GPT1ForSequenceClassification.from_pretrained(base, num_labels=3), method).eval()
    model.save_pretrained(tmp_path)
    expected = [model(**framing(text, return_tensors="pt")).logits.softmax(-1)[0, 2].item() for text in TEXTS[:4]]
    assert gpt1.predict(tmp_path, TEXTS[:4])["probability_LABEL_2"].tolist() == pytest.approx(expected, abs=1e-5)
    assert gpt1.predict((model, framing), TEXTS)["probability_LABEL_2"][:4].tolist() == pytest.approx(
        expected, abs=1e-5
    )


def test_an_adapter_with_one_output_needs_its_transformation(base, framing, tmp_path):
    model = get_peft_model(GPT1ForMultipleChoice.from_pretrained(base), LoraConfig(task_type="SEQ_CLS"))
    for part in (model, framing):
        part.save_pretrained(tmp_path)
    question = [("the cat", ["sat", "ran"])]
    with pytest.raises(ValueError, match="--transform"):
        gpt1.predict(tmp_path, question)
    assert gpt1.predict(tmp_path, question, transform="multiple_choice").equals(
        gpt1.predict((model, framing), question)
    )


def test_a_head_without_its_weights_is_refused(base, classifier, tmp_path):
    shutil.copy(base / "model.safetensors", shutil.copytree(classifier, tmp_path / "model"))
    with pytest.raises(ValueError, match="lacks the weights of the head"):
        gpt1.predict(tmp_path / "model", ["a cat"])


@pytest.mark.parametrize("blank", ["", '""', " "])
def test_each_row_given_gets_one_row(blank, classifier, tmp_path):
    (tmp_path / "in.csv").write_text(f"text\na cat\n{blank}\na dog\nthe end\n")
    gpt1.predict(classifier, tmp_path / "in.csv", tmp_path / "out.csv")
    assert [bool(row["prediction"]) for row in read_csv(tmp_path / "out.csv")] == [True, False, True, True]


def test_a_cell_that_is_no_text_is_refused_with_its_row(classifier, tmp_path):
    with pytest.raises(ValueError, match=r"row 2.*'text'"):
        gpt1.predict(classifier, [{"text": "a cat"}, {"text": {"en": "a dog"}}])
    assert len(gpt1.predict(classifier, write_csv(tmp_path / "t.csv", [["text"]]))) == 0


@pytest.mark.parametrize("is_old", [True, False])
def test_an_adapter_reads_unframed_rows_as_it_did_in_training(is_old, base, tokenizer, tmp_path):
    model = GPT1ForSequenceClassification.from_pretrained(base, add_task_tokens=not is_old)
    model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS")).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    if is_old:
        path = tmp_path / "tokenizer_config.json"
        path.write_text(path.read_text().replace('"gpt1_format": 4,', ""))
    expected = model(**tokenizer("the cat", return_tensors="pt")).logits.softmax(-1)[0, 1].item()
    assert gpt1.predict(tmp_path, ["the cat"])["probability_LABEL_1"][0] == pytest.approx(expected, abs=1e-5)
