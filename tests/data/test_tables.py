import csv
import json
import random

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from modeling_gpt1.data.tables import delimited, readers
from modeling_gpt1.data.tables.readers import TableOptions, open_table
from modeling_gpt1.data.tables.writers import write_table

from ..tiny import write_csv

AWKWARD = ["007", "1.50", "NA", "null", "true", "2020-01-01", 'say "hi", twice', '"', "a;b\tc|d", "two\nlines", "né 😀"]


def read(path, **options):
    return [row for _, row in open_table(path, TableOptions(**options))]


def read_text(tmp_path, text, name="t.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(tmp_path / name, **options)


def strings(*names):
    return pa.schema([(name, pa.string()) for name in names])


@pytest.mark.parametrize("seed", range(60))
def test_any_dialect_gives_the_rows_as_typed(seed, tmp_path):
    rng = random.Random(seed)
    names = ["text", "label", "id"][: rng.randint(1, 3)]
    rows = [[rng.choice(AWKWARD) for _ in names] for _ in range(rng.randint(1, 6))]
    dialect = {"delimiter": rng.choice(",;\t|"), "lineterminator": rng.choice(["\n", "\r\n"])}
    dialect["quoting"] = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    path = write_csv(tmp_path / rng.choice(["t.csv", "t.tsv"]), [names, [], *rows, [""] * len(names)], **dialect)
    path.write_bytes(rng.choice([b"", b"\xef\xbb\xbf"]) + path.read_bytes())
    assert read(path) == [dict(zip(names, row, strict=True)) for row in rows]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet"])
def test_each_format_reads_back_what_was_written(suffix, tmp_path):
    rows = [{"text": text, "n": str(index)} for index, text in enumerate(AWKWARD)]
    write_table(tmp_path / f"t{suffix}", strings("text", "n"), rows)
    assert read(tmp_path / f"t{suffix}") == rows


@pytest.mark.parametrize("texts", [['"Hi," she said', "b"], ['"open', "b", 'close"']])
def test_stray_quotes_in_a_tsv_merge_no_rows(texts, tmp_path):
    rows = read_text(tmp_path, "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts), "t.tsv")
    assert [row["text"] for row in rows] == texts


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("sep=;\ntext;label\né;x\n", {}),
        (" text , label \né,x\n", {}),
        ('text, label\n"é", "x"\n', {}),
        ("text,label,,\né,x,,\n", {}),
        ("text,label\ré,x\r", {}),
        ("Reviews, 2020, all\n\ntext,label\né,x\n", {"skip_rows": 1}),
        ("é,x\n", {"column_names": ["text", "label"]}),
        ("text\tlabel\né\tx\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them(content, options, tmp_path):
    assert read_text(tmp_path, content, **options) == [{"text": "é", "label": "x"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "text,label\né,x\n".encode("cp1252"), "--encoding"),
        ("t.csv", "text,label\na,x\nb, c,x\n", "row 3: 3 fields"),
        ("t.csv", 'text,label\na,x\n"b, c,x\nd,y\n', "row 3: a quote is not closed"),
        ("t.csv", "text,text\na,b\n", "more than one column named 'text'"),
        ("t.csv", "", "is empty"),
        ("t.jsonl", '{"a": 1}\n{"a": \n', "row 2: not valid JSON"),
        ("t.xlsx", "text", "not a valid .xlsx"),
        ("t.parquet", "text", "not a valid .parquet"),
    ],
)
def test_a_broken_file_is_explained(name, content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, content, name)


def test_a_novel_fits_in_a_cell_and_the_limit_is_enforced(tmp_path, monkeypatch):
    assert len(read_text(tmp_path, f"text,label\n{'a ' * 2_000_000},x\n")[0]["text"]) == 4_000_000
    monkeypatch.setattr(readers, "MOST_CHARACTERS_IN_A_CELL", 10)
    with pytest.raises(ValueError, match=f"row 1: {delimited.TOO_LONG}"):
        read_text(tmp_path, json.dumps({"text": "a" * 11}), "t.jsonl")


def test_a_workbook_with_several_sheets_needs_one_named(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("second")):
        sheet.append(["text"])
        sheet.append([sheet.title, 5])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="--sheet"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="second") == [{"text": "second", "column_2": 5}]


def test_json_lines_keep_every_value_exactly(tmp_path):
    line = '{"a": 1.50, "b": 12345678901234567890123, "c": [null, {"d": 1e400}], "e": "=1+1", "f": true}\n'
    write_table(tmp_path / "out.jsonl", strings(*"abcef"), read_text(tmp_path, line, "t.jsonl"))
    assert (tmp_path / "out.jsonl").read_text() == line


def test_formulas_do_not_run_and_numbers_stay(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+1+1", "-2+3", "\t=1", "-1.5"]
    for name in ("t.csv", "t.xlsx"):
        write_table(tmp_path / name, strings("=head"), [{"=head": text} for text in texts])
    assert [row["'=head"] for row in read(tmp_path / "t.csv")] == [*(f"'{text}" for text in texts[:-1]), "-1.5"]
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=head", *texts]]


def test_parquet_keeps_its_types(tmp_path):
    table = pa.table({"n": [1, None], "list": [[1.5], []]})
    parquet.write_table(table, tmp_path / "t.parquet")
    write_table(tmp_path / "out.parquet", table.schema, read(tmp_path / "t.parquet"))
    assert parquet.read_table(tmp_path / "out.parquet").equals(table)


def test_a_failure_leaves_the_old_output_and_nothing_else(tmp_path):
    (path := tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(ValueError, match="Excel cannot hold row 3"):
        write_table(path, strings("a"), [{"a": "fine"}, {"a": "x" * 40_000}])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("t.xlsx", "old")]
