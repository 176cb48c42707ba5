import pytest

from modeling_gpt1 import evaluate

from ..tiny import contents
from .heads import make_head


def test_a_task_needs_a_head_with_its_labels(base, data_dir, caplog):
    caplog.set_level("INFO", "modeling_gpt1")

    def scores_with(*labels):
        return evaluate(make_head(base, id2label=dict(enumerate(labels))), task="rte", data_dir=data_dir)

    right = scores_with("entailment", "not_entailment")
    swapped = scores_with("NOT_ENTAILMENT", "ENTAILMENT")
    assert right["eval_recall_entailment"] == pytest.approx(1 - swapped["eval_recall_entailment"])
    assert scores_with("LABEL_0", "LABEL_1")["eval_loss"] == right["eval_loss"] != swapped["eval_loss"]
    assert "have no names" in caplog.text
    with pytest.raises(ValueError, match=r"labels are \['cat', 'dog'\]"):
        scores_with("cat", "dog")


def test_results_that_no_ledger_lists_are_not_overwritten(base, tmp_path):
    for name in ("all_results.json", "validation_confusion.png"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    head = make_head(base, id2label={0: "cat", 1: "dog"})
    with pytest.raises(FileExistsError, match="is not from this command"):
        evaluate(head, [{"text": "a cat", "label": "cat"}], output_dir=tmp_path)
    assert contents(tmp_path) == before
