import random

import pytest
import torch
from torch.testing import assert_close
from transformers import DataCollatorForMultipleChoice

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from modeling_gpt1.data import (
    encode_classification,
    encode_entailment,
    encode_multiple_choice,
    encode_similarity,
    encoders,
)
from modeling_gpt1.data.encoders import bare_ids, encode_texts

from ..tiny import WORDS


def texts(rng, count=40):
    return [" ".join(rng.choices([*WORDS, "<delim>", "<extract>"], k=rng.randint(0, 20))) for _ in range(count)]


def test_texts_that_fit_get_the_tokenizers_own_frame(tokenizer, framing):
    first, second = texts(random.Random(0)), texts(random.Random(1))
    assert encode_classification(tokenizer, first, max_length=999).items() == framing(first).items()
    assert encode_entailment(tokenizer, first, second, max_length=999).items() == framing(first, second).items()


@pytest.mark.parametrize("limit", [7, 8, 21, 40])
def test_a_cut_pair_fits_keeps_both_beginnings_and_is_symmetric(framing, limit):
    first, second = texts(random.Random(limit)), texts(random.Random(-1))
    forward = encode_similarity(framing, first, second, max_length=limit)
    backward = encode_similarity(framing, second, first, max_length=limit)
    for a, b, row, other, cut in zip(
        first, second, forward["input_ids"], backward["input_ids"], forward.truncated, strict=True
    ):
        middle = row.index(framing.sep_token_id)
        left, right = row[1:middle], row[middle + 1 : -1]
        assert limit * cut - 1 <= len(row) <= limit
        assert cut == (row != framing.encode(a, b))
        assert (left, right) == (framing.encode(a)[1 : len(left) + 1], framing.encode(b)[1 : len(right) + 1])
        assert other == [row[0], *right, row[middle], *left, row[-1]]


def test_similarity_scores_both_orders_alike_when_both_are_cut(base, framing):
    model = GPT1ForSequenceClassification.from_pretrained(base, num_labels=1, symmetric=True)
    a, b = "the cat sat " * 30, "a dog ran " * 40
    first, second = model(torch.tensor(encode_similarity(framing, [a, b], [b, a])["input_ids"])).logits
    assert_close(first, second)


def test_only_the_passage_is_cut_and_equally_for_all_answers(framing):
    answers = ["a", "the cat", "a very old dog", "rain"]
    (rows,) = encode_multiple_choice(framing, ["the " * 700], [answers], ["it is"], max_length=512)["input_ids"]
    assert max(map(len, rows)) == 512
    assert len({row.index(framing.sep_token_id) for row in rows}) == 1
    for row, answer in zip(rows, answers, strict=True):
        ending = framing.encode("it is", answer)[1:]
        assert row[-len(ending) :] == ending


def test_a_question_that_cannot_fit_is_an_error(framing):
    with pytest.raises(ValueError, match="limit is 64"):
        encode_multiple_choice(framing, ["a"], [["b", "the " * 70]])


def test_missing_choices_get_no_probability_through_the_stock_collator(base, framing):
    encoded = encode_multiple_choice(framing, ["a cat", "a dog"], [["sat", "ran"], ["a", "the", "it", "he"]])
    examples = [{name: rows[i] for name, rows in encoded.items()} | {"label": 0} for i in range(2)]
    logits = GPT1ForMultipleChoice.from_pretrained(base)(**DataCollatorForMultipleChoice(framing)(examples)).logits
    assert (logits.softmax(-1) > 0).tolist() == [[True, True, False, False], [True] * 4]


@pytest.mark.parametrize("text", ["the cat " * 5000, " " * 9000 + "the cat " * 50])
def test_a_very_long_text_is_cut_as_a_whole_one_would_be(framing, text):
    assert encode_classification(framing, [text])["input_ids"] == [framing.encode(text, truncation=True)]


def test_of_three_texts_a_short_one_stays_whole_and_the_others_share_the_rest(framing):
    texts = ["the " * 30, "a a", "it " * 9]
    first, short, last = bare_ids(framing, texts)
    encoded = encode_texts(framing, *([text] for text in texts), max_length=4 + len(short) + 10)
    start, delimiter, extract = framing.bos_token_id, framing.sep_token_id, framing.eos_token_id
    assert encoded["input_ids"] == [[start, *first[:5], delimiter, *short, delimiter, *last[:5], extract]]
    assert encoded.truncated == [True]


def test_a_context_that_examples_share_is_tokenized_once(framing, monkeypatch):
    contexts = ["the cat " * 40, "a dog", "the cat " * 40]
    choices = [["sat", "ran"], ["it", "a"], ["a cat sat", "it"]]
    alone = [encode_multiple_choice(framing, [text], [own]) for text, own in zip(contexts, choices, strict=True)]
    given = []
    monkeypatch.setattr(encoders, "bare_ids", lambda _, texts: given.extend(texts) or bare_ids(framing, texts))
    together = encode_multiple_choice(framing, contexts, choices)
    assert together["input_ids"] == [each["input_ids"][0] for each in alone]
    assert given.count(contexts[0]) == 1
