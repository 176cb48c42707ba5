"""Lists the names that people give their columns. With these, a table needs no flags."""

import itertools
import re

TEXT_NAMES = (
    "text",
    "sentence",
    "review",
    "comment",
    "tweet",
    "message",
    "document",
    "content",
    "body",
    "utterance",
    "description",
    "comment_text",
    "review_text",
    "tweet_text",
)
TITLE_NAMES = ("title", "subject", "headline")  # Such a column is read before the text.
PAIR_NAMES = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("question", "sentence"),
)
CONTEXT_NAMES = ("context", "article", "passage", "story", "premise", "text")
CHOICE_LIST_NAMES = ("choices", "options", "endings")
NAMES_OF_CLASSES = ("class", "category", "intent", "topic")
NAMES_OF_SCORES = ("score", "similarity", "rating")
LABEL_NAMES = (
    "label",
    "labels",
    "gold_label",
    "target",
    "answer",
    "sentiment",
    "is_duplicate",
    *NAMES_OF_CLASSES,
    *NAMES_OF_SCORES,
)
ROW_NUMBER_NAMES = ("id", "idx", "index", "row", "#", "unnamed:0", "column1", "indexlevel0")


def normalize_name(name: str) -> str:
    """Drop what does not tell two names apart: letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


_USUAL_NAMES = set(map(normalize_name, itertools.chain(TEXT_NAMES, CONTEXT_NAMES, LABEL_NAMES, *PAIR_NAMES)))


def is_usual_name(name: str) -> bool:
    """Tell whether a cell names a column of texts or labels."""
    return normalize_name(name) in _USUAL_NAMES
