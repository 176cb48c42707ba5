"""The baseline that a user would try before a Transformer: a linear model on TF-IDF features."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from datasets import Dataset
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits

from ..data.splitting import FOLDS
from ..data.task_data import TaskData
from ..data.transformations import SCORES, SEVERAL_LABELS
from .problems import problem_of
from .split_scores import prefix_of, prefixed

logger = logging.getLogger(__name__)

_WORD_OR_PUNCTUATION = r"\w+|[^\w\s]"

# These limits keep the baseline cheap beside the run, however large the table is.
_MOST_ROWS_TIMES_CLASSES = 2 * 10**7
_MOST_TERMS_TIMES_CLASSES = 2 * 10**6
_MOST_CHARACTERS_FOR_BIGRAMS = 2 * 10**7


def compare_with_tfidf(
    data: TaskData, splits: Sequence[str], results: Mapping[str, Any], metric: str
) -> dict[str, float]:
    """Train the baseline, return its scores on these splits, and log them beside the model's `results`."""
    scores: dict[str, float] = {}
    if len(data.splits["train"]) * _count_outputs(data) <= _MOST_ROWS_TIMES_CLASSES:
        baseline = TfidfBaseline(data)
        for split in splits:
            rows = data.splits[split]
            labels = np.array(rows[:]["label"])
            split_scores = problem_of(data).scores(labels, baseline.guesses(rows))
            scores.update(prefixed(f"{prefix_of(split)}_tfidf", split_scores))

    log_comparison(splits, {**results, **scores}, metric)
    return scores


def cross_validate_tfidf(data: TaskData) -> np.ndarray | None:
    """Return each training row's guess from a baseline that did not see its fold."""
    rows = data.splits["train"]
    folds = data.folds()
    if FOLDS * len(rows) * _count_outputs(data) > _MOST_ROWS_TIMES_CLASSES:
        return None
    guesses = np.array(rows["label"][:])
    with threadpool_limits(1):  # On a small table, threads would wait for each other longer than they compute.
        for fold in np.unique(folds):
            baseline = TfidfBaseline(data.with_splits(train=rows.select(np.flatnonzero(folds != fold))))
            guesses[folds == fold] = baseline.guesses(rows.select(np.flatnonzero(folds == fold)))
    return guesses


def log_comparison(splits: Sequence[str], results: Mapping[str, Any], metric: str) -> None:
    for split in splits:
        prefix = prefix_of(split)
        contenders = {
            "the model": results.get(f"{prefix}_{metric}"),
            "TF-IDF": results.get(f"{prefix}_tfidf_{metric}"),
            "the commonest answer": results.get(f"{prefix}_majority_{metric}"),
        }
        listed = ", ".join(f"{name} {score:.3f}" for name, score in contenders.items() if score is not None)
        logger.info(f"On the {results[f'{prefix}_samples']:,} {split} rows, {metric}: {listed}.")


class TfidfBaseline:
    """Logistic regression with balanced class weights, or ridge regression, on unigrams and bigrams.

    In multiple choice, each choice is an example of its own, which is right or wrong.
    """

    def __init__(self, data: TaskData) -> None:
        self.has_choices = data.transformation.has_choices
        rows = data.splits["train"]
        self.roles = data.transformation.roles_among(rows.column_names)
        columns = self._text_columns(rows)

        texts = [text for column in columns for text in column]
        can_afford_bigrams = sum(map(len, texts)) <= _MOST_CHARACTERS_FOR_BIGRAMS
        self.vectorizer = TfidfVectorizer(
            token_pattern=_WORD_OR_PUNCTUATION,
            ngram_range=(1, 2) if can_afford_bigrams else (1, 1),
            sublinear_tf=True,
            max_features=_MOST_TERMS_TIMES_CLASSES // _count_outputs(data),
        )
        self.vectorizer.fit(texts)

        labels = np.array(rows[:]["label"])
        if self.has_choices:
            is_offered = _offered_choices(rows)
            is_right = np.arange(is_offered.shape[1]) == labels[:, None]
            labels = is_right[is_offered]
        self.model = _linear_model(data.problem_type, labels)
        # scikit-learn warns of rare labels and slow convergence, which no flag of ours could mend.
        with warnings.catch_warnings(action="ignore"):
            self.model.fit(self._features(columns), labels)

    def guesses(self, rows: Dataset) -> np.ndarray:
        """Return each row's prediction, in the form of its label."""
        features = self._features(self._text_columns(rows))
        if not self.has_choices:
            return self.model.predict(features).reshape(np.shape(rows[:]["label"]))
        is_offered = _offered_choices(rows)
        scores = np.full(is_offered.shape, -np.inf)
        scores[is_offered] = self.model.predict_proba(features)[:, -1]
        return scores.argmax(axis=1)

    def _text_columns(self, rows: Dataset) -> list[list[str]]:
        """Return a column of texts for each role. Each choice makes a pair with its context and question."""
        columns = rows[:]
        if not self.has_choices:
            return [columns[role] for role in self.roles]
        questions = columns.get("question", [""] * len(rows))
        contexts = []
        answers = []
        for text, question, choices in zip(columns["text"], questions, columns["choices"], strict=True):
            offered = [choice for choice in choices if choice is not None]
            contexts += [f"{text} {question}"] * len(offered)
            answers += offered
        return [contexts, answers]

    def _features(self, columns: list[list[str]]) -> Any:
        """Return a text's TF-IDF vector or, for several texts, their vectors and the cosine of the last two."""
        vectors = [self.vectorizer.transform(column) for column in columns]
        if len(vectors) == 1:
            return vectors[0]
        cosine = sparse.csr_matrix(vectors[-2].multiply(vectors[-1]).sum(axis=1))
        return sparse.hstack([*vectors, cosine], format="csr")


def _count_outputs(data: TaskData) -> int:
    return len(data.labels) if data.labels else 1


def _linear_model(problem_type: str, labels: np.ndarray) -> Any:
    if problem_type == SCORES:
        return Ridge()
    logistic = LogisticRegression(C=10, class_weight="balanced")
    # A sample of the rows may hold a single class, which only the one-vs-rest wrapper accepts.
    if problem_type == SEVERAL_LABELS or len(np.unique(labels)) == 1:
        return OneVsRestClassifier(logistic)
    return logistic


def _offered_choices(rows: Dataset) -> np.ndarray:
    """Mark the choices that are not missing, as (rows, choices)."""
    choices_by_row = rows[:]["choices"]
    is_offered = np.zeros((len(rows), max(map(len, choices_by_row))), dtype=bool)
    for index, choices in enumerate(choices_by_row):
        is_offered[index, : len(choices)] = [choice is not None for choice in choices]
    return is_offered
