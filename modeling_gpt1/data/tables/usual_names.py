"""The names that people give their columns, by which a table is read with no flags."""

import re

TEXTS = ("text", "sentence", "review", "comment", "tweet", "message", "document", "content", "body", "utterance")
CONTEXTS = ("context", "article", "passage", "story", "premise", "text")
PAIRS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("question", "sentence"),
)
CHOICE_LISTS = ("choices", "options", "endings")
LABELS = (
    *("label", "labels", "gold_label", "class", "category", "target", "answer", "sentiment", "score"),
    *("similarity", "rating", "is_duplicate", "intent", "topic"),
)
ROW_NUMBERS = ("id", "idx", "index", "row", "#", "unnamed:0", "column1", "indexlevel0")


def name_key(name: str) -> str:
    """Drop what does not tell two names apart: letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


_PAIRED = [name for pair in PAIRS for name in pair]
_KEYS = {name_key(name) for name in (*TEXTS, *CONTEXTS, *_PAIRED, *LABELS)}


def is_usual_name(name: str) -> bool:
    """Tell whether a cell names a column of texts or labels."""
    return name_key(name) in _KEYS
