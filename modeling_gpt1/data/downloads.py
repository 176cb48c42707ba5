"""Reads the tasks' official downloads. Each reader yields a row's place, for error messages, and its values."""

import csv
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Rows = Iterator[tuple[str, dict[str, Any]]]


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
        with path.open(encoding="utf-8-sig", newline="\n") as file:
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
    if isinstance(column, str) and column not in header:
        raise ValueError(f"{path} has no column {column!r}. Is it the task's official file, with its header and tabs?")
    return header.index(column) if isinstance(column, str) else column


def _unquote(field: str) -> str:
    inner = field[1:-1]
    is_quoted = len(field) > 1 and field[0] == field[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_quoted else field


def read_story_cloze(path: Path) -> Rows:
    story = [f"InputSentence{n}" for n in (1, 2, 3, 4)]
    endings = [f"RandomFifthSentenceQuiz{n}" for n in (1, 2)]
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        header = next(reader, [])
        places = [_position(path, header, column) for column in (*story, *endings, "AnswerRightEnding")]
        for fields in filter(any, reader):
            place = f"{path}, line {reader.line_num}"
            if len(fields) != len(header):
                raise ValueError(f"{place}: expected {len(header)} comma-separated fields, found {len(fields)}.")
            *sentences, first, second, answer = (fields[position] for position in places)
            yield place, {"text": " ".join(sentences), "choices": [first, second], "label": answer}


def read_race(folder: Path) -> Rows:
    """One JSON object per passage, under `middle/` and `high/`."""
    for path in sorted(folder.glob("*/*.txt")):
        try:
            passage = json.loads(path.read_bytes())
            questions = list(zip(passage["questions"], passage["options"], passage["answers"], strict=True))
            shared = {"text": passage["article"], "group": path.parent.name}
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a RACE passage: {error!r}") from error
        for question, options, answer in questions:
            yield str(path), {**shared, "question": question, "choices": options, "label": answer}
