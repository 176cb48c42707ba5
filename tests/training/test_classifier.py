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
from modeling_gpt1.training.finetuning.head_trainer import HeadTrainer

from ..tiny import assert_same_weights, read_csv, read_json, sentences, tickets, weights

LEARNING = {"learning_rate": 1e-2, "total_batch_size": 8}  # With these, a tiny model learns the tickets.
TAGS = ("cat", "dog")
TAGGED = [
    {"text": f"{text} {' '.join(tags)}", "tags": tags}
    for text, tags in zip(sentences(60), [["cat"], ["cat", "dog"], [], ["dog"]] * 15, strict=True)
]


@pytest.fixture
def train(base, tmp_path):
    def run(rows=None, name="out", **keywords):
        rows = tickets() if rows is None else rows
        return gpt1.finetune(rows, tmp_path / name, recipe="paper", model=base, **keywords)

    return run


@pytest.fixture(scope="module")
def tagged_run(base, tmp_path_factory):
    """The folder of a short run on rows whose labels are lists."""
    folder = tmp_path_factory.mktemp("tagged")
    gpt1.finetune(TAGGED, folder, recipe="paper", model=base, label_column="tags", max_steps=2)
    return folder


def indicators(tags):
    return [int(tag in tags) for tag in TAGS]


def log_history(folder):
    return read_json(folder / "trainer_state.json")["log_history"]


def card_of(folder):
    """Return the model card, without the spaces that align its tables."""
    card = gpt1.upload(folder, repo_id="user/name", dry_run=True)["card"]
    return " ".join(card.split())


def test_the_scores_are_those_of_the_predictions_file_which_has_its_surest_mistakes_first(train, tmp_path):
    validation = tickets(50, 1)
    results = train(validation_file=validation, test_file=tickets(20, 2), learning_rate=3e-3)
    rows = pd.read_csv(tmp_path / "out" / "eval_predictions.csv")
    assert list(rows) == ["text", "label", "prediction", "probability_bird", "probability_cat", "probability_dog"]
    written = zip(rows["text"], rows["label"], strict=True)
    assert sorted(written) == sorted((row["text"], row["label"]) for row in validation)
    assert len(read_csv(tmp_path / "out" / "test_predictions.csv")) == 20

    is_wrong = rows["label"] != rows["prediction"]
    confidence = rows.filter(like="probability").max(axis=1)
    assert 1 < is_wrong.sum() < 50
    assert is_wrong.is_monotonic_decreasing
    assert confidence[is_wrong].is_monotonic_decreasing

    precision, recall, f1, support = precision_recall_fscore_support(rows["label"], rows["prediction"], zero_division=0)
    accuracy = 1 - is_wrong.mean()
    expected = {
        "eval_macro_f1": f1.mean(),
        "eval_precision_cat": precision[1],
        "eval_recall_dog": recall[2],
        "eval_support_bird": support[0],
        "eval_majority_accuracy": support.max() / 50,
        "eval_accuracy_stderr": (accuracy * (1 - accuracy) / 50) ** 0.5,
    }
    assert {name: results[name] for name in expected} == pytest.approx(expected)
    assert 0 < results["eval_macro_f1_stderr"] < 0.2


def test_what_would_mislead_is_warned_of(train, caplog):
    validation = [row for row in tickets(30, 1) if row["label"] != "bird"]
    validation.append({"text": tickets()[0]["text"].upper(), "label": "cat"})
    train(validation_file=validation, learning_rate=0, max_steps=1)
    assert "does not beat always guessing the commonest class of the validation rows, 'cat'" in caplog.text
    assert "no score covers them: 'bird'" in caplog.text
    assert "1 of the" in caplog.text


def test_macro_f1_can_choose_the_epoch_and_a_good_run_gets_no_warning(train, tmp_path, caplog):
    results = train(tickets(200), validation_file=tickets(50, 2), metric_for_best_model="macro_f1", **LEARNING)
    best = max(entry.get("eval_macro_f1", 0) for entry in log_history(tmp_path / "out"))
    assert results["eval_macro_f1"] == best > 0.4
    assert not caplog.text


def test_a_rare_class_is_validated_too_and_the_data_seed_chooses_the_rows(train, tmp_path):
    rows = [*tickets(100), {"text": "rare 0", "label": "rare"}, {"text": "rare 1", "label": "rare"}]

    def held_out(name, **seeds):
        assert train(rows, name, max_steps=1, **seeds)["eval_support_rare"] == 1
        return {row["text"] for row in read_csv(tmp_path / name / "eval_predictions.csv")}

    chosen = held_out("first", seed=1, data_seed=5)
    assert held_out("other seed", seed=2, data_seed=5) == chosen
    assert held_out("no data seed", seed=1) != chosen


@pytest.mark.cpu
@pytest.mark.parametrize("accumulation_steps", [1, 4])
def test_class_weights_balance_the_loss_and_keep_the_auxiliary_one(accumulation_steps, train, tmp_path, monkeypatch):
    # Without calibration, the saved model is the one that computed the loss.
    monkeypatch.setattr("modeling_gpt1.training.finetuning.steps.correct_head", lambda *_: None)
    rows = tickets()
    results = train(
        validation_file=rows,
        class_weights="balanced",
        gradient_accumulation_steps=accumulation_steps,
        total_batch_size=60,
        max_steps=1,
        learning_rate=0,
    )

    model = gpt1.GPT1ForSequenceClassification.from_pretrained(tmp_path / "out").train()
    tokenizer = gpt1.GPT1Tokenizer.from_pretrained(tmp_path / "out")
    inputs = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
    outputs = model(**inputs, auxiliary_loss=True)
    labels = torch.tensor([model.config.label2id[row["label"]] for row in rows])
    losses = F.cross_entropy(outputs.logits, labels, reduction="none")
    balanced_loss = fmean(losses[labels == label].mean().item() for label in range(3))
    assert results["train_loss"] == pytest.approx(balanced_loss + outputs.loss.item(), abs=1e-4)

    validation_losses = [entry["eval_loss"] for entry in log_history(tmp_path / "out") if "eval_loss" in entry]
    assert validation_losses == pytest.approx([losses.mean().item()], abs=1e-4)


def test_patience_stops_the_run_and_a_resumed_run_stays_stopped(train, tmp_path, monkeypatch):
    scores = [0.5, 0.7, 0.6, 0.7]
    monkeypatch.setattr(HeadTrainer, "_scores", lambda *_: {"accuracy": scores.pop(0), "macro_f1": 0})
    for _ in range(2):
        results = train(num_train_epochs=9, early_stopping_patience=2, save_total_limit=2)
        assert results["epoch"] == 4
        assert results["kept_epoch"] == 2
        assert_same_weights(tmp_path / "out", tmp_path / "out" / "checkpoint-4")
        (tmp_path / "out" / "all_results.json").unlink()


def test_max_length_holds_for_prediction_too(train, tmp_path):
    train(max_length=5, max_steps=1)
    answers = gpt1.predict(tmp_path / "out", ["the the the cat", "the the the dog", "the the cat"])["probability_cat"]
    assert answers[0] == answers[1] != answers[2]


def test_empty_rows_can_be_skipped_and_are_counted(train, caplog):
    empty_rows = [{"text": None, "label": "cat"}, {"text": "a cat", "label": "#N/A"}]
    results = train([*empty_rows, *tickets()], max_steps=1)
    assert "skipped 2 of 62 rows" in caplog.text
    # A run on any other rows would be refused in this folder.
    assert train(tickets(), max_steps=1) == results


def test_a_title_and_a_body_are_both_read_and_either_may_be_empty(train, tmp_path):
    rows = []
    for number, row in enumerate(tickets()):
        rows.append({"title": "a bird" if number % 2 else "", "body": row["text"], "label": row["label"]})
    train(rows, text_column="title", text_pair_column="body", max_steps=1)

    pairs = [{"text": row["title"], "text_pair": row["body"]} for row in rows[:2]]
    answers = pipeline("text-classification", str(tmp_path / "out"))(pairs)
    predictions = gpt1.predict(tmp_path / "out", rows[:2]).to_dict("records")
    for prediction, answer in zip(predictions, answers, strict=True):
        assert prediction[f"probability_{answer['label']}"] == pytest.approx(answer["score"], abs=1e-5)


@pytest.mark.parametrize(
    ("spell", "keywords"),
    [(json.dumps, {}), (str, {}), (lambda tags: str(np.array(tags)), {}), (" ; ".join, {"label_separator": ";"})],
    ids=["json", "pandas", "numpy", "separator"],
)
def test_several_labels_are_the_same_however_a_cell_holds_them(spell, keywords, tagged_run, base, tmp_path):
    table = tmp_path / "rows.csv"
    pd.DataFrame([{**row, "tags": spell(row["tags"])} for row in TAGGED]).to_csv(table)
    # A run on any other rows or labels would be refused in this folder.
    results = gpt1.finetune(table, tagged_run, recipe="paper", model=base, label_column="tags", max_steps=2, **keywords)
    assert results == read_json(tagged_run / "all_results.json")


@pytest.mark.parametrize("spell", [list, lambda places: str(np.array(places, float))], ids=["list", "numpy"])
def test_a_list_of_zeros_and_ones_has_a_place_for_each_label(spell, tagged_run, train, tmp_path):
    train([{**row, "tags": spell(indicators(row["tags"]))} for row in TAGGED], label_column="tags", max_steps=2)
    assert_same_weights(tmp_path / "out", tagged_run)


@pytest.mark.cpu
@pytest.mark.parametrize("class_weights", [None, "balanced"])
def test_several_labels_go_through_training_scores_prediction_and_the_card(class_weights, train, tmp_path):
    results = train(TAGGED, label_column="tags", validation_file=TAGGED, class_weights=class_weights, **LEARNING)
    gpt1.predict(tmp_path / "out", TAGGED, tmp_path / "out.csv")
    truth = [indicators(row["tags"]) for row in TAGGED]
    guesses = [indicators(json.loads(row["prediction"])) for row in read_csv(tmp_path / "out.csv")]
    for average in ("micro", "macro"):
        assert results[f"eval_{average}_f1"] == pytest.approx(f1_score(truth, guesses, average=average))
    assert results["eval_accuracy"] > results["eval_majority_accuracy"] == 0.25
    assert gpt1.evaluate(tmp_path / "out", TAGGED)["eval_micro_f1"] == results["eval_micro_f1"]

    card = card_of(tmp_path / "out")
    for words in ("may have several", "| micro_f1 |", "top_k=None"):
        assert words in card


def test_lists_of_fractions_are_not_taken_for_names(train):
    with pytest.raises(ValueError, match="lists of fractions"):
        train([{"text": "a", "label": [0.2, 0.8]}, {"text": "b", "label": [0.6, 0.4]}])


def test_one_number_in_several_spellings_is_one_class(train, tmp_path):
    labels = ["1", "01", "+1", "1.0", "007"] * 4
    train([{"text": str(number), "label": label} for number, label in enumerate(labels)], max_steps=1)
    assert read_json(tmp_path / "out" / "config.json")["label2id"] == {"1": 0, "007": 1}


def test_ten_thousand_classes_finish_and_more_than_the_limit_are_refused(train, tmp_path):
    rows = [{"text": "a", "label": f"class {number}"} for number in range(20_001)]
    results = train(rows[:10_000], validation_file=rows[:30], max_train_samples=32, max_steps=1)
    assert results["eval_support_class 7"] == 1
    columns = list(read_csv(tmp_path / "out" / "eval_predictions.csv")[0])
    assert columns == ["text", "label", "prediction", "probability"]
    with pytest.raises(ValueError, match="the limit is 20,000"):
        train(rows, "more")


def test_lora_changes_only_the_projections_and_resumes_predicts_and_uploads(train, base, tmp_path):
    settings = {"lora_rank": 2, "metric_for_best_model": "loss", "save_total_limit": 0, **LEARNING}
    kept_step = train(**settings)["kept_step"]
    folder = tmp_path / "out"

    trained = weights(folder)
    changes = {name: trained[name] - value for name, value in weights(base).items()}
    changed = {name.split(".", 4)[-1] for name, change in changes.items() if change.any()}
    assert changed == {"qkv_proj.weight", "out_proj.weight", "up_proj.weight", "down_proj.weight"}
    assert torch.linalg.matrix_rank(changes["model.layers.0.mlp.up_proj.weight"], atol=1e-5) == 2

    merged = gpt1.predict(folder, sentences(5))["probability_cat"]
    with_adapter = gpt1.predict(folder / f"checkpoint-{kept_step}", sentences(5))["probability_cat"]
    assert merged.tolist() == pytest.approx(with_adapter.tolist(), abs=1e-4)
    assert "`lora_rank` | 2" in card_of(folder)

    for step in (7, 21):  # These are the first checkpoint and the last.
        resumed = tmp_path / f"from {step}"
        for name in {f"checkpoint-{step}", f"checkpoint-{min(step, kept_step)}"}:
            shutil.copytree(folder / name, resumed / name)
        shutil.copy(folder / "run.json", resumed)
        train(name=resumed.name, **settings)
        assert_same_weights(resumed, folder)


def test_lora_without_peft_names_the_extra(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ImportError, match=r'peft.*"lora"'):
        train(lora_rank=2)


def test_seeds_share_their_rows_and_validation_alone_chooses_the_best(train, tmp_path):
    # The better a model has learned the tickets, the worse it does on these.
    contrary = [{**row, "label": "dog" if row["label"] == "cat" else "cat"} for row in tickets(40, 1)]
    summary = train(tickets(100), seeds=[1, 2, 3], test_file=contrary, metric_for_best_model="loss", learning_rate=2e-3)
    folders = {seed: tmp_path / "out" / f"seed-{seed}" for seed in (1, 2, 3)}
    results = {seed: read_json(folder / "all_results.json") for seed, folder in folders.items()}

    scores = [one_run["test_accuracy"] for one_run in results.values()]
    assert summary["test_accuracy_mean"] == fmean(scores)
    assert summary["test_accuracy_std"] == stdev(scores)

    best_by_validation = min(results, key=lambda seed: results[seed]["eval_loss"])
    best_by_test = min(results, key=lambda seed: results[seed]["test_loss"])
    assert summary["best_seed"] == best_by_validation != best_by_test
    assert_same_weights(tmp_path / "out", folders[best_by_validation])

    validation_digests = {read_json(folder / "run.json")["settings"]["validation data"] for folder in folders.values()}
    assert len(validation_digests) == 1
    assert "`seeds` | [1, 2, 3]" in card_of(tmp_path / "out")
