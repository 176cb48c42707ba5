"""Reads the tasks' official downloads. Each reader yields a row's place, for error messages, and its values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..tables.cells import from_json, read_text
from ..tables.readers import TableOptions, open_table

Rows = Iterator[tuple[str, dict[str, Any]]]


@contextmanager
def expecting_utf8(path: Path) -> Iterator[None]:
    """A task has no --encoding to offer."""
    try:
        yield
    except ValueError as error:
        if isinstance(cause := error.__cause__ or error, UnicodeError):
            raise ValueError(f"{path} is not UTF-8, as the official file is ({cause}). Save it as UTF-8.") from error
        raise


@dataclass(frozen=True)
class Tsv:
    """Reads GLUE's kind of TSV, which has no quoting: default CSV rules would silently merge its rows.

    Args:
        columns: For each of our columns, its name in the header or its position. With positions alone there is no
            header.
        quoted: A field that holds a quote is CSV-quoted all the same, as in QQP.
    """

    columns: Mapping[str, str | int]
    quoted: bool = False

    def __call__(self, path: Path) -> Rows:
        with expecting_utf8(path), path.open(encoding="utf-8-sig", newline="\n") as file:
            lines = ((number, line.rstrip("\r\n").split("\t")) for number, line in enumerate(file, 1) if line.strip())
            has_header = any(isinstance(column, str) for column in self.columns.values())
            header = next(lines, (0, []))[1] if has_header else []
            places = {ours: _position(path, header, theirs) for ours, theirs in self.columns.items()}
            needed = max(len(header), *(place + 1 for place in places.values()))
            for number, fields in lines:
                if len(fields) < needed:
                    raise ValueError(
                        f"{path}, line {number}: expected {needed} tab-separated fields, found {len(fields)}."
                    )
                values = {name: fields[place] for name, place in places.items()}
                yield f"{path}, line {number}", {k: _unquote(v) for k, v in values.items()} if self.quoted else values


def _position(path: Path, header: list[str], column: str | int) -> int:
    if isinstance(column, int):
        return column
    names = [name.strip().casefold() for name in header]
    if column.casefold() not in names:
        raise ValueError(f"{path} has no column {column!r}. Is it the task's official file, with its header?")
    return names.index(column.casefold())


def _unquote(field: str) -> str:
    inner = field[1:-1]
    is_quoted = len(field) > 1 and field[0] == field[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_quoted else field


def read_story_cloze(path: Path) -> Rows:
    """Its authors hand it out as a spreadsheet, so it comes in any of the ways in which people save one."""
    with expecting_utf8(path):
        table = open_table(path, TableOptions())
        rows = list(table)
    names = [
        *(f"InputSentence{n}" for n in "1234"),
        *(f"RandomFifthSentenceQuiz{n}" for n in "12"),
        "AnswerRightEnding",
    ]
    columns = [table.columns[_position(path, table.columns, name)] for name in names]
    for place, row in rows:
        fields = [read_text(place, column, row[column]) for column in columns]
        if not all(fields):
            raise ValueError(f"{place}: {names[list(map(bool, fields)).index(False)]} is empty.")
        *sentences, first, second, answer = fields
        yield place, {"text": " ".join(sentences), "choices": [first, second], "label": answer}


def read_race(folder: Path) -> Rows:
    """One JSON object per passage, under `middle/` and `high/`."""
    for path in sorted(folder.glob("*/*.txt")):
        try:
            passage = from_json(path.read_text(encoding="utf-8"))
            questions = list(zip(passage["questions"], passage["options"], passage["answers"], strict=True))
            article = passage["article"]
            if not all(isinstance(options, list) for _, options, _ in questions):
                raise TypeError("a question's options are not a list")
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a RACE passage: {cause}.") from error
        place = str(path)
        shared = {"text": read_text(place, "article", article), "group": path.parent.name}
        for question, options, answer in questions:
            texts = {
                "question": read_text(place, "questions", question),
                "choices": [read_text(place, "options", option) for option in options],
            }
            yield place, shared | texts | {"label": answer}
