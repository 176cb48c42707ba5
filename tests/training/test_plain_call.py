"""`finetune` with a table and nothing else."""

import logging
import random

import numpy as np
import pandas as pd
import pytest
from transformers import pipeline

import modeling_gpt1 as gpt1
from modeling_gpt1.data.task_data import TaskData
from modeling_gpt1.metrics.scorers import expected_calibration_error
from modeling_gpt1.training.finetuning.initial_model import InitialModel
from modeling_gpt1.training.finetuning.job import FinetuningJob
from modeling_gpt1.training.finetuning.recipes import Recipe

from ..tiny import assert_same_weights, read_json, sentences, tickets, weights

PAPER_SETTINGS = {
    "learning_rate": 6.25e-5,
    "total_batch_size": 32,
    "num_train_epochs": 3,
    "lm_loss_weight": 0.5,
    "warmup_steps": 0.002,
    "fit_head": None,
    "class_weights": None,
}


@pytest.fixture
def train(base, tmp_path):
    def run(rows, name="out", model=base, **keywords):
        return gpt1.finetune(rows, tmp_path / name, model=model, **keywords)

    return run


@pytest.fixture(scope="module")
def plain_run(base, tmp_path_factory):
    """The folder of a finished run on twenty rows, with no options."""
    folder = tmp_path_factory.mktemp("plain")
    gpt1.finetune(tickets(20), folder, model=base)
    return folder


def settings_of(folder):
    return read_json(folder / "run.json")["settings"]


def has_trained(folder, base):
    name = "model.layers.0.mlp.up_proj.weight"
    return not weights(folder)[name].equal(weights(base)[name])


def skewed(count, seed, noise=0.0):
    """Make rows of which one in ten is rare. The last word gives the class away, except in a share `noise` of them."""
    rng = random.Random(seed)
    rows = []
    for number, text in enumerate(sentences(count, seed)):
        label = "common" if number % 10 else "rare"
        word = "cat" if label == "common" else "dog"
        if rng.random() < noise:
            word = rng.choice(["cat", "dog"])
        rows.append({"text": f"{text} {word}", "label": label})
    return rows


def test_a_program_with_no_logging_is_told_the_choices_and_the_baselines(train, tmp_path, capsys, monkeypatch):
    pd.DataFrame(tickets()).to_csv(tmp_path / "tickets.csv", index=False)
    monkeypatch.setattr(logging.getLogger("modeling_gpt1"), "propagate", False)  # This hides pytest's handlers.
    results = train(tmp_path / "tickets.csv", max_steps=2)

    printed = capsys.readouterr().err
    assert "the transformation is classification" in printed
    assert f"the model {results['eval_macro_f1']:.3f}, TF-IDF {results['eval_tfidf_macro_f1']:.3f}" in printed
    assert f"the commonest answer {results['eval_majority_macro_f1']:.3f}" in printed


@pytest.mark.parametrize(
    ("length", "words"),
    [
        ({"num_train_epochs": 1}, "one epoch"),
        ({"num_train_epochs": 1.5}, "1.5 epochs"),
        ({"max_steps": 2}, "2 updates"),
    ],
)
def test_a_run_says_how_long_it_will_train(train, caplog, length, words):
    with caplog.at_level(logging.INFO, "modeling_gpt1"):
        train(tickets(20), **length)
    assert f"Recipe auto: {words} in batches of" in caplog.text


def test_twenty_rows_leave_a_trained_model(plain_run, base):
    assert has_trained(plain_run, base)
    assert read_json(plain_run / "all_results.json")["kept_step"] > 20


def test_twenty_rows_leave_a_trained_model_with_the_papers_recipe_too(train, base, tmp_path):
    assert train(tickets(20), recipe="paper")["kept_step"] > 1
    assert has_trained(tmp_path / "out", base)
    assert PAPER_SETTINGS.items() <= settings_of(tmp_path / "out").items()


def test_a_finished_run_keeps_checkpoints_only_if_asked(plain_run, train, base, tmp_path):
    train(tickets(20), save_total_limit=2)
    assert list((tmp_path / "out").glob("checkpoint-*/optimizer.pt"))
    assert not list(plain_run.glob("checkpoint-*"))
    assert_same_weights(plain_run, tmp_path / "out")
    assert gpt1.finetune(tickets(20), plain_run, model=base) == read_json(plain_run / "all_results.json")


def test_a_large_table_takes_fewer_updates_than_with_the_papers_recipe(base, data_dir, tmp_path):
    data = TaskData.from_task("cola", data_dir)
    data.splits["train"] = data.splits["train"].select([0] * 31_000)
    args = FinetuningJob(data, InitialModel(str(base)), Recipe("auto")).training_arguments(tmp_path, earlier=None)
    assert args.total_batch_size == 32
    assert args.num_train_epochs == 2


def test_a_task_keeps_the_papers_recipe_unless_auto_is_asked_for(train, data_dir, tmp_path):
    train(None, "paper", task="rte", data_dir=data_dir)
    assert PAPER_SETTINGS.items() <= settings_of(tmp_path / "paper").items()

    train(None, "auto", task="rte", data_dir=data_dir, recipe="auto", max_steps=1)
    auto_settings = settings_of(tmp_path / "auto")
    assert all(auto_settings[name] != value for name, value in PAPER_SETTINGS.items())


def test_an_explicit_setting_wins(train, tmp_path):
    given = {
        "learning_rate": 0.003,
        "num_train_epochs": 1,
        "warmup_steps": 0,
        "lm_loss_weight": 0.25,
        "per_device_train_batch_size": 5,
        "metric_for_best_model": "loss",
    }
    assert train(tickets(), fit_head=False, class_weights="none", **given)["train_steps"] == 11
    expected = {**given, "fit_head": None, "class_weights": None}
    assert expected.items() <= settings_of(tmp_path / "out").items()


def test_a_skewed_table_learns_its_rare_class(train, tmp_path):
    results = train(skewed(300, 0), test_file=skewed(200, 1), learning_rate=3e-3, num_train_epochs=8)
    assert settings_of(tmp_path / "out")["metric_for_best_model"] == "macro_f1"
    assert results["test_recall_rare"] > 0.6
    assert results["test_recall_common"] > 0.6


@pytest.mark.parametrize("keywords", [{}, {"recipe": "paper", "class_weights": "balanced"}, {"lora_rank": 2}], ids=str)
def test_calibrating_takes_back_the_class_weights_as_far_as_the_score_allows(keywords, train, tmp_path, monkeypatch):
    rows = skewed(500, 0, noise=0.7)
    options = {"validation_file": skewed(300, 1, noise=0.7), "learning_rate": 1e-3, "num_train_epochs": 1, **keywords}
    options["metric_for_best_model"] = "macro_f1"
    calibrated = train(rows, **options)
    monkeypatch.setattr("modeling_gpt1.training.finetuning.steps.correct_head", lambda *_: None)
    raw = train(rows, "raw", **options)
    assert calibrated["eval_macro_f1"] >= raw["eval_macro_f1"] - 0.01
    assert calibrated["eval_loss"] < 0.95 * raw["eval_loss"]

    test_rows = skewed(5, 2, noise=0.7)
    probabilities = gpt1.predict(tmp_path / "out", test_rows)["probability_rare"]
    answers = pipeline("text-classification", str(tmp_path / "out"), top_k=None)(test_rows[0]["text"])[0]
    scores = {answer["label"]: answer["score"] for answer in answers}
    assert scores["rare"] == pytest.approx(probabilities[0], abs=1e-5)


def test_a_rare_label_among_several_is_not_overstated_either(train, tmp_path):
    def with_label_lists(rows):
        return [{**row, "label": [row["label"]]} for row in rows]

    validation = with_label_lists(skewed(400, 1, noise=1))
    train(with_label_lists(skewed(400, 0, noise=1)), validation_file=validation, num_train_epochs=1)
    assert gpt1.predict(tmp_path / "out", validation)["probability_rare"].mean() == pytest.approx(0.1, abs=0.03)


def test_the_calibration_error_is_that_of_the_predictions(train, tmp_path):
    known = expected_calibration_error(np.array([0.95, 0.95, 0.6, 0.6]), np.array([1, 0, 1, 1]))
    assert known == pytest.approx(0.425)

    results = train(tickets(), validation_file=tickets(50, 1), max_steps=2)
    rows = pd.read_csv(tmp_path / "out" / "eval_predictions.csv")
    confidence = rows.filter(like="probability").max(axis=1).to_numpy()
    is_right = (rows["label"] == rows["prediction"]).to_numpy()
    expected = expected_calibration_error(confidence, is_right)
    assert results["eval_calibration_error"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("make_row", "metric"),
    [
        (lambda n: {"text": f"{n} {'xy'[n % 2]}", "label": n % 2}, "macro_f1"),
        (lambda n: {"text": f"{n} {'xy'[n % 2]}", "label": ["ab"[n % 2], "c"]}, "micro_f1"),
        (lambda n: {"text": f"{n} {'xy'[n % 2]}", "label": n % 2 + 0.5}, "pearson"),
        (lambda n: {"premise": f"{n} x", "hypothesis": "xy"[n % 2], "label": n % 2}, "macro_f1"),
        (lambda n: {"question": f"{n}", "choices": ["no"] * (n % 3) + ["yes", "no"], "label": "yes"}, "accuracy"),
    ],
    ids=["classes", "labels", "scores", "pairs", "choices"],
)
def test_tfidf_is_scored_on_every_kind_of_table(make_row, metric, train):
    results = train([make_row(number) for number in range(60)], max_steps=1)
    assert results[f"eval_tfidf_{metric}"] == pytest.approx(1, abs=0.01)


def test_of_equal_scores_the_later_model_is_kept(train):
    results = train(tickets(20), learning_rate=0, num_train_epochs=3)
    assert results["kept_step"] == results["train_steps"]


def test_a_head_with_the_same_labels_is_not_fitted_anew(plain_run, train, tmp_path):
    labels = read_json(plain_run / "config.json")["label2id"]
    train([row for row in tickets(seed=1) if row["label"] in labels], model=plain_run, learning_rate=0, max_steps=1)
    before = weights(plain_run)["classifier.weight"]
    after = weights(tmp_path / "out")["classifier.weight"]
    # Calibration scales the layer.
    assert after / after.norm() == pytest.approx(before / before.norm(), abs=1e-5)


def test_a_head_that_has_learned_its_rows_by_heart_is_made_less_sure(train):
    rows = skewed(100, 0, noise=1)
    settings = {
        "validation_file": skewed(50, 1, noise=1),
        "test_file": skewed(300, 2, noise=1),
        "learning_rate": 1e-2,
        "num_train_epochs": 20,
        "total_batch_size": 25,
        "eval_strategy": "no",
        "save_strategy": "no",
        "class_weights": "none",
        "lm_loss_weight": 0,
    }
    raw = train(rows, "paper", recipe="paper", **settings)
    calibrated = train(rows, "auto", recipe="auto", **settings)
    assert calibrated["test_loss"] < 0.6 * raw["test_loss"]
