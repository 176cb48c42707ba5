"""`predict` returns a file in the form in which it came, with the new columns added."""

import codecs
import csv
import datetime

import openpyxl
import pytest

import modeling_gpt1 as gpt1


def test_a_workbook_keeps_its_sheets_links_and_formats(classifier, tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Tickets"
    sheet.append(["Open tickets"])
    sheet.append(["Remark", "Zip", "Share", "Day"])
    sheet.append(["The cat sat.", "02134", 0.25, datetime.datetime(2026, 3, 1)])
    sheet.append([])
    sheet.append(["A dog ran.", "10001", "=1/2", None])
    sheet["C3"].number_format = "0%"
    sheet["A3"].hyperlink = "https://example.com/1"
    book.create_sheet("Notes").append(["Keep me"])
    book.save(tmp_path / "in.xlsx")

    gpt1.predict(classifier, tmp_path / "in.xlsx", tmp_path / "out.xlsx", sheet="Tickets")

    result = openpyxl.load_workbook(tmp_path / "out.xlsx")
    extended = result["Tickets"]
    assert result["Notes"]["A1"].value == "Keep me"
    assert [row[:4] for row in extended.values] == list(sheet.values)
    assert (extended["C3"].number_format, extended["A3"].hyperlink.target) == ("0%", "https://example.com/1")
    expected = gpt1.predict(classifier, ["The cat sat.", "A dog ran."])
    assert [extended[place].value for place in ("E2", "E3", "E4", "E5")] == [
        "prediction",
        expected["prediction"][0],
        None,
        expected["prediction"][1],
    ]
    assert extended["F5"].value == pytest.approx(expected["probability_cat"][1], abs=1e-5)


@pytest.mark.parametrize(
    ("encoding", "delimiter", "start", "decimal"),
    [
        ("utf-8-sig", ",", codecs.BOM_UTF8, "."),
        ("utf-8", ";", b"Remark;", ","),
        ("cp1252", ";", codecs.BOM_UTF8, ","),
        ("utf-16", "\t", codecs.BOM_UTF16, "."),
    ],
)
def test_a_csv_file_opens_as_its_input_did(encoding, delimiter, start, decimal, classifier, tmp_path, caplog):
    rows = [["Remark", "Phone", "Name"], ["The cat sat.", "+44 20 7946 0958", "Zoë Müller für Straße"]]
    with (tmp_path / "in.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)

    gpt1.predict(classifier, tmp_path / "in.csv", tmp_path / "out.csv")

    written = (tmp_path / "out.csv").read_bytes()
    assert written.startswith(start)
    lines = written.decode("utf-16" if encoding == "utf-16" else "utf-8-sig").splitlines()
    (row,) = csv.DictReader(lines, delimiter=delimiter)
    assert (row["Phone"], row["Name"]) == ("'+44 20 7946 0958", "Zoë Müller für Straße")
    assert row["probability_cat"].startswith(f"0{decimal}")
    assert "'+44 20 7946 0958', begin with an apostrophe" in caplog.text
