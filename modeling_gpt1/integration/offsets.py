"""Widens a token's offsets to all the characters that the text rules have replaced by it.

`tokenizers` traces each character of a normalized text back to one character of the original. So by itself it
would map the `&` of "&amp;" to ";", and an `é` that was written with a combining accent to "e".
"""

import json
import re
import unicodedata
from typing import Any, NamedTuple

from tokenizers import Encoding

from ..model.tokenization_gpt1 import NEWLINES
from .text_rules import REPAIRS

# Each repair that replaces several characters starts with one of these.
_LONG_REPAIR = re.compile(rf"&|â€|[{NEWLINES}]\s")


class _Widening(NamedTuple):
    """Maps the starts and the ends that `tokenizers` reports for one text to the true ones, where they differ."""

    starts: dict[int, int]
    ends: dict[int, int]


def may_need_widening(texts: Any) -> bool:
    """Tell whether the rules may merge characters in any string of nested lists and tuples."""
    if isinstance(texts, str):
        return bool(_LONG_REPAIR.search(texts)) or not unicodedata.is_normalized("NFC", texts)
    return isinstance(texts, list | tuple) and any(may_need_widening(text) for text in texts)


def widen_offsets(encodings: list[Encoding], example: Any, is_split_into_words: bool, verbatim_ids: set[int]) -> None:
    """Correct, in place, the offsets of the encodings that one example was cut into.

    Args:
        example: A text or a pair of texts. With `is_split_into_words`, each text is a list of words.
        verbatim_ids: The added tokens that are matched before the rules run.
    """
    if not may_need_widening(example):
        return
    is_pair = not isinstance(example[0] if is_split_into_words else example, str)
    texts = example if is_pair else [example]
    # Offsets count from the start of each string, which is either a word or a whole text.
    strings_of_texts = texts if is_split_into_words else [[text] for text in texts]
    widenings = [[_Widening(_true_starts(each), _true_ends(each)) for each in strings] for strings in strings_of_texts]

    def corrected_state(encoding: Encoding) -> dict[str, Any]:
        state = json.loads(encoding.__getstate__())
        tokens = zip(encoding.ids, encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True)
        for position, (token_id, sequence, word, (start, end)) in enumerate(tokens):
            if word is None or token_id in verbatim_ids:  # The frame and the padding belong to no word.
                continue
            widening = widenings[sequence or 0][word if is_split_into_words else 0]
            state["offsets"][position] = (widening.starts.get(start, start), widening.ends.get(end, end))
        state["overflowing"] = [corrected_state(overflow) for overflow in encoding.overflowing]
        return state

    for encoding in encodings:
        # An encoding's offsets are read-only, so they are changed in its pickled state.
        encoding.__setstate__(json.dumps(corrected_state(encoding)).encode())


def _true_starts(text: str) -> dict[int, int]:
    """Map the last character of each repaired stretch to its first."""
    starts: dict[int, int] = {}
    if not _LONG_REPAIR.search(text):
        return starts
    for pattern, plain in REPAIRS.items():
        characters = list(text)
        for match in re.finditer(pattern, text):
            first, end = match.span()
            starts[end - 1] = starts.get(first, first)
            # The text keeps its length, and the next repair sees this one's result, as in "&amp;lt;".
            characters[first:end] = plain[-1:].rjust(end - first, "_")
        text = "".join(characters)
    return starts


def _true_ends(text: str) -> dict[int, int]:
    """Map the end of each letter to the end of the accents that NFC composes with it."""
    ends: dict[int, int] = {}
    if unicodedata.is_normalized("NFC", text):
        return ends
    letter = text[0]
    letter_end = 1
    for end, character in enumerate(text[1:], start=2):
        composed = unicodedata.normalize("NFC", letter + character)
        if len(composed) == 1:
            letter = composed
            ends[letter_end] = end
        else:
            letter = character
            letter_end = end
    return ends
