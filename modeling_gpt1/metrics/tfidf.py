"""What a user would try before a Transformer: a linear model on TF-IDF features, trained on the same rows."""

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

from ..data.task_data import TaskData
from ..data.transformations import SCORES, SEVERAL_LABELS
from .results import prefix_of, problem_of

logger = logging.getLogger(__name__)

_RIVALS = {"the model": "", "TF-IDF": "tfidf_", "the commonest answer": "majority_"}
_WORD_OR_MARK = r"\w+|[^\w\s]"
# These keep it cheap beside the run, however large the table is.
_MOST_ROWS_TIMES_CLASSES = 2 * 10**7
_MOST_TERMS_TIMES_CLASSES = 2 * 10**6
_MOST_CHARACTERS_FOR_PAIRS = 2 * 10**7


def compare_with_tfidf(
    data: TaskData, splits: Sequence[str], results: Mapping[str, Any], metric: str
) -> dict[str, float]:
    """Return the baseline's scores on these splits, and report them beside the model's `results`."""
    scores: dict[str, float] = {}
    if len(data.splits["train"]) * len(data.labels or [0]) <= _MOST_ROWS_TIMES_CLASSES:
        baseline = TfidfBaseline(data)
        for split in splits:
            rows = data.splits[split]
            by_metric = problem_of(data).scores(np.array(rows[:]["label"]), baseline.guesses(rows))
            scores |= {f"{prefix_of(split)}_tfidf_{name}": score for name, score in by_metric.items()}

    known = {**results, **scores}
    for split in splits:
        keys = {title: f"{prefix_of(split)}_{mark}{metric}" for title, mark in _RIVALS.items()}
        listed = ", ".join(f"{title} {known[key]:.3f}" for title, key in keys.items() if key in known)
        logger.info(f"On the {len(data.splits[split]):,} {split} rows, {metric}: {listed}.")
    return scores


class TfidfBaseline:
    """Words and pairs of words, with logistic regression that weighs the classes alike, or with ridge regression."""

    def __init__(self, data: TaskData) -> None:
        self.has_choices = data.transformation.has_choices
        rows = data.splits["train"]
        columns = self._texts(rows)
        most_terms = _MOST_TERMS_TIMES_CLASSES // len(data.labels or [0])
        characters = sum(len(text) for column in columns for text in column)
        ngram_range = (1, 2) if characters <= _MOST_CHARACTERS_FOR_PAIRS else (1, 1)
        self.vectorizer = TfidfVectorizer(
            token_pattern=_WORD_OR_MARK, ngram_range=ngram_range, sublinear_tf=True, max_features=most_terms
        )
        self.vectorizer.fit(text for column in columns for text in column)

        labels = np.array(rows[:]["label"])
        if self.has_choices:  # Each choice is an example, and is right or wrong.
            labels = (np.arange(_offered(rows).shape[1]) == labels[:, None])[_offered(rows)]
        self.model = _linear_model(data.problem_type, labels)
        with warnings.catch_warnings(action="ignore"):  # about rare labels and convergence, which no flag could mend
            self.model.fit(self._features(columns), labels)

    def guesses(self, rows: Dataset) -> np.ndarray:
        """Return an answer for each row, in the form of its label."""
        features = self._features(self._texts(rows))
        if not self.has_choices:
            return self.model.predict(features).reshape(np.shape(rows[:]["label"]))
        offered = _offered(rows)
        scores = np.full(offered.shape, -np.inf)
        scores[offered] = self.model.predict_proba(features)[:, -1]
        return scores.argmax(axis=1)

    def _texts(self, rows: Dataset) -> list[list[str]]:
        """Return one column of texts, or two. With choices, each one makes a pair with its question."""
        columns = rows[:]
        if not self.has_choices:
            return [columns[role] for role in ("text", "text_pair") if role in columns]
        questions = columns.get("question", [""] * len(rows))
        contexts, answers = [], []
        for text, question, choices in zip(columns["text"], questions, columns["choices"], strict=True):
            offered = [choice for choice in choices if choice is not None]
            contexts += [f"{text} {question}"] * len(offered)
            answers += offered
        return [contexts, answers]

    def _features(self, columns: list[list[str]]) -> Any:
        vectors = [self.vectorizer.transform(column) for column in columns]
        if len(vectors) == 1:
            return vectors[0]
        cosine = sparse.csr_matrix(vectors[0].multiply(vectors[1]).sum(axis=1))
        return sparse.hstack([*vectors, cosine], format="csr")


def _linear_model(problem_type: str, labels: np.ndarray) -> Any:
    if problem_type == SCORES:
        return Ridge()
    logistic = LogisticRegression(C=10, class_weight="balanced")
    needs_model_for_each = problem_type == SEVERAL_LABELS
    has_one_class = len(np.unique(labels)) == 1  # as a sample of the rows may, which only the wrapper takes
    return OneVsRestClassifier(logistic) if needs_model_for_each or has_one_class else logistic


def _offered(rows: Dataset) -> np.ndarray:
    """Mark the choices that are not missing, as (rows, choices)."""
    each_rows_choices = rows[:]["choices"]
    offered = np.zeros((len(rows), max(map(len, each_rows_choices))), dtype=bool)
    for index, choices in enumerate(each_rows_choices):
        offered[index, : len(choices)] = [choice is not None for choice in choices]
    return offered
