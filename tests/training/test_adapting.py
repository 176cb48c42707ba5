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


@pytest.mark.parametrize("flags", [{}, {"save_strategy": "no"}], ids=str)
def test_a_trained_model_adapts_with_no_recipe_named(flags, base, tmp_path):
    for name, recipe in {"plain": None, "named": "adapt"}.items():
        results = pretrain(sentences(300), tmp_path / name, model=base, recipe=recipe, **flags)
    assert results["eval_perplexity"] < results["eval_perplexity_before"]
    assert_same_weights(tmp_path / "plain", tmp_path / "named")


@pytest.mark.parametrize(("flags", "warmup"), [({}, 2), ({"warmup_steps": 50}, 50)])
def test_a_short_run_of_the_papers_recipe_gets_past_its_warm_up(flags, warmup, base, tmp_path):
    pretrain(sentences(300), tmp_path, model=base, recipe="paper", max_steps=20, total_batch_size=1, **flags)
    assert read_json(tmp_path / "run.json")["settings"]["warmup_steps"] == warmup


def test_a_run_that_goes_on_for_longer_keeps_its_warm_up(base, tmp_path):
    run = {"corpus": sentences(300), "model": base, "recipe": "paper", "total_batch_size": 1, "save_steps": 10}
    pretrain(**run, output_dir=tmp_path / "short", max_steps=10)
    pretrain(
        **run, output_dir=tmp_path / "long", max_steps=30, resume_from_checkpoint=str(tmp_path / "short/checkpoint-10")
    )
    assert read_json(tmp_path / "long" / "run.json")["settings"]["warmup_steps"] == 1
