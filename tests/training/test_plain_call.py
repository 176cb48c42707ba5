"""`finetune` with a table and nothing else."""

import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from transformers import pipeline

import modeling_gpt1 as gpt1
from modeling_gpt1.metrics.paper import expected_calibration_error

from ..tiny import assert_same_weights, read_json, sentences, tickets, weights


@pytest.fixture
def train(base, tmp_path):
    def run(rows, name="out", **keywords):
        return gpt1.finetune(rows, tmp_path / name, **{"model": base} | keywords)

    return run


def settings_of(folder):
    return read_json(folder / "run.json")["settings"]


def skewed(count, seed, noise=0.0):
    """One row in ten is rare. Its last word gives a row's class away, but for a share of them."""
    rng, rows = random.Random(seed), []
    for number, text in enumerate(sentences(count, seed)):
        label = "common" if number % 10 else "rare"
        word = rng.choice(["cat", "dog"]) if rng.random() < noise else {"common": "cat", "rare": "dog"}[label]
        rows.append({"text": f"{text} {word}", "label": label})
    return rows


def test_a_program_with_no_logging_is_told_the_choices_and_the_baselines(base, tmp_path):
    pd.DataFrame(tickets()).to_csv(tmp_path / "tickets.csv", index=False)
    program = f"import modeling_gpt1; modeling_gpt1.finetune('tickets.csv', 'out', model={str(base)!r})"
    said = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    results = read_json(tmp_path / "out" / "all_results.json")
    model, tfidf, commonest = (results[f"eval_{mark}macro_f1"] for mark in ("", "tfidf_", "majority_"))
    assert "the transformation is classification" in said.stderr
    assert f"the model {model:.3f}, TF-IDF {tfidf:.3f}, the commonest answer {commonest:.3f}" in said.stderr


@pytest.mark.parametrize("recipe", [None, "paper"])
def test_twenty_rows_leave_a_trained_model(recipe, train, base, tmp_path):
    results = train(tickets(20), recipe=recipe)
    name = "model.layers.0.mlp.up_proj.weight"
    assert not weights(tmp_path / "out")[name].equal(weights(base)[name])
    assert results["kept_step"] > (1 if recipe else 25)


def test_a_large_table_takes_fewer_updates_than_with_the_papers_recipe(train, tmp_path):
    rows = [{"text": f"a {number}", "label": number % 2} for number in range(31_000)]
    train(rows, max_steps=1, max_eval_samples=10)
    settings = settings_of(tmp_path / "out")
    assert (settings["total_batch_size"], settings["num_train_epochs"]) == (32, 2)


def test_a_task_keeps_the_papers_recipe_and_the_flag_chooses_either(train, data_dir, tmp_path):
    paper = {"learning_rate": 6.25e-5, "total_batch_size": 32, "num_train_epochs": 3, "lm_loss_weight": 0.5}
    paper |= {"warmup_steps": 0.002, "fit_head": None, "class_weights": None}
    train(None, "task", task="rte", data_dir=data_dir)
    train(tickets(), "table", recipe="paper")
    train(None, "auto", task="rte", data_dir=data_dir, recipe="auto")
    assert paper.items() <= settings_of(tmp_path / "task").items()
    assert paper.items() <= settings_of(tmp_path / "table").items()
    assert not paper.items() & [(name, settings_of(tmp_path / "auto")[name]) for name in paper]


def test_an_explicit_setting_wins(train, tmp_path):
    given = {"learning_rate": 0.003, "num_train_epochs": 1, "warmup_steps": 0, "lm_loss_weight": 0.25}
    given |= {"per_device_train_batch_size": 5, "metric_for_best_model": "loss"}
    assert train(tickets(), fit_head=False, class_weights="none", **given)["train_steps"] == 11
    assert (given | {"fit_head": None, "class_weights": None}).items() <= settings_of(tmp_path / "out").items()


def test_a_skewed_table_learns_its_rare_class(train, tmp_path):
    results = train(skewed(300, 0), test_file=skewed(200, 1), learning_rate=3e-3)
    assert settings_of(tmp_path / "out")["metric_for_best_model"] == "macro_f1"
    assert min(results["test_recall_rare"], results["test_recall_common"]) > 0.6


@pytest.mark.parametrize("keywords", [{}, {"recipe": "paper", "class_weights": "balanced"}, {"lora_rank": 2}], ids=str)
def test_class_weights_do_not_overstate_the_rare_class(keywords, train, tmp_path):
    test = skewed(500, 2, noise=0.7)
    train(skewed(500, 0, noise=0.7), validation_file=skewed(300, 1, noise=0.7), learning_rate=1e-3, **keywords)
    probabilities = gpt1.predict(tmp_path / "out", test)["probability_rare"]
    assert probabilities.mean() == pytest.approx(0.1, abs=0.03)
    answers = pipeline("text-classification", str(tmp_path / "out"), top_k=None)(test[0]["text"])[0]
    assert {x["label"]: x["score"] for x in answers}["rare"] == pytest.approx(probabilities[0], abs=1e-5)


def test_a_rare_label_among_several_is_not_overstated_either(train, tmp_path):
    rows, validation = ([x | {"label": [x["label"]]} for x in skewed(400, seed, noise=1)] for seed in (0, 1))
    train(rows, validation_file=validation)
    assert gpt1.predict(tmp_path / "out", validation)["probability_rare"].mean() == pytest.approx(0.1, abs=0.03)


def test_the_calibration_error_is_that_of_the_predictions(train, tmp_path):
    assert expected_calibration_error(np.array([0.95, 0.95, 0.6, 0.6]), np.array([1, 0, 1, 1])) == pytest.approx(0.425)
    results = train(tickets(), validation_file=tickets(50, 1))
    rows = pd.read_csv(tmp_path / "out" / "eval_predictions.csv")
    sureness, is_right = rows.filter(like="probability").max(axis=1), rows["label"] == rows["prediction"]
    expected = expected_calibration_error(sureness.to_numpy(), is_right.to_numpy())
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
    results = train(tickets(), learning_rate=0)
    assert results["kept_step"] == results["train_steps"]


def test_a_head_with_the_same_labels_is_not_fitted_anew(train, tmp_path):
    train(tickets(), "first", learning_rate=1e-2)
    train(tickets(seed=1), model=tmp_path / "first", learning_rate=0)
    before, after = (weights(tmp_path / name)["classifier.weight"] for name in ("first", "out"))
    assert after / after.norm() == pytest.approx(before / before.norm(), abs=1e-5)


def test_a_finished_run_keeps_checkpoints_only_if_asked(train, tmp_path):
    results = train(tickets())
    train(tickets(), "asked", save_total_limit=2)
    assert not list((tmp_path / "out").glob("checkpoint-*"))
    assert list((tmp_path / "asked").glob("checkpoint-*/optimizer.pt"))
    assert_same_weights(tmp_path / "out", tmp_path / "asked")
    assert train(tickets()) == results


def test_a_head_that_has_learned_its_rows_by_heart_is_made_less_sure(train, tmp_path):
    rows, validation, test = (skewed(count, seed, noise=1) for seed, count in enumerate((100, 50, 300)))
    settings = {"validation_file": validation, "test_file": test, "learning_rate": 1e-2, "num_train_epochs": 30}
    settings |= {"eval_strategy": "no", "save_strategy": "no", "total_batch_size": 16, "class_weights": "none"}
    raw, calibrated = (train(rows, recipe, recipe=recipe, lm_loss_weight=0, **settings) for recipe in ("paper", "auto"))
    assert calibrated["test_loss"] < 0.6 * raw["test_loss"]
