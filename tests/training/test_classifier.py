"""What a user needs in order to trust a classifier: honest scores, its mistakes, and the means to do better."""

import json
import shutil
import sys
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score, precision_recall_fscore_support
from torch.nn import functional as F
from transformers import pipeline

import modeling_gpt1 as gpt1
from modeling_gpt1.data.tables import labels as label_reading
from modeling_gpt1.training.head_trainer import HeadTrainer

from ..tiny import assert_same_weights, read_csv, read_json, sentences, tickets, weights

LEARNING = {"learning_rate": 1e-2, "total_batch_size": 8}
TAGGED = [
    {"text": f"{text} {' '.join(tags)}", "tags": tags}
    for text, tags in zip(sentences(60), [["cat"], ["cat", "dog"], [], ["dog"]] * 15, strict=True)
]


@pytest.fixture
def train(base, tmp_path):
    def run(rows=None, name="out", **keywords):
        rows = tickets() if rows is None else rows
        return gpt1.finetune(rows, tmp_path / name, **{"recipe": "paper", "model": base} | keywords)

    return run


def test_the_scores_are_those_of_the_predictions_file_which_has_its_surest_mistakes_first(train, tmp_path):
    results = train(validation_file=tickets(50, 1), test_file=tickets(20, 2), learning_rate=3e-3)
    rows = pd.read_csv(tmp_path / "out" / "eval_predictions.csv")
    assert list(rows) == ["text", "label", "prediction", "probability_bird", "probability_cat", "probability_dog"]
    assert sorted(zip(rows["text"], rows["label"], strict=True)) == sorted(
        tuple(row.values()) for row in tickets(50, 1)
    )
    wrong, sureness = rows["label"] != rows["prediction"], rows.filter(like="probability").max(axis=1)
    assert wrong.is_monotonic_decreasing
    assert 1 < wrong.sum() < 50
    assert sureness[wrong].is_monotonic_decreasing

    precision, recall, f1, support = precision_recall_fscore_support(rows["label"], rows["prediction"], zero_division=0)
    accuracy = 1 - wrong.mean()
    expected = {
        "macro_f1": f1.mean(),
        "precision_cat": precision[1],
        "recall_dog": recall[2],
        "support_bird": support[0],
    }
    expected |= {"majority_accuracy": support.max() / 50, "accuracy_stderr": (accuracy * (1 - accuracy) / 50) ** 0.5}
    assert {name: results[f"eval_{name}"] for name in expected} == pytest.approx(expected)
    assert 0 < results["eval_macro_f1_stderr"] < 0.2
    assert len(read_csv(tmp_path / "out" / "test_predictions.csv")) == 20


def test_what_would_mislead_is_warned_of(train, caplog):
    validation = [row for row in tickets(30, 1) if row["label"] != "bird"]
    train(validation_file=[*validation, {"text": tickets()[0]["text"].upper(), "label": "cat"}], learning_rate=0)
    for warning in (
        "does not beat always guessing the commonest class, 'cat'",
        "no score covers them: 'bird'",
        "1 of the",
    ):
        assert warning in caplog.text
    caplog.clear()
    train(tickets(200), "good", validation_file=tickets(50, 2), **LEARNING)
    assert not caplog.text


def test_a_rare_class_is_validated_too_and_the_data_seed_chooses_the_rows(train, tmp_path):
    rows = [*tickets(100), *({"text": f"rare {n}", "label": "rare"} for n in range(2))]
    held_out = []
    for name, seeds in {"a": {"seed": 1, "data_seed": 5}, "b": {"seed": 2, "data_seed": 5}, "c": {"seed": 1}}.items():
        assert train(rows, name, max_steps=1, **seeds)["eval_support_rare"] == 1
        held_out.append({row["text"] for row in read_csv(tmp_path / name / "eval_predictions.csv")})
    assert held_out[0] == held_out[1] != held_out[2]


def test_macro_f1_can_choose_the_epoch(train, tmp_path):
    results = train(tickets(200), validation_file=tickets(50, 1), metric_for_best_model="macro_f1", **LEARNING)
    history = read_json(tmp_path / "out" / "trainer_state.json")["log_history"]
    assert results["eval_macro_f1"] == max(entry.get("eval_macro_f1", 0) for entry in history) > 0.4


@pytest.mark.parametrize("passes", [1, 4])
def test_class_weights_balance_the_loss_and_keep_the_auxiliary_one(passes, train, tmp_path, monkeypatch):
    monkeypatch.setattr("modeling_gpt1.training.finetuning.calibrate", lambda *_: None)
    rows, settings = tickets(), {"total_batch_size": 60, "max_steps": 1, "learning_rate": 0}
    results = train(validation_file=rows, class_weights="balanced", gradient_accumulation_steps=passes, **settings)
    model = gpt1.GPT1ForSequenceClassification.from_pretrained(tmp_path / "out").train()
    tokenizer = gpt1.GPT1Tokenizer.from_pretrained(tmp_path / "out")
    out = model(**tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt"), auxiliary_loss=True)
    labels = torch.tensor([model.config.label2id[row["label"]] for row in rows])
    losses = F.cross_entropy(out.logits, labels, reduction="none")
    by_class = fmean(losses[labels == number].mean().item() for number in range(3))
    history = read_json(tmp_path / "out" / "trainer_state.json")["log_history"]
    assert results["train_loss"] == pytest.approx(by_class + out.loss.item(), abs=1e-4)
    assert [entry["eval_loss"] for entry in history if "eval_loss" in entry] == pytest.approx(
        [losses.mean().item()], abs=1e-4
    )


def test_patience_stops_the_run_and_a_resumed_run_stays_stopped(train, tmp_path, monkeypatch):
    scores = [0.5, 0.7, 0.6, 0.7]
    monkeypatch.setattr(HeadTrainer, "_scores", lambda *_: {"accuracy": scores.pop(0), "macro_f1": 0})
    for _ in range(2):
        results = train(num_train_epochs=9, early_stopping_patience=2, save_total_limit=2)
        assert (results["epoch"], results["kept_epoch"]) == (4, 2)
        assert_same_weights(tmp_path / "out", tmp_path / "out" / "checkpoint-4")
        (tmp_path / "out" / "all_results.json").unlink()


def test_max_length_holds_for_prediction_too(train, tmp_path):
    train(max_length=5, max_steps=1)
    answers = gpt1.predict(tmp_path / "out", ["the the the cat", "the the the dog", "the the cat"])["probability_cat"]
    assert answers[0] == answers[1] != answers[2]


def test_empty_rows_can_be_skipped_and_are_counted(train, tmp_path, caplog):
    rows = [{"text": None, "label": "cat"}, {"text": "a cat", "label": "#N/A"}, *tickets()]
    train(rows, "skipped")
    train()
    assert "skipped 2 of 62 rows" in caplog.text
    assert_same_weights(tmp_path / "skipped", tmp_path / "out")


def test_a_title_and_a_body_are_both_read_and_either_may_be_empty(train, tmp_path):
    rows = [
        {"title": "a bird" * (n % 2), "body": row["text"], "label": row["label"]} for n, row in enumerate(tickets())
    ]
    train(rows, text_column="title", text_pair_column="body", max_steps=1)
    theirs = pipeline("text-classification", str(tmp_path / "out"))(
        [{"text": x["title"], "text_pair": x["body"]} for x in rows[:2]]
    )
    for row, answer in zip(gpt1.predict(tmp_path / "out", rows[:2]).to_dict("records"), theirs, strict=True):
        assert row[f"probability_{answer['label']}"] == pytest.approx(answer["score"], abs=1e-5)


@pytest.mark.parametrize(
    ("spell", "keywords"),
    [(json.dumps, {}), (str, {}), (lambda tags: str(np.array(tags)), {}), (" ; ".join, {"label_separator": ";"})],
    ids=["json", "pandas", "numpy", "separator"],
)
def test_several_labels_are_the_same_however_a_cell_holds_them(spell, keywords, train, tmp_path):
    pd.DataFrame([row | {"tags": spell(row["tags"])} for row in TAGGED]).to_csv(tmp_path / "rows.csv")
    train(tmp_path / "rows.csv", "file", label_column="tags", max_steps=2, **keywords)
    train(TAGGED, label_column="tags", max_steps=2)
    assert_same_weights(tmp_path / "file", tmp_path / "out")


@pytest.mark.parametrize("spell", [list, lambda places: str(np.array(places, float))], ids=["list", "numpy"])
def test_a_list_of_zeros_and_ones_has_a_place_for_each_label(spell, train, tmp_path):
    train(
        [row | {"tags": spell([int(x in row["tags"]) for x in ("cat", "dog")])} for row in TAGGED],
        "places",
        label_column="tags",
        max_steps=2,
    )
    train(TAGGED, label_column="tags", max_steps=2)
    assert_same_weights(tmp_path / "places", tmp_path / "out")


@pytest.mark.parametrize("class_weights", [None, "balanced"])
def test_several_labels_go_through_training_scores_prediction_and_the_card(class_weights, train, tmp_path):
    results = train(TAGGED, label_column="tags", validation_file=TAGGED, class_weights=class_weights, **LEARNING)
    gpt1.predict(tmp_path / "out", TAGGED, tmp_path / "out.csv")
    guessed = [json.loads(row["prediction"]) for row in read_csv(tmp_path / "out.csv")]
    truth, guesses = (
        [[x in tags for x in ("cat", "dog")] for tags in sets] for sets in ([r["tags"] for r in TAGGED], guessed)
    )
    for average in ("micro", "macro"):
        assert results[f"eval_{average}_f1"] == pytest.approx(f1_score(truth, guesses, average=average))
    assert results["eval_accuracy"] > results["eval_majority_accuracy"] == 0.25
    assert gpt1.evaluate(tmp_path / "out", TAGGED)["eval_micro_f1"] == results["eval_micro_f1"]
    card = gpt1.upload(tmp_path / "out", repo_id="user/name", dry_run=True)["card"]
    assert all(words in card for words in ("may have several", "| micro_f1 |", "top_k=None"))


def test_lists_of_fractions_are_not_taken_for_names(train):
    with pytest.raises(ValueError, match="lists of fractions"):
        train([{"text": "a", "label": [0.2, 0.8]}, {"text": "b", "label": [0.6, 0.4]}])


def test_one_number_in_several_spellings_is_one_class(train, tmp_path):
    train([{"text": str(n), "label": x} for n, x in enumerate(["1", "01", "+1", "1.0", "007"] * 4)], max_steps=1)
    assert read_json(tmp_path / "out" / "config.json")["label2id"] == {"1": 0, "007": 1}


def test_ten_thousand_classes_finish_and_more_than_the_limit_are_refused(train, tmp_path):
    rows = [{"text": "a", "label": f"class {n}"} for n in range(label_reading.MOST_CLASSES + 1)]
    assert train(rows[:10_000], validation_file=rows[:300], max_steps=1)["eval_support_class 7"] == 1
    assert list(read_csv(tmp_path / "out" / "eval_predictions.csv")[0]) == [
        "text",
        "label",
        "prediction",
        "probability",
    ]
    with pytest.raises(ValueError, match="the limit is 20,000"):
        train(rows, "more")


def test_lora_changes_only_the_projections_and_resumes_predicts_and_uploads(train, base, tmp_path):
    settings = {"lora_rank": 2, "metric_for_best_model": "loss", "save_total_limit": 0, **LEARNING}
    results, folder = train(**settings), tmp_path / "out"
    change = {name: value - weights(base)[name] for name, value in weights(folder).items() if name in weights(base)}
    assert {name.split(".", 4)[-1] for name in change if change[name].any()} == {
        f"{x}_proj.weight" for x in ("qkv", "out", "up", "down")
    }
    assert torch.linalg.matrix_rank(change["model.layers.0.mlp.up_proj.weight"], atol=1e-5) == 2
    merged, adapter = (
        gpt1.predict(x, sentences(5))["probability_cat"]
        for x in (folder, folder / f"checkpoint-{results['kept_step']}")
    )
    assert merged.tolist() == pytest.approx(adapter.tolist(), abs=1e-4)
    assert "`lora_rank` | 2" in gpt1.upload(folder, repo_id="user/name", dry_run=True)["card"]
    for step in (7, 21):
        (again := tmp_path / str(step)).mkdir()
        shutil.copy(folder / "run.json", again)
        for name in {f"checkpoint-{step}", f"checkpoint-{min(step, results['kept_step'])}"}:
            shutil.copytree(folder / name, again / name)
        train(name=str(step), **settings)
        assert_same_weights(again, folder)


def test_lora_without_peft_names_the_extra(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ImportError, match=r'peft.*"lora"'):
        train(lora_rank=2)


def test_seeds_share_their_rows_and_validation_alone_chooses_the_best(train, tmp_path):
    contrary = [row | {"label": {"cat": "dog"}.get(row["label"], "cat")} for row in tickets(40, 1)]
    summary = train(tickets(100), seeds=[1, 2, 3], test_file=contrary, metric_for_best_model="loss", learning_rate=2e-3)
    folders = {seed: tmp_path / "out" / f"seed-{seed}" for seed in (1, 2, 3)}
    runs = {seed: read_json(folder / "all_results.json") for seed, folder in folders.items()}
    scores = [run["test_accuracy"] for run in runs.values()]
    assert (summary["test_accuracy_mean"], summary["test_accuracy_std"]) == (fmean(scores), stdev(scores))
    by_validation, by_test = (min(runs, key=lambda seed: runs[seed][key]) for key in ("eval_loss", "test_loss"))
    assert summary["best_seed"] == by_validation != by_test
    assert len({read_json(folder / "run.json")["settings"]["validation data"] for folder in folders.values()}) == 1
    assert_same_weights(tmp_path / "out", folders[by_validation])
    assert "`seeds` | [1, 2, 3]" in gpt1.upload(tmp_path / "out", repo_id="user/name", dry_run=True)["card"]
