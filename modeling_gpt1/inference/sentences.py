"""Reads the sentences, or the minimal pairs, whose surprisal is wanted."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..data.columns import find_sentence_column, read_texts
from ..data.tables import Row, Table, TableOptions, check_options_apply, is_list_of_texts, open_table
from ..data.tables.text_files import format_suffix, open_text

_TEXT_SUFFIXES = (".txt", ".text", "")


class Sentence(NamedTuple):
    """A row of the input. `number` counts from 1, and `pair` is the second sentence of a minimal pair."""

    number: int
    text: str
    pair: str | None
    row: Row


def read_sentences(
    source: Any, options: TableOptions, text_column: str | None, text_pair_column: str | None
) -> tuple[list[Sentence], list[pa.Field]]:
    """Return the rows that have a sentence, and the table's other columns."""
    table = _open(source, options, names_columns=bool(text_column or text_pair_column))
    roles = {"text": [find_sentence_column(table, text_column)]}
    if text_pair_column:
        roles["text_pair"] = [find_sentence_column(table, text_pair_column, "--text_pair_column")]
        if roles["text"] == roles["text_pair"]:
            raise ValueError("--text_pair_column is the first sentences' column too. Pass --text_column.")

    sentences = []
    for number, (place, row) in enumerate(table.all_rows(), start=1):
        texts = {role: text.strip() for role, text in read_texts(place, row, roles).items()}
        if all(texts.values()):
            sentences.append(Sentence(number, texts["text"], texts.get("text_pair"), row))
        elif any(texts.values()):
            raise ValueError(f"{place}: one of the pair's sentences is empty.")
    if not sentences:
        raise ValueError("The input has no sentence.")

    sentence_columns = [name for names in roles.values() for name in names]
    return sentences, [column for column in table.schema if column.name not in sentence_columns]


def _open(source: Any, options: TableOptions, names_columns: bool) -> Table:
    """Open any input as a table. A text file has a sentence on each line, unless a flag implies columns."""
    if is_list_of_texts(source):
        source = [{"sentence": text} for text in source]
    elif _is_text_file(source) and not names_columns and not options.delimiter:
        with open_text(Path(source).expanduser(), options.encoding) as file:
            source = [{"sentence": line} for line in file.read().split("\n")]
        options = replace(options, encoding=None)
    table = open_table(source, options, "the input")
    check_options_apply(options, [table])
    return table


def _is_text_file(source: Any) -> bool:
    return isinstance(source, str | Path) and format_suffix(Path(source)) in _TEXT_SUFFIXES
