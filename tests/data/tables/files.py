"""Helpers that write and read small tables."""

import io
import zipfile

import openpyxl

from modeling_gpt1.data.tables import TableOptions, cells, open_table


def read(source, **options):
    return [row for _, row in open_table(source, TableOptions(**options))]


def column(source, name="text", **options):
    """As it reaches the model, with the empty rows."""
    rows = open_table(source, TableOptions(**options)).all_rows()
    return [cells.read_text(place, name, row.get(name)) for place, row in rows]


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(path, rows, *edits):
    """`edits` change the sheet's XML into what Excel would have stored."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in edits:
        assert old in files["xl/worksheets/sheet1.xml"]
        files["xl/worksheets/sheet1.xml"] = files["xl/worksheets/sheet1.xml"].replace(old, new)
    return save(path, zipped(files))


def save_and_read(tmp_path, text, name="t.csv", **options):
    return read(save(tmp_path / name, text), **options)
