"""The tokenizer's fast path, which finds the ids of a long batch by tokenizing each distinct word once.

It is exact because no text rule looks across white space. A word here is whatever stands between two spaces,
with its punctuation.
"""

import itertools
from collections.abc import Callable

Ids = list[int]

# `str.split` and the text rules read these characters differently.
_UNUSUAL_SPACES = "\x0b\x1c\x1d\x1e\x1f\x85\u2028\u2029\ufdd0"
# The backend spends time on each text that it gets, and gives each text to one thread.
_WORDS_PER_TEXT = 500


def encode_by_word(texts: list[str], encode: Callable[[list[str]], list[Ids]], newline_id: int) -> list[Ids] | None:
    """Return the same as `encode(texts)`, or None if the texts cannot be read word by word."""
    all_text = " ".join(texts)
    if not all_text.strip() or any(space in all_text for space in _UNUSUAL_SPACES):
        return None
    split_texts = [_split_words(text) for text in texts]
    distinct_words = set(itertools.chain.from_iterable(split_texts)) - {"\n"}
    ids_of_word = _encode_words(list(distinct_words), encode, newline_id)
    if ids_of_word is None:
        return None
    ids_of_word["\n"] = [newline_id]
    return [[token_id for word in words for token_id in ids_of_word[word]] for words in split_texts]


def _split_words(text: str) -> list[str]:
    """Split a text at white space. Between two lines that have words, a newline is a word too."""
    words: list[str] = []
    for line in text.replace("\r", "\n").split("\n"):
        line_words = line.split()
        if words and line_words:
            words.append("\n")
        words += line_words
    return words


def _encode_words(words: list[str], encode: Callable[[list[str]], list[Ids]], newline_id: int) -> dict[str, Ids] | None:
    """Encode the words as texts with one word on each line, and cut the ids at the newlines."""
    groups = [words[start : start + _WORDS_PER_TEXT] for start in range(0, len(words), _WORDS_PER_TEXT)]
    pieces = []
    for ids in encode(["\n".join(group) for group in groups]):
        runs = itertools.groupby(ids, key=newline_id.__eq__)
        pieces += [list(run) for is_newline, run in runs if not is_newline]
    # A line is lost if the rules erase its word, such as "&nbsp;", or if a special token drops its newline.
    if len(pieces) != len(words):
        return None
    return dict(zip(words, pieces, strict=True))

# Saving replaces this copy unless you edit it. 072e0dba388e
