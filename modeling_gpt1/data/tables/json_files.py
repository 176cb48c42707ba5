"""Reads JSON Lines, and JSON in each of the layouts that pandas writes."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from .cells import Number, json_values
from .table import UNNAMED_INDEX, FileTable, NumberedRows, Row
from .text_files import format_suffix, open_text


class JsonTable(FileTable):
    heeded: tuple[str, ...] = ("encoding", "column_names")

    def _names(self) -> Iterable[str]:
        names: Row = {}
        has_arrays = False
        for number, item in self._items():
            names |= dict.fromkeys(self._row(number, item))
            has_arrays |= isinstance(item, list)
        if not has_arrays:
            self.heeded = ("encoding",)
        return names

    def _rows(self) -> NumberedRows:
        return ((number, self._row(number, item)) for number, item in self._items())

    def _row(self, number: int, item: Any) -> Row:
        if isinstance(item, dict):
            return item
        if isinstance(item, str) and not isinstance(item, Number):
            return {"text": item}
        if not isinstance(item, list):
            raise ValueError(f"{self._place(number)}: expected an object with named columns.")
        if len(names := self.options.column_names or ()) != len(item):
            raise ValueError(f"{self._place(number)} is an array of {len(item)} values. Name each with --column_names.")
        return dict(zip(names, item, strict=True))

    def _items(self) -> Iterator[tuple[int, Any]]:
        """An object on each line is read line by line, under either suffix. Anything else is read whole."""
        with open_text(self.path, self.options.encoding) as file:
            start = list(itertools.islice(filter(None, map(str.strip, file)), 2))
            file.seek(0)
            if len(start) == 2 and start[0].startswith("{") and start[0].endswith("}"):
                for number, line in enumerate(file, 1):
                    yield from ((number, value) for value in _parse(line, self._place(number)))
                return
            values = _parse(file.read(), self.name)
        if len(values) == 1 and isinstance(values[0], dict):
            values = [self._unpack(values[0])]
        items = (value if self._holds_rows(value) else [value] for value in values)
        yield from enumerate(itertools.chain.from_iterable(items), 1)

    def _holds_rows(self, value: Any) -> bool:
        """With --column_names, an array of plain values is itself a row."""
        return isinstance(value, list) and not (self.options.column_names and value and not _nested(value))

    def _unpack(self, whole: dict[str, Any]) -> list[Any]:
        """The rows of a file that is one object."""
        parts = list(whole.values())
        if set(whole) - {"index"} == {"columns", "data"} and _all(list, parts) and _all(list, whole["data"]):  # "split"
            names = list(map(str, whole["columns"]))
            if len(set(names)) < len(names) or any(len(cells) != len(names) for cells in whole["data"]):
                raise ValueError(f"{self.name}: its 'columns' must give each value in a row of 'data' its own name.")
            return _indexed([dict(zip(names, cells, strict=True)) for cells in whole["data"]], whole.get("index", []))
        if set(whole) == {"schema", "data"} and isinstance(whole["data"], list):  # "table"
            return whole["data"]
        if parts and _all(dict, parts):
            return _unpack_keyed(whole)
        if format_suffix(self.path) == ".json":
            if len(parts) > 1 and _all(list, parts) and len(set(map(len, parts))) == 1 and not _all(dict, parts[0]):
                return [dict(zip(whole, cells, strict=True)) for cells in zip(*parts, strict=True)]
            arrays = [name for name, part in whole.items() if isinstance(part, list) and part and _all(dict, part)]
            if len(arrays) == 1:
                return whole[arrays[0]]
            if arrays and len(arrays) == len(whole):
                raise ValueError(f"{self.name} holds several tables, {arrays[:5]}. Save each as a file of its own.")
        return [whole]


def _parse(text: str, place: str) -> list[Any]:
    try:
        return list(json_values(text))
    except ValueError as error:
        raise ValueError(f"{place}: {error}.") from error


def _all(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)


def _nested(values: list[Any]) -> bool:
    return _all(list, values) or _all(dict, values)


def _unpack_keyed(whole: dict[str, Row]) -> list[Row]:
    """pandas' default, "columns", or its transpose, "index". Numbers name rows. Else rows outnumber columns."""
    outer, inner = list(whole), list({key: None for part in whole.values() for key in part})
    if not all(map(str.isdecimal, inner)) and (all(map(str.isdecimal, outer)) or len(outer) > len(inner)):
        return _indexed(list(whole.values()), outer)
    return _indexed([{name: part.get(key) for name, part in whole.items()} for key in inner], inner)


def _indexed(rows: list[Row], index: list[Any]) -> list[Row]:
    """An index that does more than count the rows is a column."""
    if len(index) != len(rows) or index == list(map(str, range(len(rows)))):
        return rows
    return [{UNNAMED_INDEX: key} | row for key, row in zip(index, rows, strict=True)]
