"""Fine-tuning from a checkpoint that already has a task head."""

import pytest
import torch

from modeling_gpt1 import finetune

from ..inference.heads import save_head
from ..tiny import tickets, weights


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
        finetune(tickets(), tmp_path / "out", recipe="paper", model=start, max_steps=1, learning_rate=0, seed=7)
    before = weights(start)["classifier.weight"]
    after = weights(tmp_path / "out")["classifier.weight"]
    if order:
        assert torch.equal(after, before[order])
    else:
        assert not torch.isin(after, before).any()
    assert said in caplog.text
