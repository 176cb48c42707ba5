from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from modeling_gpt1.data import load_corpus
from modeling_gpt1.data.corpus import sources, tokenizing
from modeling_gpt1.data.corpus.blocks import Corpus

from ...tiny import sentences


@pytest.mark.parametrize("is_online", [True, False])
def test_a_hub_data_set_that_has_changed_is_tokenized_again(is_online, tokenizer, monkeypatch):
    hub = SimpleNamespace(sha="first", texts=sentences(50))

    def dataset_info(*_, **__):
        if not is_online:
            raise ConnectionError
        return hub

    monkeypatch.setattr(sources.HfApi, "dataset_info", dataset_info)
    monkeypatch.setattr(sources, "load_dataset", lambda *_, **__: [{"text": text} for text in hub.texts])
    first = load_corpus("user/changing", tokenizer, 8)
    assert load_corpus("user/changing", tokenizer, 8).path == first.path
    hub.sha, hub.texts = "second", sentences(50, seed=1)
    assert (
        load_corpus("user/changing", tokenizer, 8).digest == load_corpus(hub.texts, tokenizer, 8).digest != first.digest
    )


def test_documents_in_memory_are_cached_by_their_content(tmp_path, tokenizer):
    (tmp_path / "t.txt").write_text("\n\n".join(texts := sentences(50)))
    first = load_corpus(texts, tokenizer, 8)
    assert first.digest == load_corpus(tmp_path, tokenizer, 8).digest
    assert load_corpus(pd.DataFrame({"text": texts}), tokenizer, 8).path == first.path
    assert load_corpus(texts[::-1], tokenizer, 8).digest != first.digest


def test_the_cache_holds_the_tokenizers_ids_until_the_corpus_changes(tmp_path, tokenizer, monkeypatch):
    (path := tmp_path / "t.txt").write_text(text := "\n\n".join([*sentences(50), "<extract>"]))
    first = load_corpus(path, tokenizer, 8)
    expected = [*tokenizer.encode(text, split_special_tokens=True, verbose=False), tokenizer.newline_token_id]
    assert np.fromfile(first.path, first.dtype).tolist() == expected
    with monkeypatch.context() as patch:
        patch.setattr(tokenizing, "_tokenize", lambda *_: pytest.fail("tokenized again"))
        assert load_corpus(path, tokenizer, 8) == first
    path.write_text(text + " more")
    assert load_corpus(path, tokenizer, 8).digest != first.digest


@pytest.mark.parametrize("tokens", [16, 17, 999, 20_001])
def test_blocks_are_contiguous_and_share_no_token_with_the_held_out_text(tokens, tmp_path):
    np.arange(tokens, dtype="<u2").tofile(tmp_path / "ids")
    numbered = Corpus(tmp_path / "ids", "<u2", tokens, "", block_size=8)
    train = np.stack([block["input_ids"] for block in numbered.random_blocks(min(tokens, 3000), seed=0)])
    held_out = np.stack([block["input_ids"] for block in numbered.held_out_blocks()])
    assert (np.diff(train) == 1).all()
    assert len(np.unique(held_out)) == held_out.size
    assert not np.isin(train, held_out).any()
    assert len(np.unique(train)) > 0.6 * numbered.train_tokens


@pytest.mark.parametrize(
    ("content", "message"),
    ids=["empty", "short", "damaged"],
    argvalues=[
        (b" \n", "is empty"),
        (b"a cat", "too short"),
        (b"\xef\xbb\xbf" + b"a " * 2**16 + b"\xe9", "t.txt, line 1 is not utf-8 text"),
    ],
)
def test_a_useless_corpus_is_explained(content, message, tmp_path, tokenizer):
    (tmp_path / "t.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_corpus(tmp_path, tokenizer, 8)


def test_a_cache_file_that_was_cut_short_is_named(tmp_path):
    np.arange(50, dtype="<u2").tofile(tmp_path / "ids")
    corpus = Corpus(tmp_path / "ids", "<u2", tokens=100, digest="", block_size=8)
    with pytest.raises(ValueError, match="ids is damaged"):
        corpus.held_out_blocks()
