import bz2
import gzip
import json
import lzma
import tracemalloc

import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset
from pyarrow import parquet
from transformers import HfArgumentParser

from modeling_gpt1.data import CorpusSource
from modeling_gpt1.data.corpus import sources

from ...tiny import sentences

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
    with pytest.raises(ValueError, match=r"files such as a\.txt, or c\.csv"):
        paragraphs(tmp_path)
    (tmp_path / "c.csv").write_text("title,author\nEmma,Austen")
    assert paragraphs(tmp_path) == ["text a.txt\n"]
    (tmp_path / "c.csv").write_text("text\nc.csv")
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


def test_a_document_that_is_no_text_is_named(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"text": "a"}\n{"text": "\\ud83d"}\n')
    with pytest.raises(ValueError, match=r"t.jsonl, row 2: 'text' holds .* lone surrogate"):
        paragraphs(tmp_path)


@pytest.mark.parametrize("name", ["t.txt.gz", "t.csv", "t.tsv", "t.jsonl.gz"])
def test_a_file_is_never_held_whole(name, tmp_path):
    text = "word " * 400
    lines = [json.dumps({"text": text})] * 2000 if "json" in name else ["text", *[text] * 2000]
    content = "".join(f"{line}\n" for line in lines).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    tracemalloc.start()
    size = sum(map(len, CorpusSource(tmp_path).paragraphs()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < size / 4


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_an_endless_paragraph_comes_in_pieces_of_whole_words(separator, tmp_path, monkeypatch):
    monkeypatch.setattr("modeling_gpt1.data.corpus.paragraphs._PIECE_CHARACTERS", 50)
    (tmp_path / "t.txt").write_text(text := separator.join(sentences(100)))
    pieces = paragraphs(tmp_path)
    assert max(map(len, pieces)) <= 200
    assert [word for piece in pieces for word in piece.split()] == text.split()
    assert "".join(pieces).count("\n") == 1


def test_a_source_is_parsed_from_flags_with_its_table_options():
    flags = ["--input_file", "books", "--quoting", "none", "--column_names", "id", "text", "--keep_newlines"]
    (source,) = HfArgumentParser(CorpusSource).parse_args_into_dataclasses(flags)
    assert source == CorpusSource("books", quoting="none", column_names=["id", "text"], keep_newlines=True)
