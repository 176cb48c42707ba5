import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from modeling_gpt1.data import CorpusSource, load_corpus
from modeling_gpt1.data.corpus import blocks
from modeling_gpt1.data.corpus.blocks import Corpus
from modeling_gpt1.data.corpus.vocabulary import train_tokenizer

from ..tiny import sentences

GUTENBERG = """The Project Gutenberg EBook of A Tale

Character set encoding: {}

*** START OF THIS PROJECT GUTENBERG EBOOK A TALE ***

It was a café
in the rain.


The end.

End of the Project Gutenberg EBook of A Tale

*** END OF THIS PROJECT GUTENBERG EBOOK A TALE ***
The licence.
"""


def paragraphs(path, **options):
    return list(CorpusSource(str(path), **options).paragraphs())


@pytest.mark.parametrize(
    ("declared", "encoding"), [("UTF-8", "utf-8-sig"), ("ISO-8859-1", "latin-1"), ("ISO-8859-1", "utf-8-sig")]
)
def test_a_gutenberg_book_loses_its_frame_and_its_hard_wraps(declared, encoding, tmp_path):
    (tmp_path / "tale.txt").write_text(GUTENBERG.format(declared), encoding=encoding, newline="\r\n")
    assert paragraphs(tmp_path) == ["It was a café in the rain.\n", "The end.\n"]
    assert paragraphs(tmp_path, keep_newlines=True) == ["It was a café\n", "in the rain.\n", "The end.\n"]


def test_json_lines_and_parquet_give_what_text_does(tmp_path):
    documents = ["One\nline.\n\nTwo.", None, "Three."]
    (tmp_path / "a [1].jsonl").write_text("".join(json.dumps({"body": text}) + "\n" for text in documents))
    parquet.write_table(pa.table({"body": documents}), tmp_path / "b.parquet")
    assert paragraphs(tmp_path, text_column="body") == ["One line.\n", "Two.\n", "Three.\n"] * 2
    with pytest.raises(ValueError, match="--text_column"):
        paragraphs(tmp_path)


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_an_endless_paragraph_comes_in_pieces_of_whole_words(separator, tmp_path, monkeypatch):
    monkeypatch.setattr("modeling_gpt1.data.corpus.paragraphs._PIECE", 50)
    (tmp_path / "t.txt").write_text(text := separator.join(sentences(100)))
    pieces = paragraphs(tmp_path)
    assert max(map(len, pieces)) <= 200
    assert [word for piece in pieces for word in piece.split()] == text.split()
    assert "".join(pieces).count("\n") == 1


def test_the_cache_holds_the_tokenizers_ids_until_the_corpus_changes(tmp_path, tokenizer, monkeypatch):
    (path := tmp_path / "t.txt").write_text(text := "\n\n".join([*sentences(50), "<extract>"]))
    first = load_corpus(path, tokenizer, 8)
    expected = [*tokenizer.encode(text, split_special_tokens=True, verbose=False), tokenizer.newline_token_id]
    assert np.fromfile(first.path, first.dtype).tolist() == expected
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "_tokenize", lambda *_: pytest.fail("tokenized again"))
        assert load_corpus(path, tokenizer, 8) == first
    path.write_text(text + " more")
    assert load_corpus(path, tokenizer, 8).digest != first.digest


@pytest.mark.parametrize("tokens", [16, 17, 999, 20_001])
def test_blocks_are_contiguous_and_share_no_token_with_the_held_out_text(tokens, tmp_path):
    np.arange(tokens, dtype="<u2").tofile(tmp_path / "ids")
    numbered = Corpus(tmp_path / "ids", "<u2", tokens, "", block_size=8)
    train = np.stack([block["input_ids"] for block in numbered.random_blocks(3000, seed=0)])
    held_out = np.stack([block["input_ids"] for block in numbered.held_out_blocks()])
    assert (np.diff(train) == 1).all()
    assert len(np.unique(held_out)) == held_out.size
    assert not np.isin(train, held_out).any()
    assert len(np.unique(train)) > 0.6 * numbered.train_tokens


@pytest.mark.parametrize(
    ("content", "message"), [(b" \n", "is empty"), (b"a cat", "too short"), (b"caf\xe9 a", "t.txt is not UTF-8")]
)
def test_a_useless_corpus_is_explained(content, message, tmp_path, tokenizer):
    (tmp_path / "t.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_corpus(tmp_path, tokenizer, 8)


def test_a_new_vocabulary_has_the_merges_asked_for_and_the_same_rules():
    tokenizer = train_tokenizer(sentences(200), merges=30)
    assert len(json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]) == 30
    assert tokenizer.convert_ids_to_tokens(range(len(tokenizer) - 4, len(tokenizer))) == [
        "<start>",
        "<delim>",
        "<extract>",
        "<pad>",
    ]
    assert tokenizer.decode(tokenizer.encode("Zebras didn’t\njump!")) == " zebras didn't\njump!"
    assert tokenizer.encode("☃") == [0]
