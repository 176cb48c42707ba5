"""The head that reads a cue. With a frozen backbone, it is the result."""

import numpy as np
import pytest
import torch

import modeling_gpt1 as gpt1

from ..tiny import sentences

TEXTS = sentences(40)


@pytest.fixture
def fitted(base, tmp_path):
    def predictions_and_states(labels):
        rows = [{"text": text, "label": label} for text, label in zip(TEXTS, labels, strict=True)]
        gpt1.finetune(rows, tmp_path, model=base, freeze_backbone=True)
        tokenizer = gpt1.GPT1Tokenizer.from_pretrained(tmp_path)
        backbone = gpt1.GPT1Model.from_pretrained(base)
        with torch.no_grad():
            states = [backbone(**tokenizer(text, return_tensors="pt"))[0][0, -1].numpy() for text in TEXTS]
        return gpt1.predict(tmp_path, TEXTS)["prediction"], states

    return predictions_and_states


def ridge_fit(states, targets):
    """Return what ridge regression on the evened-out states gives for its own rows, from the normal equations."""
    centred = np.array(states, np.float64) - np.mean(states, axis=0)
    features = centred / (centred.std(axis=0) + centred.std(axis=0).mean())
    features /= np.sqrt(np.square(features).sum(axis=1).mean())
    weights = np.linalg.solve(features.T @ features + 0.5 * np.eye(features.shape[1]), features.T @ targets)
    return features @ weights + np.mean(targets, axis=0)


def test_scores_are_those_of_ridge_regression(fitted):
    scores = [len(text) / 7.3 for text in TEXTS]
    predicted, states = fitted(scores)
    assert list(predicted) == pytest.approx(ridge_fit(states, scores), abs=1e-3)


def test_a_rare_label_among_several_has_its_threshold_midway_between_its_rows_and_the_others(fitted, monkeypatch):
    monkeypatch.setattr("modeling_gpt1.training.finetuning.steps._MOST_NAME_FEATURES", 0)
    is_rare = np.arange(len(TEXTS)) < 4
    predicted, states = fitted([["7", "8"][: 1 + rare] for rare in is_rare])  # A number adds no row as a name.
    fit = ridge_fit(states, is_rare)
    expected = fit > (fit[is_rare].mean() + fit[~is_rare].mean()) / 2
    assert expected.any()
    assert ["8" in labels for labels in predicted] == list(expected)
