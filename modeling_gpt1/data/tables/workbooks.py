"""Adds columns to one sheet of a workbook, and leaves every other part of the file as it is.

openpyxl would drop the charts and each formula's stored result when it saves. So this edits the sheet's XML.
"""

import posixpath
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.dom import minidom

from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import coordinate_to_tuple


def add_columns(source: Path, sheet: str, target: Path, cells_by_row: Mapping[int, Sequence[Any]]) -> None:
    """Copy a workbook, with further cells to the right of all that a sheet has. A cell is a number, a text or None."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        sheet_file = _find_sheet_file(old, sheet)
        for name in old.namelist():
            with new.open(name, "w") as copy, old.open(name) as original:
                if name == sheet_file:
                    copy.write(_with_cells(minidom.parse(original), cells_by_row))
                else:
                    shutil.copyfileobj(original, copy)


def _find_sheet_file(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = minidom.parseString(archive.read("xl/workbook.xml")).getElementsByTagNameNS("*", "sheet")
    entry = next(each for each in sheets if each.getAttribute("name") == sheet)
    link_id = next(value for (_, name), value in entry.attributes.itemsNS() if name == "id")
    links = minidom.parseString(archive.read("xl/_rels/workbook.xml.rels")).getElementsByTagNameNS("*", "Relationship")
    link = next(each for each in links if each.getAttribute("Id") == link_id)
    return posixpath.normpath(posixpath.join("/xl", link.getAttribute("Target"))).lstrip("/")


def _with_cells(document: Any, cells_by_row: Mapping[int, Sequence[Any]]) -> bytes:
    for size in document.getElementsByTagNameNS("*", "dimension"):
        size.parentNode.removeChild(size)  # It is optional, and would be too small.
    rows = document.getElementsByTagNameNS("*", "row")
    filled = [column for row in rows for column, cell in _numbered(row, "c") if cell.hasChildNodes()]
    first_column = max(filled, default=0) + 1

    (sheet_data,) = document.getElementsByTagNameNS("*", "sheetData")
    header_number = min(cells_by_row)
    for number, row in _numbered(sheet_data, "row"):
        if number in cells_by_row:
            _extend_row(row, number, first_column, cells_by_row[number], is_header=number == header_number)
    return document.toxml(encoding="utf-8")


def _numbered(parent: Any, tag: str) -> list[tuple[int, Any]]:
    """Number a sheet's rows or a row's cells. One that names no place follows the one before it."""
    numbered: list[tuple[int, Any]] = []
    for child in parent.childNodes:
        if child.localName == tag:
            place = child.getAttribute("r") or str(numbered[-1][0] + 1 if numbered else 1)
            numbered.append((int(place) if place.isdecimal() else coordinate_to_tuple(place)[1], child))
    return numbered


def _extend_row(row: Any, number: int, first_column: int, values: Sequence[Any], is_header: bool) -> None:
    document = row.ownerDocument
    prefix = f"{row.prefix}:" if row.prefix else ""
    if row.hasAttribute("spans"):
        row.removeAttribute("spans")
    cells = _numbered(row, "c")
    for column, cell in cells:
        if column >= first_column:  # It is empty, and has only a format.
            row.removeChild(cell)

    for column, value in enumerate(values, start=first_column):
        if value is None:
            continue
        cell = row.appendChild(document.createElement(f"{prefix}c"))
        cell.setAttribute("r", f"{get_column_letter(column)}{number}")
        if is_header and cells[0][1].hasAttribute("s"):
            cell.setAttribute("s", cells[0][1].getAttribute("s"))  # This is the header's style.
        if isinstance(value, str):
            cell.setAttribute("t", "inlineStr")
            holder = cell.appendChild(document.createElement(f"{prefix}is"))
            content = holder.appendChild(document.createElement(f"{prefix}t"))
            content.setAttribute("xml:space", "preserve")
        else:
            content = cell.appendChild(document.createElement(f"{prefix}v"))
        content.appendChild(document.createTextNode(str(value)))
