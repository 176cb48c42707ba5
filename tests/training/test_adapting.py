import pytest

from modeling_gpt1 import pretrain

from ..tiny import assert_same_weights, read_json, sentences


def test_adapting_shows_the_perplexity_before_and_after_and_keeps_the_best(gpt1, base, book, tmp_path):
    printed = gpt1(
        "pretrain", model=base, corpus=book, recipe="adapt", max_steps=20, learning_rate=0.3, output_dir=tmp_path
    )
    results, history = (
        read_json(tmp_path / "all_results.json"),
        read_json(tmp_path / "trainer_state.json")["log_history"],
    )
    validated = {entry["step"]: entry["eval_perplexity"] for entry in history if "eval_loss" in entry}
    assert list(validated) == list(range(0, 21, 2))
    assert results["eval_perplexity"] == pytest.approx(min(validated.values())) == validated[results["kept_step"]]
    assert results["eval_perplexity"] < results["eval_perplexity_before"] == validated[0]
    assert "eval_perplexity_before" in printed


def test_a_model_that_only_gets_worse_stays_as_it_was(base, tmp_path, caplog):
    results = pretrain(sentences(300), tmp_path, model=base, recipe="adapt", learning_rate=3, max_steps=4)
    assert results["eval_perplexity"] == pytest.approx(results["eval_perplexity_before"])
    assert_same_weights(tmp_path, base)
    assert "stays as it was" in caplog.text


def test_a_model_with_no_recipe_is_pointed_to_it(base, book, tmp_path, caplog):
    pretrain(book, tmp_path, model=base, max_steps=1, total_batch_size=1)
    assert "--recipe adapt" in caplog.text
