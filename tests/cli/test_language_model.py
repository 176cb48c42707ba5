"""From a book to a vocabulary, a language model and what it writes."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from modeling_gpt1 import GPT1Config

from ..tiny import read_json


@pytest.mark.full_reports
@pytest.mark.parametrize("config", ["dropout", "lstm"])
def test_a_book_becomes_a_model_that_trains_on_writes_and_fine_tunes(gpt1, config, configs, book, data_dir, tmp_path):
    vocabulary = tmp_path / "vocabulary"
    assert "with 30 merges" in gpt1("train-tokenizer", corpus=book, merges=30, output_dir=vocabulary)

    model = tmp_path / "model"
    flags = {"corpus": book, "warmup_steps": 3, "learning_rate": 1e-2, "total_batch_size": 4}
    gpt1("pretrain", tokenizer=vocabulary, config=configs[config], output_dir=model, max_steps=30, **flags)
    perplexity = read_json(model / "all_results.json")["eval_perplexity"]
    assert perplexity < GPT1Config.from_pretrained(model).vocab_size / 2
    first_log = read_json(model / "trainer_state.json")["log_history"][0]
    assert {"loss", "tokens_per_second", "minutes_left"} <= first_log.keys()
    assert (model / "learning_curve.png").exists()

    gpt1("pretrain", model=model, output_dir=tmp_path / "longer", max_steps=10, save_steps=10, **flags)
    assert read_json(tmp_path / "longer" / "all_results.json")["eval_perplexity"] < perplexity

    text = gpt1("generate", "The cat", model=model, max_new_tokens=20, seed=1)
    assert text.startswith("The cat ")
    assert gpt1("generate", "The cat", model=model, max_new_tokens=20, seed=1) == text

    scores = gpt1("finetune", task="race", model=model, data_dir=data_dir, output_dir=tmp_path / "race", max_steps=1)
    assert "test_accuracy" in scores


def test_tensorboard_gets_the_loss_and_the_perplexity(gpt1, base, book, tmp_path):
    gpt1("pretrain", model=base, corpus=book, max_steps=2, report_to="tensorboard", output_dir=tmp_path)
    events = EventAccumulator(str(next(tmp_path.rglob("events.*")).parent)).Reload()
    assert {"train/loss", "train/tokens_per_second", "eval/perplexity"} <= set(events.Tags()["scalars"])


def test_greedy_text_is_the_models_own(gpt1, base, language_model, tokenizer):
    prompt = tokenizer("the cat", return_tensors="pt")
    expected = tokenizer.decode(language_model.generate(**prompt, max_new_tokens=20)[0], skip_special_tokens=True)
    assert gpt1("generate", "the cat", model=base, temperature=0, max_new_tokens=20).strip() == expected.strip()


def test_any_checkpoint_generates(gpt1, classifier):
    assert gpt1("generate", model=classifier, seed=0, max_new_tokens=10).strip()
