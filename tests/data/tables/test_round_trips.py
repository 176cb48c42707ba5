"""Seeded random tables come back cell for cell, whoever wrote them."""

import csv
import random
import re

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset

from modeling_gpt1.data.tables import TableOptions, open_table, write_table
from modeling_gpt1.data.tables.cells import read_text

PIECES = ["007", "1.50", "NA", "null", "true", "2020-01-01", "#N/A", "né 😀", "\u2028", "{}", "\\", *'"\',;|\t\n a"']
NAMES = ["text", "label", "a, b;c", 'say "hi"', "two\nlines", "é"]
SEEDS = range(40)


def seeds_for(name):
    """Take fewer tables for the formats whose dialect we need not detect, and fewest for slow workbooks."""
    if name.endswith(".xlsx"):
        return SEEDS[:6]
    return SEEDS if ".csv" in name or ".tsv" in name else SEEDS[:16]


def random_table(seed, more=(), names=NAMES):
    """A header, and rows of which some are empty. The last is not: a sheet cannot show that."""
    rng = random.Random(seed)
    names = rng.sample(names, rng.randint(1, 4))

    def cell():
        return "".join(rng.choices([*PIECES, *more], k=rng.randint(0, 4)))

    rows = [[cell() if filled else "" for _ in names] for filled in rng.choices([0, 1, 1, 1], k=rng.randint(0, 6))]
    return names, [*rows, [f"z{cell()}" for _ in names]]


def read_back(source, names, **options):
    try:
        table = open_table(source, TableOptions(**options))
    except ValueError as error:
        # In a TSV file, quotes around what are whole rows without them have two readings.
        if "two quotes enclose" not in str(error) or ".csv" in source.name:
            raise
        table = open_table(source, TableOptions(quoting="csv", **options))
    assert [name for name in table.columns if name not in ("Unnamed: 0", "index", "__index_level_0__")] == names
    return [[read_text(place, name, row[name]) for name in names] for place, row in table.all_rows()]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_what_the_csv_module_writes_is_read_back(delimiter, tmp_path):
    path = tmp_path / ("t.tsv" if delimiter == "\t" else "t.csv")
    for seed in SEEDS:
        names, rows = write_with_random_dialect(path, delimiter, seed)
        assert read_back(path, names) == rows, seed


def write_with_random_dialect(path, delimiter, seed):
    rng = random.Random(-seed)
    ending = rng.choice(["\n", "\r\n"])
    names, rows = random_table(seed, [ending, "\r"] if ending == "\r\n" else [], ["text", "label", *NAMES[3:]])
    rows = [[re.sub(r"^'+(?=[\t\r])", "", cell) for cell in row] for row in rows]  # That would guard a formula.
    with path.open("w", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows([names, *rows])
    return names, rows


PANDAS = {
    "index.csv": lambda frame, path: frame.to_csv(path),
    "plain.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "index.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "index.xlsx": lambda frame, path: frame.to_excel(path),
    "plain.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "index.parquet": lambda frame, path: frame.to_parquet(path),
    "lines.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
} | {
    f"{orient}.json": lambda frame, path: frame.to_json(path, orient=path.stem)
    for orient in ("columns", "index", "records", "split", "table", "values")
}


@pytest.mark.parametrize("name", PANDAS)
def test_what_pandas_writes_is_read_back(name, tmp_path):
    for seed in seeds_for(name):
        names, rows = random_table(seed)
        index = random.Random(seed).sample(range(99), len(rows)) if seed % 2 else None
        frame = pd.DataFrame([[cell or None for cell in row] for row in rows], index, names)
        PANDAS[name](frame, tmp_path / name)
        options = {"column_names": names} if name == "values.json" else {}
        assert read_back(tmp_path / name, names, **options) == read_back(frame, names) == rows, seed


@pytest.mark.parametrize("name", ["index.csv", "plain.xlsx", "index.parquet", "columns.json"])
def test_a_frames_types_give_the_texts_of_its_file(name, tmp_path):
    frame = pd.DataFrame(
        {"int": [1, 2], "float": [0.5, None], "bool": [True, False], "kind": pd.Categorical(["a", "b"])}
    )
    PANDAS[name](frame, tmp_path / name)
    for source in (frame, Dataset.from_pandas(frame), tmp_path / name):
        assert read_back(source, list(frame)) == [["1", "0.5", "True", "a"], ["2", "", "False", "b"]]


@pytest.mark.parametrize("write_only", [False, True])
def test_what_openpyxl_writes_is_read_back(write_only, tmp_path):
    for seed in seeds_for(".xlsx"):
        names, rows = random_table(seed)
        book = openpyxl.Workbook(write_only)
        sheet = book.create_sheet()
        for row in [names, *rows]:
            sheet.append([cell or None for cell in row])
        book.save(tmp_path / "t.xlsx")
        assert read_back(tmp_path / "t.xlsx", names) == rows, seed


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet"])
def test_what_we_write_is_read_back(suffix, tmp_path):
    for seed in seeds_for(suffix):
        names, rows = random_table(
            seed, ["\r", "\r\n", "_x000D_", "_x0041", "\x01", "=", "+"], ["text", "label", *NAMES[3:]]
        )
        schema = pa.schema([(name, pa.string()) for name in names])
        write_table(tmp_path / f"t{suffix}", schema, [dict(zip(names, row, strict=True)) for row in rows])
        assert read_back(tmp_path / f"t{suffix}", names) == rows, seed
