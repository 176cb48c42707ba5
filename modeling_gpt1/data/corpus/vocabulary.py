"""Learns a BPE vocabulary that is laid out as the released one is."""

import json
from collections.abc import Iterable

from tokenizers import Tokenizer
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer

from ...model.text_rules_gpt1 import END_OF_WORD
from ...model.tokenization_gpt1 import UNKNOWN, GPT1Tokenizer, with_text_rules

PAPER_MERGES = 40_000
_MOST_CHARACTERS = 1000  # rarer ones are unknown
_ALWAYS_KNOWN = ["\n", *(chr(code) for code in range(0x21, 0x7F) if not chr(code).isupper())]


def train_tokenizer(texts: Iterable[str], merges: int = PAPER_MERGES) -> GPT1Tokenizer:
    """`<unk>`, each character inside and at the end of a word, the merges, then the task tokens.

    There are fewer merges only if the texts run out of pairs.
    """
    if merges < 1:
        raise ValueError(f"The number of merges must be at least 1, not {merges}.")
    learner = with_text_rules(Tokenizer(BPE(end_of_word_suffix=END_OF_WORD)))
    trainer = BpeTrainer(
        vocab_size=merges + 2 * _MOST_CHARACTERS,  # it counts the characters, whose number is not known yet
        limit_alphabet=_MOST_CHARACTERS,
        initial_alphabet=_ALWAYS_KNOWN,
        end_of_word_suffix=END_OF_WORD,
        show_progress=False,
    )
    learner.train_from_iterator(texts, trainer)
    learnt = json.loads(learner.to_str())["model"]
    if not (pairs := [(left, right) for left, right in learnt["merges"][:merges]]):
        raise ValueError("The corpus is empty: it has no word to learn a vocabulary from.")

    characters = sorted(token for token in learnt["vocab"] if len(token) == 1)
    tokens = [UNKNOWN, *characters, *(character + END_OF_WORD for character in characters), *map("".join, pairs)]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    bpe = BPE(vocabulary, pairs, unk_token=UNKNOWN, end_of_word_suffix=END_OF_WORD)
    return GPT1Tokenizer(tokenizer_object=with_text_rules(Tokenizer(bpe)))
