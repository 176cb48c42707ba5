"""The task's metric chooses the epoch that is kept."""

import pytest

from modeling_gpt1 import finetune
from modeling_gpt1.metrics.problems import Problem

from ..tiny import assert_same_weights, read_json


@pytest.mark.parametrize(("scores", "best"), [((0.9, 0.1, 0.5), 0), ((0.5, 0.9, 0.1), 1), ((0.1, 0.5, 0.9), 2)])
def test_the_epoch_with_the_highest_score_is_kept(scores, best, base, data_dir, tmp_path, monkeypatch):
    remaining = list(scores)

    def next_epochs_scores(*_):
        score = remaining.pop(0) if remaining else 0.0
        return {"matthews_correlation": score, "accuracy": 0.0, "macro_f1": 0.0}

    monkeypatch.setattr(Problem, "scores", next_epochs_scores)
    monkeypatch.setattr(Problem, "standard_errors", lambda *_: {})  # The bootstrap would only take time.
    finetune(task="cola", model=base, data_dir=data_dir, output_dir=tmp_path, save_total_limit=3, warmup_steps=0)
    assert read_json(tmp_path / "trainer_state.json")["best_metric"] == 0.9
    assert_same_weights(tmp_path, sorted(tmp_path.glob("checkpoint-*"))[best])
