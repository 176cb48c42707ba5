import bz2
import gzip
import json
import lzma
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset
from pyarrow import parquet

from modeling_gpt1.data import CorpusSource, load_corpus
from modeling_gpt1.data.corpus import blocks, sources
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
    return list(CorpusSource(path, **options).paragraphs())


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


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.xlsx", "t.json", "t.json.bz2", "t.parquet"])
def test_any_table_gives_its_text_column(name, tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3], "Body": ["One,\nline.\n\nTwo.", None, "Three."]})
    kind = name.split(".")[1]
    write = getattr(frame, {"tsv": "to_csv", "xlsx": "to_excel"}.get(kind, f"to_{kind}"))
    write(tmp_path / name, **{"sep": "\t"} if kind == "tsv" else {})
    for corpus in (tmp_path / name, tmp_path, frame, Dataset.from_pandas(frame), frame.to_dict("records")):
        assert paragraphs(corpus, text_column="body") == ["One, line.\n", "Two.\n", "Three.\n"]
    assert paragraphs(tmp_path, text_column="body", max_documents=2) == ["One, line.\n", "Two.\n"]


def test_a_tables_options_reach_it(tmp_path):
    (tmp_path / "t.csv").write_text('Title\n1:"é\n', encoding="cp1252")
    options = {"skip_rows": 1, "column_names": ["id", "text"], "delimiter": ":", "quoting": "none"}
    assert paragraphs(tmp_path, encoding="cp1252", **options) == ['"é\n']


def test_json_stays_utf8_beside_text_files_and_may_leave_out_the_text(tmp_path):
    (tmp_path / "a.txt").write_text("é", encoding="cp1252")
    (tmp_path / "b.jsonl").write_text('{"id": 1}\n{"text": "é"}\n', encoding="utf-8")
    assert paragraphs(tmp_path, encoding="cp1252") == ["é\n", "é\n"]


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_a_compressed_book_reads_as_the_book(suffix, codec, tmp_path):
    packed = codec.compress(GUTENBERG.format("ISO-8859-1").encode("latin-1"))
    (path := tmp_path / f"tale.txt{suffix}").write_bytes(packed)
    assert paragraphs(path) == ["It was a café in the rain.\n", "The end.\n"]
    path.write_bytes(packed[:-20])
    with pytest.raises(ValueError, match=f"tale.txt{suffix} cannot be read"):
        paragraphs(path)


def test_a_folders_skipped_files_are_named(tmp_path, caplog):
    for name in ("a.txt", "b.md", "c.csv", "d.png", ".hidden"):
        (tmp_path / name).write_text(f"text\n{name}")
    assert paragraphs(tmp_path) == ["text a.txt\n"]
    assert "Skipped 3: b.md, c.csv, d.png" in caplog.text
    (tmp_path / "a.txt").unlink()
    assert paragraphs(tmp_path) == ["c.csv\n"]
    (tmp_path / "c.csv").unlink()
    assert paragraphs(tmp_path) == ["text b.md\n"]


@pytest.mark.parametrize(
    ("corpus", "options"),
    [
        ("t.txt", {"text_column": "body"}),
        ("t.txt", {"streaming": True}),
        ("t.txt", {"dataset_split": "test"}),
        ("t.txt", {"max_documents": 0}),
        ("t.txt", {"encoding": "base64"}),
        ("t.csv", {"sheet": "a"}),
        ("t.json", {"column_names": ["text"]}),
        ("t.parquet", {"encoding": "cp1252"}),
        ("user/books", {"delimiter": ";"}),
        (["a"], {"text_column": "body"}),
    ],
)
def test_an_option_that_changes_nothing_is_refused(corpus, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("t.txt", "t.csv", "t.json", "t.parquet"):
        (tmp_path / name).write_text('{"text": "a"}')
    with pytest.raises(ValueError, match=f"--{next(iter(options))}"):
        CorpusSource(corpus, **options).files()


def test_a_hub_id_is_told_from_a_mistyped_file(monkeypatch):
    monkeypatch.setattr(sources, "load_dataset", lambda *_, split, **__: [{"text": split}])
    assert CorpusSource("user/books").hub_id == "user/books"
    assert paragraphs("user/books", dataset_split="test") == ["test\n"]
    for name in ("data/books.csv", "data/books.txt.gz", ""):
        with pytest.raises(FileNotFoundError, match="does not exist"):
            paragraphs(name)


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


def test_a_document_that_is_no_text_is_named(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"text": "a"}\n{"text": "\\ud83d"}\n')
    with pytest.raises(ValueError, match=r"t.jsonl, row 2: 'text' holds .* lone surrogate"):
        paragraphs(tmp_path)


@pytest.mark.parametrize("name", ["t.txt.gz", "t.csv", "t.tsv", "t.jsonl.gz"])
def test_a_file_is_never_held_whole(name, tmp_path):
    line = json.dumps({"text": "word " * 400}) if "json" in name else "word " * 400
    content = (("" if "json" in name else "text\n") + f"{line}\n" * 2000).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    tracemalloc.start()
    size = sum(map(len, CorpusSource(tmp_path).paragraphs()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < size / 4


def test_documents_in_memory_are_cached_by_their_content(tmp_path, tokenizer):
    (tmp_path / "t.txt").write_text("\n\n".join(texts := sentences(50)))
    first = load_corpus(texts, tokenizer, 8)
    assert first.digest == load_corpus(tmp_path, tokenizer, 8).digest
    assert load_corpus(pd.DataFrame({"text": texts}), tokenizer, 8).path == first.path
    assert load_corpus(texts[::-1], tokenizer, 8).digest != first.digest


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_an_endless_paragraph_comes_in_pieces_of_whole_words(separator, tmp_path, monkeypatch):
    monkeypatch.setattr("modeling_gpt1.data.corpus.paragraphs._PIECE_CHARACTERS", 50)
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
    ("content", "message"),
    ids=["empty", "short", "damaged"],
    argvalues=[
        (b" \n", "is empty"),
        (b"a cat", "too short"),
        (b"\xef\xbb\xbf" + b"a " * 2**16 + b"\xe9", "t.txt is not utf-8"),
    ],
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
