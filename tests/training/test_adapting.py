"""`pretrain` on a model that is already trained."""

import pytest

from modeling_gpt1 import generate, pretrain

from ..tiny import assert_same_weights, read_json, sentences

CORPUS = sentences(100)


def warmup_of(folder):
    return read_json(folder / "run.json")["settings"]["warmup_steps"]


def test_adapting_shows_the_perplexity_before_and_after_and_keeps_the_best(gpt1, base, book, tmp_path):
    flags = {"model": base, "corpus": book, "recipe": "adapt", "max_steps": 20, "learning_rate": 0.3}
    assert "eval_perplexity_before" in gpt1("pretrain", **flags, output_dir=tmp_path)

    results = read_json(tmp_path / "all_results.json")
    history = read_json(tmp_path / "trainer_state.json")["log_history"]
    validated = {entry["step"]: entry["eval_perplexity"] for entry in history if "eval_loss" in entry}
    assert list(validated) == list(range(0, 21, 2))
    assert results["eval_perplexity"] == pytest.approx(min(validated.values())) == validated[results["kept_step"]]
    assert results["eval_perplexity"] < results["eval_perplexity_before"] == validated[0]


@pytest.mark.parametrize(("recipe", "stops"), [("adapt", True), ("paper", False)])
def test_a_model_adapted_to_short_documents_ends_its_texts(recipe, stops, base, tmp_path):
    poems = ["the cat sat on the mat"] * 400
    pretrain(poems, tmp_path, model=base, recipe=recipe, learning_rate=2e-2, max_steps=80, total_batch_size=4)
    text = generate("the cat", model=tmp_path, temperature=0, max_new_tokens=40)
    assert (len(text.split()) <= 6) == stops


def test_a_model_that_only_gets_worse_stays_as_it_was(base, tmp_path, caplog):
    results = pretrain(CORPUS, tmp_path, model=base, recipe="adapt", learning_rate=3, max_steps=2)
    assert results["eval_perplexity"] == pytest.approx(results["eval_perplexity_before"])
    assert_same_weights(tmp_path, base)
    assert "stays as it was" in caplog.text


@pytest.mark.parametrize("flags", [{}, {"save_strategy": "no"}], ids=str)
def test_a_trained_model_adapts_with_no_recipe_named(flags, base, tmp_path):
    results = pretrain(CORPUS, tmp_path, model=base, num_train_epochs=1, **flags)
    assert results["eval_perplexity"] < results["eval_perplexity_before"]
    # A run with any other setting would be refused in this folder.
    assert pretrain(CORPUS, tmp_path, model=base, num_train_epochs=1, recipe="adapt", **flags) == results


@pytest.mark.parametrize(("flags", "warmup"), [({}, 2), ({"warmup_steps": 50}, 50)])
def test_a_short_run_of_the_papers_recipe_gets_past_its_warm_up(flags, warmup, base, tmp_path):
    pretrain(CORPUS, tmp_path, model=base, recipe="paper", max_steps=20, total_batch_size=1, **flags)
    assert warmup_of(tmp_path) == warmup


def test_a_run_that_goes_on_for_longer_keeps_its_warm_up(base, tmp_path):
    flags = {"model": base, "recipe": "paper", "total_batch_size": 1, "save_steps": 10}
    pretrain(CORPUS, tmp_path / "short", max_steps=10, **flags)
    checkpoint = str(tmp_path / "short/checkpoint-10")
    pretrain(CORPUS, tmp_path / "long", max_steps=20, resume_from_checkpoint=checkpoint, **flags)
    assert warmup_of(tmp_path / "long") == 1
