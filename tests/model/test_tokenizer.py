import json
import pickle
import random
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from modeling_gpt1 import RELEASED_MODEL, GPT1Tokenizer

# Texts written for this project, with the ids that the authors' encoder gives them.
EDGE_CASES = [json.loads(line) for line in Path(__file__).with_name("edge_cases.jsonl").read_bytes().splitlines()]


@pytest.fixture(scope="module")
def released():
    return GPT1Tokenizer.from_pretrained(RELEASED_MODEL)


@pytest.mark.released
@pytest.mark.parametrize("case", EDGE_CASES, ids=range(len(EDGE_CASES)))
def test_ids_equal_those_of_2018(released, case):
    ids = released.encode(case["text"], split_special_tokens=True)
    assert (released.convert_ids_to_tokens(ids), ids) == (case["tokens"], case["ids"])


@pytest.mark.released
@pytest.mark.parametrize(
    "text",
    ["she didn't go, and i can't.", "he said, \"it's john's well-known dog (really).\"", "it costs $5, or 10%!\nwhy?"],
)
def test_decoding_reads_as_english(released, text):
    assert released.decode(released.encode(text)) == f" {text}"


@pytest.mark.released
def test_the_task_tokens_follow_the_released_ones(released):
    ids = [released.bos_token_id, released.sep_token_id, released.eos_token_id, released.pad_token_id]
    assert [released.newline_token_id, *ids] == list(range(40477, 40482))


def test_it_pads_straight_after_loading(tokenizer):
    short, long = tokenizer(["a", "the cat sat on the mat"], padding=True).input_ids
    assert short == tokenizer.encode("a") + [tokenizer.pad_token_id] * (len(long) - 1)


def test_a_pair_is_always_framed_and_a_single_text_only_on_request(tokenizer, framing):
    assert tokenizer.tokenize("a", add_special_tokens=True) == ["a</w>"]
    assert framing.tokenize("a", add_special_tokens=True) == ["<start>", "a</w>", "<extract>"]
    for each in (tokenizer, framing):
        assert each.convert_ids_to_tokens(each("a", "").input_ids) == ["<start>", "a</w>", "<delim>", "<extract>"]


def test_a_text_that_spells_a_task_token_stays_text(tokenizer, framing):
    ids = framing("it costs $5", "it is <delim> cheap").input_ids
    assert [ids.count(i) for i in (framing.bos_token_id, framing.sep_token_id, framing.eos_token_id)] == [1, 1, 1]
    assert tokenizer.encode("<extract>") == [tokenizer.eos_token_id]


@pytest.mark.parametrize("task_tokens", [False, True])
def test_every_way_of_loading_gives_the_same_ids(base, tmp_path, task_tokens):
    tokenizer, text = GPT1Tokenizer.from_pretrained(base, task_tokens=task_tokens), "won't\nstop"
    expected = tokenizer.encode(text)
    tokenizer(text, truncation=True, max_length=3, padding="max_length")  # which must not be saved
    tokenizer.save_pretrained(tmp_path)
    assert tokenizer.newline_token_id in expected
    assert GPT1Tokenizer.from_pretrained(tmp_path).encode(text) == expected
    assert AutoTokenizer.from_pretrained(tmp_path).encode(text) == expected
    assert Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids == expected
    assert pickle.loads(pickle.dumps(tokenizer)).encode(text) == expected
    assert len(GPT1Tokenizer.from_pretrained(tmp_path, task_tokens=not task_tokens).encode(text)) != len(expected)


def test_splitting_loses_no_character(tokenizer):
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("abSnt1.'\"-:$%(), \n", k=rng.randint(0, 30)))
        assert "".join(tokenizer.tokenize(text)).replace("</w>", "").replace("\n", "") == "".join(text.lower().split())


@pytest.mark.parametrize("piece", ["a", ".", "'", "a ", "$", " ", "'s", "a.", "\n"])
def test_a_long_run_of_one_thing_is_tokenized(tokenizer, piece):
    assert tokenizer.encode(f"a{piece * 100_000}a", verbose=False)


@pytest.mark.parametrize(("word", "special"), [("zorp", False), ("Covid19", False), ("<x>", True)])
def test_an_added_token_is_found_wherever_it_stands(tokenizer, word, special):
    tokenizer.add_tokens([word], special_tokens=special)
    assert tokenizer.encode(f"{word} {word}, a ({word}) and {word}.").count(len(tokenizer) - 1) == 4
