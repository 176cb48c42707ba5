import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from modeling_gpt1.data.tables import TableOptions, open_table, write_table

from .files import read, save_and_read


def strings(*names):
    return pa.schema([(name, pa.string()) for name in names])


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet"])
def test_lists_and_odd_values_can_be_written(suffix, tmp_path):
    schema = strings("half", "id").append(pa.field("labels", pa.list_(pa.string())))
    write_table(tmp_path / f"t{suffix}", schema, [{"half": "\ud83d", "id": 10**18 + 1, "labels": ["a", "é"]}])
    (row,) = read(tmp_path / f"t{suffix}")
    assert row["labels"] == ('["a", "é"]' if suffix in (".csv", ".tsv", ".xlsx") else ["a", "é"])
    assert row["id"] == str(10**18 + 1)


def test_json_lines_keep_every_value_exactly(tmp_path):
    line = '{"a": 1.50, "b": 12345678901234567890123, "c": [null, {"d": 1e400}], "e": "=1+1", "f": true}\n'
    write_table(tmp_path / "out.jsonl", strings(*"abcef"), save_and_read(tmp_path, line, "t.jsonl"))
    assert (tmp_path / "out.jsonl").read_text() == line


def test_formulas_do_not_run_and_numbers_stay(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+1+1", "-2+3", "\t=1", "-1.5"]
    for name in ("t.csv", "t.xlsx"):
        write_table(tmp_path / name, strings("=head"), [{"=head": text} for text in texts])
    assert (tmp_path / "t.csv").read_text().splitlines() == ["'=head", *(f"'{text}" for text in texts[:-1]), "-1.5"]
    assert [row["=head"] for row in read(tmp_path / "t.csv")] == texts
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=head", *texts]]


def test_parquet_keeps_its_types(tmp_path):
    table = pa.table({"n": [1, None], "list": [[1.5], []], "kind": pa.array(["a", "b"]).dictionary_encode()})
    parquet.write_table(table, tmp_path / "t.parquet")
    write_table(
        tmp_path / "out.parquet",
        open_table(tmp_path / "t.parquet", TableOptions()).schema,
        read(tmp_path / "t.parquet"),
    )
    assert parquet.read_table(tmp_path / "out.parquet").equals(table)


def test_a_failure_leaves_the_old_output_and_nothing_else(tmp_path):
    (path := tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(ValueError, match="Excel cannot hold row 3"):
        write_table(path, strings("a"), [{"a": "fine"}, {"a": "x" * 40_000}])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("t.xlsx", "old")]
