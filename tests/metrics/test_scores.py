"""Each metric on a known value that no other metric would give."""

import evaluate
import numpy as np
import pytest
from datasets import Dataset
from sklearn.metrics import f1_score
from transformers import EvalPrediction

import modeling_gpt1 as gpt1
from modeling_gpt1.data import TASKS
from modeling_gpt1.metrics import scorers
from modeling_gpt1.metrics.paper import PaperMetric, load_metric
from modeling_gpt1.metrics.problems import Classes, LabelSets

from ..inference.heads import make_head
from ..tiny import tickets

# 3 true positives, 1 false negative, 2 false positives and 4 true negatives.
LABELS = np.array([1, 1, 1, 1, 0, 0, 0, 0, 0, 0])
GUESSES = np.array([1, 1, 1, 0, 1, 1, 0, 0, 0, 0])
CLASSES = EvalPrediction(np.eye(2)[GUESSES], LABELS)
SCORES = EvalPrediction(np.array([[0.0], [2.0], [1.0], [9.0]]), np.array([0.0, 1.0, 2.0, 3.0]))
CONSTANT_SCORES = EvalPrediction(np.ones((4, 1)), SCORES.label_ids)


@pytest.mark.parametrize(
    ("name", "outputs", "expected"),
    [
        ("accuracy", CLASSES, {"accuracy": 0.7}),
        ("f1", CLASSES, {"f1": 6 / 9, "accuracy": 0.7}),
        ("macro_f1", CLASSES, {"macro_f1": (6 / 9 + 8 / 11) / 2, "accuracy": 0.7}),
        ("matthews_correlation", CLASSES, {"matthews_correlation": 10 / 600**0.5, "accuracy": 0.7}),
        ("pearson", SCORES, {"pearson": 13 / 250**0.5, "spearmanr": 0.8}),
        ("pearson", CONSTANT_SCORES, {"pearson": 0, "spearmanr": 0}),
    ],
)
def test_a_metric_has_its_known_value(name, outputs, expected):
    assert load_metric(name)(outputs) == pytest.approx(expected)


def test_an_unknown_metric_is_refused():
    with pytest.raises(ValueError, match="There is no metric 'bleu'"):
        load_metric("bleu")


def test_each_task_has_the_papers_metric():
    others = {"cola": "matthews_correlation", "mrpc": "f1", "qqp": "f1", "stsb": "pearson"}
    assert {name: task.metric for name, task in TASKS.items()} == dict.fromkeys(TASKS, "accuracy") | others


def test_each_class_has_its_known_precision_and_recall():
    report = Classes(("no", "yes"), "accuracy").by_class(LABELS, GUESSES)
    no = {"precision_no": 4 / 5, "recall_no": 4 / 6, "support_no": 6}
    yes = {"precision_yes": 3 / 5, "recall_yes": 3 / 4, "support_yes": 4}
    assert report == pytest.approx(no | yes)


def test_sets_of_labels_have_their_known_scores():
    # The first label has an F1 of 4/5 and the second of 1/2. The third never occurs, and so does not count.
    labels = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 0], [0, 0, 0]], dtype=float)
    guesses = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0]], dtype=float)
    scores = LabelSets(("a", "b", "c"), "micro_f1").scores(labels, guesses)
    assert scores == pytest.approx({"micro_f1": 6 / 9, "macro_f1": (4 / 5 + 1 / 2) / 2, "accuracy": 1 / 4})


def test_the_averaged_f1_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels, guesses = rng.choice([0, 1, 2, 5], size=(2, 40))
    assert scorers.macro_f1(labels, guesses) == pytest.approx(f1_score(labels, guesses, average="macro"))

    labels, guesses = (rng.random((2, 40, 4)) < [0.5, 0.2, 0.1, 0]).astype(float)
    for average in ("micro", "macro"):
        expected = f1_score(labels, guesses, average=average, zero_division=np.nan)
        assert scorers.MULTI_LABEL_SCORERS[f"{average}_f1"](labels, guesses) == pytest.approx(expected)


def test_the_calibration_error_has_its_known_value():
    # Two rows claim 0.95 and one of them is right. Three claim 0.65, and all are right.
    probabilities = np.array([0.95, 0.95, 0.65, 0.65, 0.65])
    came_true = np.array([True, False, True, True, True])
    error = scorers.expected_calibration_error(probabilities, came_true)
    assert error == pytest.approx((2 * 0.45 + 3 * 0.35) / 5)


def test_standard_errors_are_binomial_for_accuracy_and_shrink_with_more_rows():
    problem = Classes(("no", "yes"), "accuracy")
    few = problem.standard_errors(np.tile(LABELS, 10), np.tile(GUESSES, 10))
    many = problem.standard_errors(np.tile(LABELS, 40), np.tile(GUESSES, 40))
    assert few["accuracy"] == pytest.approx((0.7 * 0.3 / 100) ** 0.5)
    assert many["macro_f1"] == pytest.approx(few["macro_f1"] / 2, rel=0.2)


def test_the_evaluate_library_combines_the_metrics_and_feeds_them_in_batches():
    metric = evaluate.combine([PaperMetric("f1"), PaperMetric("pearson")])
    for part in (slice(0, 4), slice(4, 10)):
        metric.add_batch(predictions=GUESSES[part].tolist(), references=LABELS[part].tolist())
    results = metric.compute()
    assert results["f1"] == pytest.approx(6 / 9)
    assert results["pearson"] == pytest.approx(10 / 600**0.5)


def test_the_evaluate_librarys_evaluator_gives_our_scores(base):
    label2id = {"bird": 0, "cat": 1, "dog": 2}
    model, tokenizer = make_head(base, id2label=dict(enumerate(label2id)), label2id=label2id)
    rows = tickets(20)
    numbered = Dataset.from_list([{"text": row["text"], "label": label2id[row["label"]]} for row in rows])
    theirs = evaluate.evaluator("text-classification").compute(
        model,
        tokenizer=tokenizer,
        data=numbered,
        metric=PaperMetric("macro_f1"),
        label_mapping=label2id,
    )
    assert theirs["macro_f1"] == gpt1.evaluate((model, tokenizer), rows)["eval_macro_f1"] > 0
