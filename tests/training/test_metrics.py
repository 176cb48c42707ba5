"""Each metric on a value, worked out by hand, that no other would give. And the epoch that a metric chooses."""

import numpy as np
import pytest
from transformers import EvalPrediction

from modeling_gpt1.data import TASKS
from modeling_gpt1.training import load_metric
from modeling_gpt1.training.head_trainer import HeadTrainer

from ..tiny import assert_same_weights, read_json

# 3 true positives, 1 false negative, 2 false positives and 4 true negatives.
CLASSES = EvalPrediction(np.eye(2)[[1, 1, 1, 0, 1, 1, 0, 0, 0, 0]], np.array([1] * 4 + [0] * 6))
SCORES = EvalPrediction(np.array([[0.0], [2.0], [1.0], [9.0]]), np.array([0.0, 1.0, 2.0, 3.0]))


@pytest.mark.parametrize(
    ("name", "outputs", "expected"),
    [
        ("accuracy", CLASSES, {"accuracy": 0.7}),
        ("f1", CLASSES, {"f1": 6 / 9, "accuracy": 0.7}),
        ("macro_f1", CLASSES, {"macro_f1": (6 / 9 + 8 / 11) / 2, "accuracy": 0.7}),
        ("matthews_correlation", CLASSES, {"matthews_correlation": 10 / 600**0.5, "accuracy": 0.7}),
        ("pearson", SCORES, {"pearson": 13 / 250**0.5, "spearmanr": 0.8}),
    ],
)
def test_a_metric_has_its_known_value(name, outputs, expected):
    assert load_metric(name)(outputs) == pytest.approx(expected)


def test_each_task_has_the_papers_metric():
    others = {"cola": "matthews_correlation", "mrpc": "f1", "qqp": "f1", "stsb": "pearson"}
    assert {name: task.metric for name, task in TASKS.items()} == dict.fromkeys(TASKS, "accuracy") | others


@pytest.mark.parametrize(("scores", "best"), [((0.9, 0.1, 0.5), 0), ((0.5, 0.9, 0.1), 1), ((0.1, 0.5, 0.9), 2)])
def test_the_epoch_with_the_highest_score_is_kept(scores, best, gpt1, base, data_dir, tmp_path, monkeypatch):
    left = list(scores)
    names = ["matthews_correlation", "accuracy", "macro_f1"]
    monkeypatch.setattr(HeadTrainer, "_scores", lambda *_: dict.fromkeys(names, 0.0) | {names[0]: left.pop(0)})
    gpt1(
        "finetune", task="cola", model=base, data_dir=data_dir, output_dir=tmp_path, save_total_limit=3, warmup_steps=0
    )
    assert read_json(tmp_path / "trainer_state.json")["best_metric"] == 0.9
    assert_same_weights(tmp_path, sorted(tmp_path.glob("checkpoint-*"))[best])
