"""Learns a BPE vocabulary that has the same layout as the released one."""

import json
from collections.abc import Iterable

from tokenizers import Tokenizer
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer

from ...integration.text_rules import with_text_rules
from ...integration.tokenizer import GPT1Tokenizer
from ...model.tokenization_gpt1 import END_OF_WORD, UNKNOWN

PAPER_MERGES = 40_000
_MOST_CHARACTERS = 1000  # Rarer characters become `<unk>`.
_PRINTABLE_ASCII = [chr(code) for code in range(ord("!"), ord("~") + 1)]
_ALWAYS_KNOWN = ["\n", *(character for character in _PRINTABLE_ASCII if not character.isupper())]
_END_OF_ALPHABETS = 0x2100  # The code points below this hold the alphabetic scripts and their punctuation.


def train_tokenizer(texts: Iterable[str], merges: int = PAPER_MERGES) -> GPT1Tokenizer:
    """Learn a tokenizer with this many merges, or fewer if the texts run out of pairs.

    Its tokens are `<unk>`, each character inside a word, each character at the end of a word, the merges,
    and then the task tokens.
    """
    if merges < 1:
        raise ValueError(f"The number of merges must be at least 1, not {merges}.")
    characters, pairs = _learn_merges(texts, merges)
    if not pairs:
        raise ValueError("The corpus is empty: it has no word to learn a vocabulary from.")

    final_characters = [character + END_OF_WORD for character in characters]
    merged_tokens = [left + right for left, right in pairs]
    # Two merges may give one token.
    tokens = dict.fromkeys([UNKNOWN, *characters, *final_characters, *merged_tokens])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    bpe = BPE(vocabulary, pairs, unk_token=UNKNOWN, end_of_word_suffix=END_OF_WORD)
    return GPT1Tokenizer(tokenizer_object=with_text_rules(Tokenizer(bpe)))


def _learn_merges(texts: Iterable[str], merges: int) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the alphabet, and the pairs to merge in their order."""
    learner = with_text_rules(Tokenizer(BPE(end_of_word_suffix=END_OF_WORD)))
    # Of two equally frequent pairs, the trainer merges the one with the lower ids. It would number the characters that
    # end words in a random order, so naming them beforehand makes the result repeatable.
    final_characters = [chr(code) + END_OF_WORD for code in range(_END_OF_ALPHABETS)]
    trainer = BpeTrainer(
        special_tokens=final_characters,
        # This counts the characters too, whose number is not yet known.
        vocab_size=merges + 2 * _MOST_CHARACTERS + len(final_characters),
        limit_alphabet=_MOST_CHARACTERS,
        initial_alphabet=_ALWAYS_KNOWN,
        end_of_word_suffix=END_OF_WORD,
        show_progress=False,
    )
    learner.train_from_iterator(texts, trainer)
    learnt = json.loads(learner.to_str())["model"]
    characters = sorted(token for token in learnt["vocab"] if len(token) == 1)
    pairs = [(left, right) for left, right in learnt["merges"][:merges]]
    return characters, pairs
