"""`--fit_head`. At a learning rate of 0, the model that is saved is the one that training starts from."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import modeling_gpt1 as gpt1

from ..tiny import sentences

TEXTS = sentences(40)


@pytest.fixture
def fitted(base, tmp_path):
    def predictions(rows, transform, **options):
        options |= {"transform": transform, "validation_file": rows, "learning_rate": 0, "max_steps": 1}
        gpt1.finetune(rows, tmp_path, model=base, recipe="paper", fit_head=True, **options)
        return gpt1.predict(tmp_path, rows)

    return predictions


@pytest.fixture
def state(language_model, framing):
    @torch.no_grad()
    def last(*texts):
        return language_model.model(**framing(*texts, return_tensors="pt")).last_hidden_state[0, -1].numpy()

    return last


def ridge_fit(states, targets):
    """Return what ridge regression on the evened-out states gives for its own rows, from the normal equations."""
    centred = np.array(states, np.float64) - np.mean(states, axis=0)
    features = centred / (centred.std(axis=0) + centred.std(axis=0).mean())
    features /= np.sqrt(np.square(features).sum(axis=1).mean())
    weights = np.linalg.solve(features.T @ features + 0.5 * np.eye(features.shape[1]), features.T @ targets)
    return features @ weights + np.mean(targets, axis=0)


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_scores_start_from_ridge_regression(lora_rank, fitted, state):
    scores = [len(text) / 7.3 for text in TEXTS]
    rows = [{"text": text, "label": score} for text, score in zip(TEXTS, scores, strict=True)]
    predicted = fitted(rows, "classification", lora_rank=lora_rank)["prediction"]
    assert list(predicted) == pytest.approx(ridge_fit([*map(state, TEXTS)], scores), abs=1e-3)


def test_similarity_starts_from_ridge_regression_on_both_orders(fitted, state):
    pairs = list(zip(TEXTS[:20], TEXTS[20:], strict=True))
    scores = [len(a + b) / 7.3 for a, b in pairs]
    rows = [{"text": a, "text_pair": b, "label": score} for (a, b), score in zip(pairs, scores, strict=True)]
    expected = ridge_fit([state(a, b) + state(b, a) for a, b in pairs], scores)
    assert list(fitted(rows, "similarity")["prediction"]) == pytest.approx(expected, abs=1e-3)


def test_classes_start_from_ridge_regression_on_one_column_each(fitted, state):
    labels = np.arange(len(TEXTS)) % 3
    rows = [{"text": text, "label": int(label)} for text, label in zip(TEXTS, labels, strict=True)]
    expected = ridge_fit([*map(state, TEXTS)], np.eye(3)[labels]).argmax(axis=1)
    assert list(fitted(rows, "classification")["prediction"].astype(int)) == list(expected)


def test_choices_start_from_ridge_regression_on_those_that_are_offered(fitted, state):
    rows = [{"text": text, "choices": sentences(2 + n % 2, seed=n), "label": n % 2} for n, text in enumerate(TEXTS)]
    states = [np.array([state(row["text"], choice) for choice in row["choices"]]) for row in rows]
    is_right = np.concatenate([np.arange(len(row["choices"])) == row["label"] for row in rows])
    fit = ridge_fit(np.concatenate([each - each.mean(axis=0) for each in states]), is_right)
    expected = [each.argmax() for each in np.split(fit, np.cumsum([len(each) for each in states])[:-1])]
    assert list(fitted(rows, "multiple_choice", answer_format="from_0")["prediction"].astype(int)) == expected


def test_a_rare_label_among_several_starts_with_a_threshold_midway_between_its_rows_and_the_others(fitted, state):
    is_rare = np.arange(len(TEXTS)) < 4
    rows = [{"text": text, "label": ["common", "rare"][: 1 + rare]} for text, rare in zip(TEXTS, is_rare, strict=True)]
    fit = ridge_fit([*map(state, TEXTS)], is_rare)
    expected = fit > (fit[is_rare].mean() + fit[~is_rare].mean()) / 2
    assert expected.any()
    assert ["rare" in labels for labels in fitted(rows, "classification")["prediction"]] == list(expected)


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
