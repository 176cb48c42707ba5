"""Cuts a document into paragraphs, without holding much of it in memory."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import TextIO

_PIECE_CHARACTERS = 2**15

# Project Gutenberg puts these lines between a book and its own header and licence.
_BOOK_START = re.compile(r"^\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG[^*]*\*\*\*.*\n", re.MULTILINE)
_BOOK_END = re.compile(r"\*\*\* ?END OF TH(?:E|IS) PROJECT GUTENBERG|End of (?:the |this )?Project Gutenberg")


def read_paragraphs(file: TextIO, keep_newlines: bool) -> Iterator[str]:
    """Yield each paragraph as one line.

    An empty line ends a paragraph, and with `keep_newlines` every line does. A very long paragraph comes in
    pieces, of which only the last ends in a newline.
    """
    paragraph = ""
    for line in itertools.chain(_read_lines(file), ["\n"]):  # The added line ends the last paragraph.
        paragraph += line.replace("\n", " ")
        if line.endswith("\n") and (keep_newlines or line.isspace()):
            if paragraph.strip():
                yield paragraph.strip() + "\n"
            paragraph = ""
        elif len(paragraph) > _PIECE_CHARACTERS:
            piece = _before_last_word(paragraph)
            yield piece
            paragraph = paragraph[len(piece) :]


def _before_last_word(text: str) -> str:
    """Drop the last word, which may be incomplete. A text of one word loses only its last character."""
    start, _, last_word = text.rstrip().rpartition(" ")
    return start or last_word[:-1]


def _read_lines(file: TextIO) -> Iterator[str]:
    """Yield the lines, a very long one in pieces. Of a Project Gutenberg file, yield only the book."""
    head = file.read(_PIECE_CHARACTERS) + file.readline(_PIECE_CHARACTERS)
    book_start = _BOOK_START.search(head)
    if book_start:
        head = head[book_start.end() :]
    later_lines = iter(lambda: file.readline(_PIECE_CHARACTERS), "")
    for line in itertools.chain(io.StringIO(head), later_lines):
        if book_start and _BOOK_END.match(line):
            return
        yield line
