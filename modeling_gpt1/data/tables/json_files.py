"""Reads JSON Lines, and JSON in each of the layouts that pandas writes.

`pandas.read_json` has to be told the layout, and rewrites numbers such as `1.50`.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from .cells import JsonNumber, json_values
from .table import UNNAMED_INDEX, FileTable, NumberedRows, Row
from .text_files import format_suffix, open_text
from .usual_names import is_usual_name


class JsonTable(FileTable):
    """An item is the JSON value that stands for one row: an object, a string, or an array of cells."""

    option_names = ("encoding",)

    def takes(self, option: str) -> bool:
        if option == "column_names":
            return any(isinstance(item, list) for _, item in self._numbered_items())
        return super().takes(option)

    def _numbered_rows(self) -> NumberedRows:
        for number, item in self._numbered_items():
            yield number, self._to_row(number, item)

    def _to_row(self, number: int, item: Any) -> Row:
        if isinstance(item, dict):
            return item
        if isinstance(item, str) and not isinstance(item, JsonNumber):
            return {"text": item}
        if not isinstance(item, list):
            raise ValueError(f"{self._place(number)}: expected an object with named columns.")
        names = self.options.column_names or []
        if len(names) != len(item):
            raise ValueError(f"{self._place(number)} is an array of {len(item)} values. Name each with --column_names.")
        return dict(zip(names, item, strict=True))

    def _numbered_items(self) -> Iterator[tuple[int, Any]]:
        """Stream a file that has an object on each line, whatever its suffix. Read any other file whole."""
        with open_text(self.path, self.options.encoding) as file:
            is_json_lines = _starts_like_json_lines(file)
            file.seek(0)
            if is_json_lines:
                for number, line in enumerate(file, start=1):
                    for item in _parse(line, self._place(number)):
                        yield number, item
            else:
                yield from enumerate(self._items_in(file.read()), start=1)

    def _items_in(self, text: str) -> list[Any]:
        values = _parse(text, self.name)
        if len(values) == 1 and isinstance(values[0], dict):
            values = [self._items_in_object(values[0])]
        items = []
        for value in values:
            if self._is_array_of_items(value):
                items.extend(value)
            else:
                items.append(value)
        return items

    def _is_array_of_items(self, value: Any) -> bool:
        if not isinstance(value, list):
            return False
        if self.options.column_names:  # An array of plain values is then one row.
            return _are_all(list, value) or _are_all(dict, value)
        return True

    def _items_in_object(self, whole: dict[str, Any]) -> list[Any]:
        """Find the rows in a file that is one object. Names in quotes are values of pandas' `orient`."""
        parts = list(whole.values())
        has_split_keys = whole.keys() - {"index"} == {"columns", "data"}
        if has_split_keys and _are_all(list, parts) and _are_all(list, whole["data"]):
            return self._rows_of_split_layout(whole)
        if whole.keys() == {"schema", "data"} and isinstance(whole["data"], list):  # This is "table".
            return whole["data"]
        if parts and _are_all(dict, parts):
            return _rows_of_nested_objects(whole)
        if format_suffix(self.path) != ".json":  # This is JSON Lines with a single line.
            return [whole]
        if _are_columns(parts):
            return [dict(zip(whole, cells, strict=True)) for cells in zip(*parts, strict=True)]

        tables = [name for name, part in whole.items() if _is_array_of_objects(part)]
        if len(tables) == 1:
            return whole[tables[0]]
        if tables and len(tables) == len(whole):
            raise ValueError(f"{self.name} holds several tables, {tables[:5]}. Save each as a file of its own.")
        return [whole]

    def _rows_of_split_layout(self, whole: dict[str, Any]) -> list[Row]:
        names = [str(name) for name in whole["columns"]]
        if len(set(names)) < len(names) or any(len(cells) != len(names) for cells in whole["data"]):
            raise ValueError(f"{self.name}: its 'columns' must give each value in a row of 'data' its own name.")
        rows = [dict(zip(names, cells, strict=True)) for cells in whole["data"]]
        return _with_index(rows, whole.get("index", []))


def _starts_like_json_lines(file: Iterable[str]) -> bool:
    """Tell whether the first line is a whole object, and another line follows."""
    filled_lines = (line.strip() for line in file if line.strip())
    lines = list(itertools.islice(filled_lines, 2))
    return len(lines) == 2 and lines[0].startswith("{") and lines[0].endswith("}")


def _parse(text: str, place: str) -> list[Any]:
    try:
        return list(json_values(text))
    except ValueError as error:
        raise ValueError(f"{place}: {error}.") from error


def _are_all(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)


def _is_array_of_objects(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and _are_all(dict, value)


def _are_columns(parts: list[Any]) -> bool:
    """Tell whether an object's values are arrays of cells, all of one length."""
    if not parts or not _are_all(list, parts) or _are_all(dict, parts[0]):
        return False
    return len({len(part) for part in parts}) == 1


def _rows_of_nested_objects(whole: dict[str, Row]) -> list[Row]:
    """Read "columns", which is pandas' default, or its transpose "index".

    The keys that are numbers belong to the rows, and usual names to the columns.
    Failing both, the rows are the more numerous.
    """
    outer_keys = list(whole)
    inner_keys = list(dict.fromkeys(key for part in whole.values() for key in part))
    if all(map(str.isdecimal, inner_keys)) or any(map(is_usual_name, outer_keys)):
        has_rows_outside = False
    elif all(map(str.isdecimal, outer_keys)) or any(map(is_usual_name, inner_keys)):
        has_rows_outside = True
    else:
        has_rows_outside = len(outer_keys) > len(inner_keys)

    if has_rows_outside:
        return _with_index(list(whole.values()), outer_keys)
    rows = [{name: column.get(key) for name, column in whole.items()} for key in inner_keys]
    return _with_index(rows, inner_keys)


def _with_index(rows: list[Row], index: list[Any]) -> list[Row]:
    """Add the index as a column, unless it only counts the rows."""
    if len(index) != len(rows) or index == [str(number) for number in range(len(rows))]:
        return rows
    return [{UNNAMED_INDEX: key, **row} for key, row in zip(index, rows, strict=True)]
