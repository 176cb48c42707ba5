"""Chooses the input transformation that a table's columns call for."""

import itertools

from ..transformations import Transform
from .cells import to_text
from .columns import ColumnOptions, find_column, find_label, has_pair, numbered_choices
from .labels import Label, are_scores
from .table import Table
from .usual_names import CHOICE_LISTS, CONTEXTS, name_key

_PAIRS_OF_ONE_KIND: dict[tuple[str, str], Transform] = {
    ("text", "text_pair"): "entailment",
    ("premise", "hypothesis"): "entailment",
    ("question1", "question2"): "similarity",
    ("question", "sentence"): "entailment",
}
_SIMILARITY_WORDS = ("similar", "duplicate", "paraphrase", "equivalent")
_ENTAILMENT_WORDS = ("entail", "contradict")
_LABELS_TO_READ = 1000


def choose_transform(table: Table, options: ColumnOptions) -> Transform:
    """Go by the column flags, then by the columns' names. Raise where those leave doubt."""
    label_column = find_label(table, options, {})
    if options.choice_columns or options.question_column or options.answer_format:
        return "multiple_choice"
    if options.text_pair_column:
        return "classification"
    if _has_choices(table, label_column):
        return "multiple_choice"
    if options.text_column or not has_pair(table, options):
        return "classification"
    for pair, transform in _PAIRS_OF_ONE_KIND.items():
        if all(find_column(table, [name]) for name in pair):
            return transform
    return _choose_by_labels(table, label_column)


def _has_choices(table: Table, label_column: str) -> bool:
    numbered = numbered_choices(table, label_column)
    if numbered and name_key(numbered[0]).startswith(("choice", "option", "ending")):
        return bool(find_column(table, ["question", *CONTEXTS]))
    if numbered:  # Names such as `x` and `y` are choices only beside a question.
        return bool(find_column(table, ["question"]))
    return bool(find_column(table, CHOICE_LISTS) and find_column(table, ["question", *CONTEXTS]))


def _choose_by_labels(table: Table, label_column: str) -> Transform:
    """Names such as `sentence1` and `sentence2` do not say whether the order of the two texts matters."""
    rows = itertools.islice(table, _LABELS_TO_READ)
    labels = [Label(place, to_text(row.get(label_column)).strip()) for place, row in rows]
    words = " ".join([label_column, *(label.text for label in labels)]).casefold()
    if any(word in words for word in _ENTAILMENT_WORDS):
        return "entailment"
    if any(word in words for word in _SIMILARITY_WORDS) or are_scores(labels, two_classes_at_most=False):
        return "similarity"
    raise ValueError(
        f"{table.name} has two texts in a row. Pass --transform entailment if their order matters, "
        "or --transform similarity if it does not."
    )
