"""Reads the tasks' official downloads. Each reader yields every row's place and values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..tables.cells import from_json, read_text
from ..tables.readers import open_table
from ..tables.table import PlacedRows, TableOptions

_STORY_CLOZE_COLUMNS = (
    "InputSentence1",
    "InputSentence2",
    "InputSentence3",
    "InputSentence4",
    "RandomFifthSentenceQuiz1",
    "RandomFifthSentenceQuiz2",
    "AnswerRightEnding",
)


@dataclass(frozen=True)
class TsvReader:
    """Reads GLUE's kind of TSV, in which quotes are plain text. CSV's rules would silently merge its rows.

    Args:
        columns: For each of our columns, its name in the header or its position. With positions alone, the
            file has no header.
        quoted: Whether a field that holds a quote is quoted as in CSV all the same, as it is in QQP.
    """

    columns: Mapping[str, str | int]
    quoted: bool = False

    def __call__(self, path: Path) -> PlacedRows:
        lines = _split_lines(path)
        header: list[str] = []
        if any(isinstance(column, str) for column in self.columns.values()):
            _, header = next(lines, (0, []))
        positions = {name: _position(path, header, column) for name, column in self.columns.items()}
        width = max(len(header), max(positions.values()) + 1)

        for number, fields in lines:
            place = f"{path}, line {number}"
            if len(fields) < width:
                raise ValueError(f"{place}: expected {width} tab-separated fields, found {len(fields)}.")
            row = {name: fields[position] for name, position in positions.items()}
            if self.quoted:
                row = {name: _unquote(field) for name, field in row.items()}
            yield place, row


def _split_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that is not empty."""
    with expecting_utf8(path), path.open(encoding="utf-8-sig", newline="\n") as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield number, line.rstrip("\r\n").split("\t")


def _position(path: Path, header: list[str], column: str | int) -> int:
    if isinstance(column, int):
        return column
    names = [name.strip().casefold() for name in header]
    if column.casefold() not in names:
        raise ValueError(f"{path} has no column {column!r}. Is it the task's official file, with its header?")
    return names.index(column.casefold())


def _unquote(field: str) -> str:
    """Undo CSV's quoting, if the whole field is properly quoted."""
    inner = field[1:-1]
    is_enclosed = len(field) > 1 and field.startswith('"') and field.endswith('"')
    has_lone_quote = '"' in inner.replace('""', "")
    return inner.replace('""', '"') if is_enclosed and not has_lone_quote else field


def read_story_cloze(path: Path) -> PlacedRows:
    """Read Story Cloze, which is handed out as a spreadsheet and so may be saved in any dialect."""
    with expecting_utf8(path):
        table = open_table(path, TableOptions())
        rows = list(table)
    columns = [table.columns[_position(path, table.columns, name)] for name in _STORY_CLOZE_COLUMNS]
    for place, row in rows:
        fields = [read_text(place, column, row[column]) for column in columns]
        if "" in fields:
            raise ValueError(f"{place}: {_STORY_CLOZE_COLUMNS[fields.index('')]} is empty.")
        *sentences, first_ending, second_ending, answer = fields
        yield place, {"text": " ".join(sentences), "choices": [first_ending, second_ending], "label": answer}


def read_race(folder: Path) -> PlacedRows:
    """Read a split of RACE, which has a JSON file for each passage under `middle/` and `high/`."""
    for path in sorted(folder.glob("*/*.txt")):
        try:
            passage = from_json(path.read_text(encoding="utf-8"))
            questions = list(zip(passage["questions"], passage["options"], passage["answers"], strict=True))
            article = passage["article"]
            if not all(isinstance(options, list) for options in passage["options"]):
                raise TypeError("a question's options are not a list")
        except KeyError as error:
            raise ValueError(f"{path} is not a RACE passage: it has no {error}.") from error
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a RACE passage: {error}.") from error

        place = str(path)
        text = read_text(place, "article", article)
        for question, options, answer in questions:
            row = {
                "text": text,
                "group": path.parent.name,
                "question": read_text(place, "questions", question),
                "choices": [read_text(place, "options", option) for option in options],
                "label": answer,
            }
            yield place, row


@contextmanager
def expecting_utf8(path: Path) -> Iterator[None]:
    """Report a wrong encoding without suggesting --encoding, which does not apply to a task."""
    try:
        yield
    except ValueError as error:
        cause = error.__cause__ or error
        if isinstance(cause, UnicodeError):
            raise ValueError(f"{path} is not UTF-8, as the official file is ({cause}). Save it as UTF-8.") from error
        raise
