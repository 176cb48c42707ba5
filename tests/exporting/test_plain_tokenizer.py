"""An export's tokenizer gives our ids with none of our code."""

import pytest
from tokenizers import Regex, Tokenizer, normalizers
from transformers import AutoTokenizer

import modeling_gpt1 as gpt1

from .hard_texts import hard_id_rows, hard_texts


@pytest.fixture(params=["opt", "onnx"])
def format(request):
    if request.param == "onnx":
        pytest.importorskip("onnxruntime")
    return request.param


@pytest.mark.parametrize("kind", ["language model", "classifier"])
def test_the_tokenizer_gives_our_ids_with_no_remote_code(exported, base, kind, format):
    folder = exported(kind, format, None).folder
    ours = gpt1.GPT1Tokenizer.from_pretrained(base, task_tokens=kind == "classifier")
    theirs = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    assert not isinstance(theirs, gpt1.GPT1Tokenizer)
    assert not list(folder.rglob("*.py"))

    texts = hard_texts(50)
    bare = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert [each.ids for each in bare.encode_batch(texts)] == ours(texts)["input_ids"]
    options = {"padding": True, "truncation": True}
    assert theirs(texts, **options) == ours(texts, **options)
    assert theirs("a cat", "a dog") == ours("a cat", "a dog")


def test_the_rules_for_javascript_cut_and_join_words_as_ours_do(exported, tokenizer):
    pytest.importorskip("onnxruntime")
    portable = Tokenizer.from_file(str(exported("language model", "onnx", None).folder / "tokenizer.json"))
    for text in hard_texts(10_000):
        words = portable.normalizer.normalize_str(text).split()
        assert words == tokenizer.backend_tokenizer.normalizer.normalize_str(text).split(), text
    for row in hard_id_rows(tokenizer, 1000):
        assert portable.decode(row, skip_special_tokens=False) == tokenizer.decode(row)


def test_added_tokens_keep_their_ids(base, framing, format, tmp_path):
    framing.add_tokens(["catdog"])
    framing.add_tokens(["[URL]"], special_tokens=True)
    model = gpt1.GPT1ForSequenceClassification.from_pretrained(base)
    model.resize_token_embeddings(len(framing), mean_resizing=False)
    assert len(gpt1.export((model, framing), output_dir=tmp_path, format=format)) == 1

    ids = framing.encode("a Catdog at [URL] sat")
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert theirs.encode("a Catdog at [URL] sat") == ids
    assert theirs.decode(ids) == framing.decode(ids)


def test_rules_that_javascript_cannot_run_are_reported(language_model, tokenizer, tmp_path):
    pytest.importorskip("onnxruntime")
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace(Regex(r"cat\K"), " ")
    notes = gpt1.export((language_model, tokenizer), output_dir=tmp_path, format="onnx")
    assert "Transformers.js can't run this tokenizer" in notes[-1]
