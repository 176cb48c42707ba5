"""`--fit_head`. At a learning rate of 0, the model that is saved is the one that training starts from."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression, Ridge

import modeling_gpt1 as gpt1

from ..tiny import sentences

TEXTS = sentences(40)


def fitted_weight(rows, base, folder, transform, **options):
    options |= {"transform": transform, "validation_file": rows, "learning_rate": 0, "max_steps": 1}
    gpt1.finetune(rows, folder, model=base, recipe="paper", fit_head=True, **options)
    return load_file(folder / "model.safetensors")["classifier.weight"].numpy()


@pytest.fixture
def state(language_model, framing):
    @torch.no_grad()
    def last(*texts):
        return language_model.model(**framing(*texts, return_tensors="pt")).last_hidden_state[0, -1].numpy()

    return last


def with_ones(states):
    return np.c_[np.stack(states), np.ones(len(states))]


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_scores_start_from_ridge_regression(lora_rank, base, state, tmp_path):
    scores = [len(text) / 7.3 for text in TEXTS]
    rows = [{"text": text, "label": score} for text, score in zip(TEXTS, scores, strict=True)]
    weight = fitted_weight(rows, base, tmp_path, "classification", problem_type="regression", lora_rank=lora_rank)
    expected = Ridge(50, fit_intercept=False).fit(with_ones([*map(state, TEXTS)]), scores).coef_
    assert weight[0] == pytest.approx(expected[:-1], abs=1e-3)


def test_similarity_starts_from_ridge_regression_on_the_mean_of_the_two_orders(base, state, tmp_path):
    pairs = list(zip(TEXTS[:20], TEXTS[20:], strict=True))
    scores = [len(a + b) / 7.3 for a, b in pairs]
    rows = [{"text": a, "text_pair": b, "label": score} for (a, b), score in zip(pairs, scores, strict=True)]
    weight = fitted_weight(rows, base, tmp_path, "similarity", problem_type="regression")
    means = [(state(a, b) + state(b, a)) / 2 for a, b in pairs]
    expected = Ridge(50, fit_intercept=False).fit(with_ones(means), scores).coef_
    assert 2 * weight[0] == pytest.approx(expected[:-1], abs=1e-3)


def test_choices_start_from_logistic_regression_without_the_missing_ones(base, state, tmp_path):
    labels = [i % 2 for i in range(len(TEXTS))]
    pairs = [["the dog ran", "a cat"] if label else ["a cat", "the dog ran"] for label in labels]
    rows = [{"text": x, "choices": pair, "label": y} for x, pair, y in zip(TEXTS, pairs, labels, strict=True)]
    rows.append({"text": "a cat", "choices": ["a cat"] * 3, "label": 0})  # Its choices are equal, so it adds nothing.
    weight = fitted_weight(rows, base, tmp_path, "multiple_choice", answer_format="from_0")
    differences = [state(text, b) - state(text, a) for text, (a, b) in zip(TEXTS, pairs, strict=True)]
    expected = LogisticRegression(C=0.01, fit_intercept=False, tol=1e-8).fit(differences, labels).coef_
    assert weight == pytest.approx(expected, abs=1e-3)
    assert np.abs(expected).max() > 0.02


def test_each_of_several_labels_starts_as_it_would_alone(base, state, tmp_path):
    label_sets = [["b"], ["a"], ["b"], ["a", "b"]]
    rows = [{"text": text, "label": label_sets[i % 4]} for i, text in enumerate(TEXTS)]
    weight = fitted_weight(rows, base, tmp_path, "classification")
    states = with_ones([state(text) for text in TEXTS])
    names = gpt1.GPT1Config.from_pretrained(tmp_path).id2label
    for index, name in names.items():
        has_label = [name in row["label"] for row in rows]
        alone = LogisticRegression(C=0.01, fit_intercept=False, tol=1e-8).fit(states, has_label)
        assert weight[index] == pytest.approx(alone.coef_[0, :-1], abs=1e-3)


def test_a_run_resumes_exactly_and_only_with_the_flag(base, data_dir, tmp_path):
    run = {"task": "rte", "data_dir": data_dir, "model": base, "output_dir": tmp_path, "total_batch_size": 4}
    run["save_total_limit"] = 2
    last = tmp_path / f"checkpoint-{gpt1.finetune(**run, fit_head=True)['train_steps']}"
    whole = load_file(last / "model.safetensors")
    shutil.rmtree(last)
    (tmp_path / "all_results.json").unlink()
    with pytest.raises(ValueError, match="fit_head was True"):
        gpt1.finetune(**run)
    gpt1.finetune(**run, fit_head=True)
    torch.testing.assert_close(load_file(last / "model.safetensors"), whole, atol=0, rtol=0)
