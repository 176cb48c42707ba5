import json
import pickle
import random
from pathlib import Path

import pytest
import torch
from tokenizers import AddedToken, Tokenizer, decoders, normalizers, processors
from transformers import AutoTokenizer, TokenizersBackend, pipeline

import modeling_gpt1
from modeling_gpt1 import RELEASED_MODEL, GPT1ForTokenClassification, GPT1Tokenizer
from modeling_gpt1.data import encode_classification, load_corpus
from modeling_gpt1.exporting.plain_tokenizer import write_plain_tokenizer
from modeling_gpt1.support.files import write_json

from ..hub.stored import FOLDER
from ..tiny import read_json, sentences

pytestmark = pytest.mark.twins
# Texts written for this project, with the ids that the authors' encoder gives them.
EDGE_CASES = [json.loads(line) for line in Path(__file__).with_name("edge_cases.jsonl").read_bytes().splitlines()]


@pytest.fixture(scope="module")
def released():
    return GPT1Tokenizer.from_pretrained(RELEASED_MODEL)


@pytest.mark.released
@pytest.mark.parametrize("case", EDGE_CASES, ids=range(len(EDGE_CASES)))
@pytest.mark.package_only
def test_ids_equal_those_of_2018(released, case):
    ids = released.encode(case["text"], split_special_tokens=True)
    assert (released.convert_ids_to_tokens(ids), ids) == (case["tokens"], case["ids"])


@pytest.mark.released
@pytest.mark.parametrize(
    "text",
    ["she didn't go, and i can't.", "he said, \"it's john's well-known dog (really).\"", "it costs $5, or 10%!\nwhy?"],
)
@pytest.mark.package_only
def test_decoding_reads_as_english(released, text):
    assert released.decode(released.encode(text)) == f" {text}"


@pytest.mark.released
@pytest.mark.package_only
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


@pytest.mark.parametrize("folder", [None, *(f"format-{number}/classifier" for number in range(1, 5))])
def test_the_cls_token_is_the_one_that_ends_the_frame(tokenizer, folder):
    tokenizer = GPT1Tokenizer.from_pretrained(FOLDER / folder) if folder else tokenizer
    ids = tokenizer("who sat?", "the cat").input_ids
    assert (tokenizer.cls_token, ids.index(tokenizer.cls_token_id)) == ("<extract>", len(ids) - 1)


def test_the_cls_token_follows_the_eos_token_until_it_is_set(tokenizer, tmp_path):
    tokenizer = reloaded(tokenizer, tmp_path)
    tokenizer.add_special_tokens({"eos_token": "</s>"})
    assert tokenizer.cls_token_id == tokenizer.encode("a", "b")[-1]
    tokenizer.add_special_tokens({"cls_token": "[CLS]"})
    assert reloaded(tokenizer, tmp_path).cls_token == "[CLS]"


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


def reloaded(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    return GPT1Tokenizer.from_pretrained(folder)


def own_frame(tokenizer):
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("$A", "$B $A:1")


CHANGES = [
    lambda t: t.add_tokens(["zorbix", "New York", "<x>", "cat"]),
    lambda t: t.add_tokens(["\t", "\n"]),
    lambda t: t.add_tokens(["<e1>"], special_tokens=True),
    lambda t: t.add_tokens([AddedToken("<user>", lstrip=True, special=True, normalized=False)]),
    lambda t: t.add_special_tokens({"pad_token": "[PAD]"}),
    lambda t: t.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"}),
    lambda t: t.add_special_tokens({"sep_token": "[SEP]", "extra_special_tokens": ["<user>"]}),
    lambda t: setattr(t, "pad_token", t.eos_token or "<pad>"),
    lambda t: setattr(t, "pad_token", "[PAD]"),
    lambda t: setattr(t, "eos_token", "."),
    lambda t: setattr(t, "eos_token_id", t.newline_token_id),
    lambda t: setattr(t, "bos_token", None),
    lambda t: setattr(t, "task_tokens", not t.task_tokens),
    lambda t: setattr(t, "add_bos_token", True),
    lambda t: setattr(t, "add_eos_token", True),
    lambda t: setattr(t, "split_special_tokens", True),
    lambda t: setattr(t, "split_special_tokens", False),
    own_frame,
]
MARKED = ["The zorbix <e1> sat.\n<user>\nin New York\t<x> [SEP] [PAD] <s> a cat", "it <extract> is</s>", ""]


@pytest.mark.parametrize("seed", range(40))
def test_whatever_is_done_to_the_tokens_the_ids_survive_saving(base, tmp_path, seed):
    rng = random.Random(seed)
    tokenizer = GPT1Tokenizer.from_pretrained(base, task_tokens=rng.random() < 0.5)
    for change in [CHANGES[seed % len(CHANGES)], *rng.sample(CHANGES, seed // len(CHANGES))]:
        change(tokenizer)

    def results(each):
        ids = each(MARKED, padding=True).input_ids
        return ids, each(MARKED, MARKED).input_ids, each.batch_decode(ids), len(each), each.special_tokens_map

    expected = results(tokenizer)
    again = reloaded(tokenizer, tmp_path / "once")
    for each in (tokenizer, again, reloaded(again, tmp_path / "twice"), pickle.loads(pickle.dumps(tokenizer))):
        assert results(each) == expected


def test_a_users_special_token_is_one_id_beside_the_task_tokens(framing, tmp_path):
    framing.add_tokens(["<e1>"], special_tokens=True)
    text = "the <e1> dog <delim>"
    ids = framing.encode(text)
    assert (ids.count(len(framing) - 1), ids.count(framing.sep_token_id)) == (1, 0)
    assert encode_classification(framing, [text])["input_ids"] == [ids]
    assert len(framing) - 1 not in framing.encode(text, split_special_tokens=True)
    assert framing.sep_token_id in framing.encode(text, split_special_tokens=False)
    (tmp_path / "book.txt").write_text(f"{text} " * 20)
    block = load_corpus(tmp_path / "book.txt", framing, 32).held_out_blocks()[0]["input_ids"]
    assert (len(framing) - 1 in block, framing.sep_token_id in block) == (True, False)


def test_a_spelt_task_token_has_the_ids_of_plain_text(framing):
    for text in ("a<start>b", "x.<pad>.Y <unk>'s", "<delim><extract> a"):
        assert framing.encode(text) == framing.encode(text, split_special_tokens=True)


def test_an_eos_that_ends_a_text_or_comes_from_a_template_is_the_frames(framing):
    expected = framing.encode("the cat")
    assert framing(["the cat<extract>", "the cat\n<extract>"]).input_ids == [expected] * 2
    for text, options in [("the <extract>", {}), (["cat<extract>", "sat"], {"is_split_into_words": True})]:
        assert framing.encode(text, **options) == framing.encode(text, split_special_tokens=True, **options)
    framing.chat_template = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    assert framing.apply_chat_template([{"role": "user", "content": "the cat"}])["input_ids"] == expected


def test_a_new_eos_token_frames_at_once(framing):
    framing.add_special_tokens({"eos_token": "</s>"})
    assert framing.encode("a")[-1] == framing.encode("a", "b")[-1] == len(framing) - 1


@pytest.mark.parametrize("folder", [None, FOLDER / "format-1/classifier"], ids=["new", "format-1"])
def test_newlines_beside_a_special_token_stay(tokenizer, folder, tmp_path):
    if folder:  # Only the package migrates.
        tokenizer = reloaded(modeling_gpt1.GPT1Tokenizer.from_pretrained(folder, task_tokens=False), tmp_path)
    tokenizer.add_tokens(["<user>"], special_tokens=True)
    tokens = tokenizer.tokenize("\na \r\n\r\n<user>\n<user>\na\n<extract>\n")
    assert " ".join(tokens).replace("</w>", "") == "a \n <user> \n <user> \n a \n <extract>"


def test_each_tokens_offsets_hold_its_letters(tokenizer):
    tokenizer.add_tokens(["<user>"], special_tokens=True)
    rng, pieces = random.Random(0), [*"aS.'\"-$, \n", "he'd've ", "couldn't've ", "gonna ", "<user>", "Mr."]
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=8))
        encoded = tokenizer(text, return_offsets_mapping=True)
        spans = [text[start:end].lower().strip() for start, end in encoded.offset_mapping]
        assert spans == [token.removesuffix("</w>").strip() for token in encoded.tokens()]


MERGED = ["&amp;", "&lt;", "&amp;gt;", "&quot;", "&#039;", "&mdash;", "â€™", "â€“", "e\u0301", "\u1112\u1161\u11ab"]


@pytest.mark.parametrize("spelling", [*MERGED, "\r\n  "])
@pytest.mark.package_only
def test_a_token_that_replaces_several_characters_covers_them_all(framing, spelling):
    text = f"a {spelling} a"
    span = (2, 2 + len(spelling) + spelling.isspace())
    encoded = framing(text, return_offsets_mapping=True)
    assert encoded.offset_mapping == [(0, 0), (0, 1), span, (len(text) - 1, len(text)), (0, 0)]
    assert framing(text).char_to_token(2) == 2
    assert pickle.loads(pickle.dumps(framing([text]))).token_to_chars(0, 2) == span


@pytest.mark.package_only
def test_whole_offsets_survive_pairs_windows_padding_and_split_words(tokenizer):
    questions, passages = ["a", "&lt; a"], ["a a", "a &amp; a a &gt; a &quot;"]
    options = {"truncation": "only_second", "max_length": 8, "padding": True, "padding_side": "left"}
    options |= {"return_overflowing_tokens": True, "return_offsets_mapping": True, "return_tensors": "pt"}
    windows = tokenizer(questions, passages, **options)
    spans = []
    for row, example in enumerate(windows.overflow_to_sample_mapping):
        for sequence, (start, end) in zip(windows.sequence_ids(row), windows.offset_mapping[row], strict=True):
            if sequence is not None:
                spans.append((questions, passages)[sequence][example][start:end])
    assert " ".join(spans) == "a a a &lt; a a &amp; a &lt; a a &gt; a &lt; a &quot;"

    words = tokenizer(["a", "&amp;", "&hellip;"], is_split_into_words=True, return_offsets_mapping=True)
    assert words.offset_mapping[:3] == [(0, 1), (0, 5), (0, 8)]


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("strategy", ["simple", "first", "average", "max"])
def test_the_token_classification_pipeline_gives_the_words(base, tokenizer, strategy):
    model = GPT1ForTokenClassification.from_pretrained(base, id2label={0: "I-NAME", 1: "O"})
    torch.nn.init.zeros_(model.classifier.weight)
    model.classifier.bias.data = torch.tensor([1.0, 0.0])
    tagger = pipeline("token-classification", model, tokenizer=tokenizer, aggregation_strategy=strategy)
    assert [entity["word"] for entity in tagger("Anna Matsat sat")] == ["anna matsat sat"]


class Lowering:
    def normalize(self, text):
        text.lowercase()


def long_texts(extra=()):
    rng = random.Random(0)
    pieces = [*sentences(5), *MERGED, *"aS.'\"-$,:5 \t\r\n\xa0", " ", " ", "he'd've", "gonna", "Mr.", "km", *extra]
    return ["", " \n", *("".join(rng.choices(pieces, k=40)) for _ in range(100))]


def assert_equals_the_full_pipeline(tokenizer, texts, **options):
    batch = tokenizer(texts, verbose=False, **options)
    full = tokenizer(texts, verbose=False, return_offsets_mapping=True, **options)
    offsets = full.pop("offset_mapping")
    assert dict(batch) == dict(full)
    assert batch[-1].offsets == (offsets if isinstance(texts, str) else offsets[-1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_special_tokens": False},
        {"truncation": True, "max_length": 20},
        {"padding": True},
        {"return_attention_mask": False},
        {"return_token_type_ids": True},
    ],
)
@pytest.mark.package_only
def test_a_long_batch_gets_the_ids_of_the_full_pipeline(framing, options):
    assert_equals_the_full_pipeline(framing, long_texts(), **options)
    assert_equals_the_full_pipeline(framing, " ".join(long_texts()), **options)


@pytest.mark.parametrize("odd", ["\n&nbsp;\n", "\n\x00\n", "\x0b", "\x1c", "\x85", "\u2028", "\ufdd0", "<pad>"])
@pytest.mark.package_only
def test_odd_white_space_in_a_long_batch_is_read_as_in_a_short_one(tokenizer, odd):
    assert_equals_the_full_pipeline(tokenizer, long_texts([odd]))
    assert_equals_the_full_pipeline(tokenizer, [" " * 20_000, odd])


@pytest.mark.parametrize(
    "change",
    [
        *CHANGES,
        lambda t: t.add_tokens(["a a"]),
        lambda t: setattr(t, "truncation_side", "left"),
        lambda t: setattr(t.backend_tokenizer, "normalizer", normalizers.Replace("a a", "it")),
        lambda t: setattr(t.backend_tokenizer, "normalizer", normalizers.Normalizer.custom(Lowering())),
    ],
)
@pytest.mark.package_only
def test_a_long_batch_follows_the_users_changes(framing, change):
    change(framing)
    assert_equals_the_full_pipeline(framing, long_texts(["a a", " New York "]), truncation=True, max_length=40)


@pytest.mark.package_only
def test_a_long_batch_tokenizes_each_distinct_word_once(tokenizer, monkeypatch):
    given = []
    encode = TokenizersBackend._encode_plus

    def record(self, text, *args, **kwargs):
        given.extend(text)
        return encode(self, text, *args, **kwargs)

    monkeypatch.setattr(TokenizersBackend, "_encode_plus", record)
    tokenizer(["the cat sat"] * 1000, truncation=True)
    assert " ".join(given).count("cat") == 1


def test_added_words_decode_as_words(tokenizer, tmp_path):
    tokenizer.add_tokens(["zorbix", "New York", "c++"])
    text = "the zorbix ran, zorbix's in new york. c++ (zorbix)"
    ids = tokenizer.encode(text)
    tokenizer.save_pretrained(tmp_path)
    assert tokenizer.decode(ids) == Tokenizer.from_file(str(tmp_path / "tokenizer.json")).decode(ids)
    assert tokenizer.decode(ids).lower().replace("c + +", "c++") == f" {text}"


def test_an_added_word_changes_no_other_word(tokenizer, tmp_path):
    text = "The rain said it was plain."
    before = tokenizer.encode(text)
    tokenizer.add_tokens(["AI", "猫"])
    for each in (tokenizer, reloaded(tokenizer, tmp_path)):
        assert each.encode(text) == before
        assert each.encode("(AI) and AI's").count(len(each) - 2) == 2
        assert each.encode("猫猫") == [len(each) - 1] * 2  # This script has no spaces.


def test_the_cls_token_can_be_removed(tokenizer, tmp_path):
    tokenizer.cls_token = None
    assert (tokenizer.cls_token, tokenizer.cls_token_id, reloaded(tokenizer, tmp_path).cls_token) == (None, None, None)


@pytest.mark.released
@pytest.mark.package_only
@pytest.mark.parametrize("is_format_4", [False, True])
def test_a_stream_has_a_space_between_any_two_words(released, tmp_path, is_format_4):
    released.save_pretrained(tmp_path)
    if is_format_4:
        definition = read_json(tmp_path / "tokenizer.json")
        definition["decoder"] = read_json(FOLDER / "format-4/classifier/tokenizer.json")["decoder"]
        write_json(tmp_path / "tokenizer.json", definition)
    write_plain_tokenizer(GPT1Tokenizer.from_pretrained(tmp_path), tmp_path, context_length=512)
    exported = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))

    text = '"come here." she did not move. "why?" she asked, "a well-known (old) dog" said no!" and left.'
    stream = decoders.DecodeStream()
    streamed = "".join(stream.step(exported, token) or "" for token in exported.encode(text).ids)
    assert streamed.replace('"', "").split() == text.replace('"', "").split()
