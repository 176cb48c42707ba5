import datetime
import gzip
import json
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, List

from modeling_gpt1.data.tables import TableOptions, check_options_apply, open_table
from modeling_gpt1.data.tables.readers import is_hub_id

from .files import column, read, save, save_and_read, workbook, zipped


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_a_quoted_line_break_stays_in_its_cell(name, tmp_path):
    text = 'id,text\n1,Great\n2,"Arrived today\nSadly, it broke"\n3,Fine'
    text = text if name == "t.csv" else text.replace(",", "\t").replace("\t ", ", ")
    assert column(save(tmp_path / name, text)) == ["Great", "Arrived today\nSadly, it broke", "Fine"]


@pytest.mark.parametrize("texts", [['"Hi," she said', "b"], ['"open', "b"], ['5" disk', 'a "b" c']])
def test_a_tsv_without_quoting_needs_no_flag(texts, tmp_path):
    assert column(save(tmp_path / "t.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))) == texts


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ('"open\tb\tx\nc\td\tx\nclose"\te\tx\n', ['"open', "c", 'close"']),
        ('"open\tclose"\tx\n', ['"open']),
        ('"open\tb\nclose"\tc\n', ['"open', 'close"']),
    ],
)
def test_stray_quotes_in_a_tsv_merge_no_rows_or_cells(rows, texts, tmp_path):
    path = save(tmp_path / "t.tsv", "text\tpair\tlabel\n" + rows)
    with pytest.raises(ValueError, match=r"row 2: .*--quoting none"):
        read(path)
    assert column(path, quoting="none") == texts


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("t.csv", "text\na\n\nb\nc\n", ["a", "", "b", "c"]),
        ("t.csv", 'text\n""\na\n""\n', ["", "a", ""]),
        ("t.csv", "\ntext\na, b\ntext\n\n\n", ["a, b", "text"]),
        ("t.csv", "text,n\r\r\na,1\r\r\n,\r\r\nb,2\r\r\n", ["a", "", "b"]),
        ("t.csv", "text,n\na,1\n\nb\n,\n", ["a", "", "b", ""]),
        ("t.jsonl", '{"text": "a"}\n\n{}\n{"text": null}\n\n', ["a", "", ""]),
    ],
)
def test_empty_rows_keep_their_places(name, content, texts, tmp_path):
    assert column(save(tmp_path / name, content)) == texts
    assert [row["text"] for row in read(tmp_path / name)] == list(filter(None, texts))


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("t.csv", '\ufeff"text","label"\r\né,x\r\n'),
        ("t.tsv", "\ttext\tlabel\n0\té\tx\n"),
        ("t.jsonl", '\ufeff{"text": "é"}\n'),
        ("t.json", '[{"text": "é"}]'),
        ("t.json", '{\n  "text": "é"\n}\n'),
    ],
)
def test_files_that_were_joined_give_the_rows_of_both(name, part, tmp_path):
    assert column(save(tmp_path / name, part * 2)) == ["é", "é"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", '{"version": 1, "rows": [{"text": "a"}, {"text": "b"}]}'),
        ("t.json", '{"text": ["a", "b"], "label": [0, 1]}'),
        ("t.json", '["a", "b"]'),
        ("t.json", '{"p": {"text": "a"}, "q": {"text": "b"}}'),
        ("t.json", '{"text": {"p": "a", "q": "b"}}'),
        ("t.csv.gz", gzip.compress(b"n;text\n1;a\n2;b\n", mtime=0)),
        ("t.jsonl.xz", lzma.compress(b'{"text": "a"}\n{"text": "b"}\n')),
    ],
)
def test_other_layouts_and_compressed_files_give_their_rows(name, content, tmp_path):
    assert column(save(tmp_path / name, content)) == ["a", "b"]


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
        ('"é", "x"\n', {"column_names": ["text", "label"]}),
        ("text\tlabel\né\tx\n".encode("utf-16-le"), {"encoding": "utf-16-le"}),
        ("text\tlabel\r\né\tx\r\n".encode("utf-16"), {}),
        ("\ufefftext,label\né,x\n".encode("utf-16-be"), {}),
        ("text,label\r\né,x\r\n".encode("cp1252"), {}),
        ("Reviews of March,\n,\ntext,label\né,x\n", {}),
        ("Reviews of March\ntext;label\né;x\n", {}),
        ("Reviews, 2020, all\n\ntext,label\né,x\n", {}),
        ('"Reviews; all",\r\nExported:,today\r\n,\r\n"text","label"\r\né,x\r\n', {}),
    ],
)
def test_files_are_read_as_people_save_them(content, options, tmp_path):
    assert save_and_read(tmp_path, content, **options) == [{"text": "é", "label": "x"}]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("offset", range(3))
def test_the_encoding_is_found_far_into_a_file(encoding, offset, tmp_path):
    texts = ["a" * (2**17 + offset), "It’s £5 – “naïve”…" * 10_000]
    assert column(save(tmp_path / "t.csv", "\n".join(["text", *texts]).encode(encoding))) == texts


def test_a_title_is_passed_over_above_any_names_and_in_a_workbook(tmp_path):
    expected = [{"Remark": "a", "Verdict": "x"}]
    assert save_and_read(tmp_path, "March,\n,\nRemark,Verdict\na,x\n") == expected
    assert read(workbook(tmp_path / "t.xlsx", [["March"], [], ["Remark", "Verdict"], ["a", "x"]])) == expected
    assert column(save(tmp_path / "t.csv", "New tickets\n\ntext\na\n")) == ["a"]


@pytest.mark.parametrize(
    "content", ["Remark\nhello\nmessage\nbye\n", "Remark\n\nhello, you\nbye\n", "Remark,n\na,1\n,\nb,2\nc,3\n"]
)
def test_a_header_with_unusual_names_is_no_title(content, tmp_path):
    assert len(column(save(tmp_path / "t.csv", content), "Remark")) == content.count("\n") - 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "text,label\né,x\n".encode() + b"a,x\n" * 2**14 + b"\xe9,x\n", "--encoding"),
        ("t.csv", "text,label\na,x\nb, c,x\n", "row 3: 3 fields"),
        ("t.csv", 'text,label\na,x\n"b, c,x\nd,y\n', "row 3: a quote is not closed"),
        ("t.csv", "text,text\na,b\n", "more than one column named 'text'"),
        ("t.csv", "", "is empty"),
        ("t.jsonl", '{"a": 1}\n{"a": \n', "row 2: not valid JSON"),
        ("t.xlsx", "text", "not a valid .xlsx"),
        ("t.xlsx", zipped({"a.csv": "text"}), "not a valid .xlsx"),
        ("t.xlsx", zipped({"[Content_Types].xml": "<"}), "not a valid .xlsx"),
        ("t.parquet", "text", "not a valid .parquet"),
        ("t.csv", "text,label\na,x\nlabel,text\ny,b\n", "row 3 is a second header"),
        ("t.csv", "text,label\na\rb,x\n", "row 2: a cell holds a line break"),
        ("t.csv", "text,label\n".encode("utf-16-le"), "--encoding"),
        ("t.csv.gz", "text", "cannot be read as a .gz file"),
        ("t.csv.gz", gzip.compress(b"text\na\n")[:-9], "cannot be read as a .gz file"),
        ("t.tar.gz", "", "is a .tar.gz file"),
        ("t.json", '[["a", "x"]]', "row 1 is an array of 2 values.*--column_names"),
        ("t.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "several tables"),
        ("t.json", '{"columns": ["a", "a"], "data": [[1, 2]]}', "its own name"),
        ("t.jsonl", '{"a": 1}\n{"a": 1, "a": 2}\n', "row 2: an object has the key 'a' twice"),
        ("t.jsonl", '{"a": 1}\n{"a": ' + "[" * 100 + "]" * 100 + "}", "row 2: .* limit of 100 levels"),
        ("t.json", "[" * 100_000, "limit of 100 levels"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_explained(name, content, message, tmp_path):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        save_and_read(tmp_path, content, name)


@pytest.mark.parametrize(
    "options",
    [{"encoding": "base64"}, {"delimiter": "ab"}, {"delimiter": '"'}, {"quoting": "all"}, {"column_names": ["a", "a"]}],
)
def test_a_senseless_option_is_refused(options):
    with pytest.raises(ValueError, match=f"--{next(iter(options))}"):
        TableOptions(**options)


def test_an_option_must_apply_to_one_of_the_tables(tmp_path):
    sources = [save(tmp_path / "t.csv", "text\na"), save(tmp_path / "t.json", '[{"a": 1}]'), pd.DataFrame({"a": [1]})]
    in_csv, in_json, in_frame = (open_table(source, TableOptions()) for source in sources)
    check_options_apply(TableOptions(delimiter=";"), [in_frame, in_csv])
    check_options_apply(TableOptions(), [])
    for options, tables in [
        ({"sheet": "a"}, [in_csv]),
        ({"dataset_config": "a"}, [in_csv]),
        ({"column_names": ["a"]}, [in_json]),
        ({"encoding": "utf-8"}, [in_frame]),
        ({"skip_rows": 1}, []),
    ]:
        with pytest.raises(ValueError, match=f"--{next(iter(options))} does not apply"):
            check_options_apply(TableOptions(**options), tables)


def test_a_mistyped_file_is_no_hub_id():
    assert list(filter(is_hub_id, ["user/reviews", "data/t.csv", "data/t.csv.gz", "reviews"])) == ["user/reviews"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"en": "a"}, "holds a nested object"),
        (["a"], "holds a list"),
        (b"caf\xe9", "not UTF-8"),
        ("a\ud83d", "lone surrogate"),
        ("a" * 16_000_001, "limit of 16,000,000 characters"),
    ],
    ids=range(5),
)
def test_a_cell_that_is_no_text_is_refused_only_if_it_is_read(value, cause):
    rows = [{"text": "né".encode(), "other": value}]
    assert column(rows) == ["né"]
    with pytest.raises(ValueError, match=f"the table, row 1: 'other' .*{cause}"):
        column(rows, "other")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.txt"])
def test_a_file_with_one_column_is_not_split_at_a_letter_or_a_comma(name, tmp_path):
    assert save_and_read(tmp_path, "text\nthat test, too\n", name) == [{"text": "that test, too"}]


def test_a_novel_fits_in_a_cell(tmp_path):
    assert len(column(save(tmp_path / "t.csv", f"text,label\n{'a ' * 2_000_000},x\n"))[0]) == 4_000_000


def test_excels_escapes_errors_and_formulas_give_their_values(tmp_path):
    rows = [["text", "sum"], ["a_x000D_\nb_x005F_x0041__xD83D__xDE00_", "=1+1"], ["#N/A"], ["=B2"], ["=T(1)"], ["z"]]
    stored = [("<f>B2</f>", "<f>B2</f><v>2</v>"), ('<c r="A5">', '<c r="A5" t="str">')]
    path = workbook(tmp_path / "t.xlsx", rows, *stored)
    assert column(path) == ["a\r\nb_x0041_😀", "#N/A", "2", "", "z"]
    with pytest.raises(ValueError, match=r"t.xlsx, row 2: 'sum' is a formula with no stored value, '=1\+1'"):
        column(path, "sum")


def test_a_frame_gives_plain_values():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int64"),
            "kind": pd.Categorical(["a", None]),
            "day": pd.to_datetime(["2020-01-02", None]),
            0: [np.array(["a", "b"]), np.nan],
        }
    )
    table = open_table(frame, TableOptions())
    first, second = (row for _, row in table.all_rows())
    assert first == {"n": 1, "kind": "a", "day": datetime.datetime(2020, 1, 2), "0": ["a", "b"]}
    assert type(first["n"]) is int
    assert second == dict.fromkeys(table.columns)
    assert column(pd.DataFrame({"text": ["a"], "n": [1]}).set_index("text")) == ["a"]
    with pytest.raises(ValueError, match="more than one column named '1'"):
        read(pd.DataFrame([[1, 2]], columns=[1, "1"]))


def test_a_list_of_rows_may_differ_in_keys():
    table = open_table([{"a": np.float64("nan")}, {}, {"b": np.int8(1)}], TableOptions())
    assert (table.columns, table.path) == (["a", "b"], None)
    assert [row for _, row in table.all_rows()] == [{"a": None}, {}, {"b": 1}]


@pytest.mark.parametrize(("source", "message"), [({"text": ["a"]}, "not a dict"), (["a"], "row 1 is a str")])
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises(TypeError, match=message):
        read(source)


def test_class_names_come_from_a_dataset_or_its_parquet_file(tmp_path):
    names = ClassLabel(names=["no", "yes"])
    rows = Dataset.from_dict({"one": [1], "many": [[0, 1]], "n": [1]})
    rows = rows.cast_column("one", names).cast_column("many", List(names))
    rows.to_parquet(tmp_path / "t.parquet")
    for source in (rows.with_format("torch"), tmp_path / "t.parquet"):
        table = open_table(source, TableOptions())
        assert list(map(table.class_names, table.columns)) == [["no", "yes"], ["no", "yes"], None]
        assert json.dumps(read(source)) == '[{"one": 1, "many": [0, 1], "n": 1}]'


@pytest.mark.parametrize(("note_rows", "is_clear"), [(1, True), (5, False)])
def test_a_table_is_read_beside_a_sheet_of_notes_unless_those_are_longer(note_rows, is_clear, tmp_path):
    book = openpyxl.Workbook()
    for _ in range(note_rows):
        book.active.append(["Exported on Monday"])
    table = book.create_sheet("tickets")
    for row in (["text"], ["a"], ["b"]):
        table.append(row)
    book.save(tmp_path / "t.xlsx")
    if is_clear:
        assert read(tmp_path / "t.xlsx") == [{"text": "a"}, {"text": "b"}]
    else:
        with pytest.raises(ValueError, match="--sheet"):
            read(tmp_path / "t.xlsx")


def test_a_workbook_with_several_sheets_needs_one_named(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("second")):
        sheet.append(["text"])
        sheet.append([sheet.title, 5])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="--sheet"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="second") == [{"text": "second", "column_2": 5}]
