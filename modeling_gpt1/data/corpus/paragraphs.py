"""Cuts a document into paragraphs, without ever holding much of it."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import TextIO

_PIECE = 2**15  # characters: a file with no paragraph breaks is read in pieces too

# Project Gutenberg's frame around a book.
_BOOK_START = re.compile(r"^\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG[^*]*\*\*\*.*\n", re.MULTILINE)
_BOOK_END = re.compile(r"\*\*\* ?END OF TH(?:E|IS) PROJECT GUTENBERG|End of (?:the |this )?Project Gutenberg")


def _lines(file: TextIO) -> Iterator[str]:
    head = file.read(_PIECE) + file.readline(_PIECE)
    start = _BOOK_START.search(head)
    lines = itertools.chain(io.StringIO(head[start.end() if start else 0 :]), iter(lambda: file.readline(_PIECE), ""))
    return itertools.takewhile(lambda line: not _BOOK_END.match(line), lines) if start else lines


def read_paragraphs(file: TextIO, keep_newlines: bool) -> Iterator[str]:
    text = ""
    for line in itertools.chain(_lines(file), ["\n"]):
        text += line.replace("\n", " ")
        if line.endswith("\n") and (keep_newlines or line.isspace()):
            if text.strip():
                yield text.strip() + "\n"
            text = ""
        elif len(text) > _PIECE:
            piece, _, rest = text.rstrip().rpartition(" ")
            yield piece or rest[:-1]
            text = text[len(piece or rest[:-1]) :]
