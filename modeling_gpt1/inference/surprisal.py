"""Makes a table of the surprisal of each word, token or sentence, in bits."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

import pandas as pd
import pyarrow as pa

from ..data.keywords import TableKeywords
from ..data.tables import Row, TableOptions, TableSource, check_writable, write_table
from ..integration.models import RELEASED_MODEL
from ..loading.models import Model, load_language_model
from ..support.interface import PathLike, pick, refuse, subcommand
from ..support.outputs import check_output_file, note_output_file
from .sentences import Sentence, read_sentences
from .token_surprisal import Token, score_tokens

# In characters. A whole story on each of its words' rows would fill the disk.
_LONGEST_REPEATED_SENTENCE = 1000

_TEXT = pa.string()
_BITS = pa.float64()
_COUNT = pa.int64()
# For each thing that a row can stand for, the columns after `sentence_id` and `sentence`.
_COLUMNS = {
    "word": {"position": _COUNT, "word": _TEXT, "surprisal": _BITS, "tokens": _COUNT},
    "token": {"position": _COUNT, "word": _TEXT, "token": _TEXT, "surprisal": _BITS},
    "sentence": {"surprisal": _BITS, "words": _COUNT, "tokens": _COUNT},
    "pair": {"sentence_pair": _TEXT, "surprisal": _BITS, "surprisal_pair": _BITS, "difference": _BITS},
}


@subcommand(TableOptions)
def surprisal(
    input_file: TableSource | Sequence[str],
    output_file: PathLike | None = None,
    *,
    model: Model = RELEASED_MODEL,
    unit: Literal["word", "token", "sentence"] | None = None,
    text_column: str | None = None,
    text_pair_column: str | None = None,
    after_newline: bool = False,
    **options: Unpack[TableKeywords],
) -> pd.DataFrame:
    """Give the surprisal of each word, in bits. A word is what stands between spaces, as it was typed.

    It returns a DataFrame with `sentence_id`, `sentence`, `position`, `word`, `surprisal` and a table's
    other columns. A pair has one row, with `surprisal`, `surprisal_pair` and their `difference`.

    Args:
        input_file: a .txt file with a sentence on each line, or a table
            Or a DataFrame, a Dataset, or a list of rows or of sentences.
        output_file: where to write the table, as CSV, TSV, JSON(L), Parquet or Excel
        model: a folder or a Hub id
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        unit: give a row for each word, token or sentence; default: word
        text_column: the column of sentences, if it has an unusual name
        text_pair_column: a second column of sentences, to compare as minimal pairs
        after_newline: let every token see a newline before the sentence, not just the first
    """
    output = None if output_file is None else Path(output_file).expanduser()
    if output:
        check_writable(output)
    if text_pair_column and unit != "sentence":
        refuse("does not go with pairs, which are whole sentences", unit=unit)
    row_unit: str = unit or "word"
    if text_pair_column:
        row_unit = "pair"

    table_options = pick(TableOptions, options)
    sentences, other_columns = read_sentences(input_file, table_options, text_column, text_pair_column)
    schema, output_names = _make_schema(row_unit, other_columns)
    if output:
        check_output_file(output, [input_file])

    language_model, tokenizer = load_language_model(model)
    texts = [text for sentence in sentences for text in (sentence.text, sentence.pair) if text]
    tokens = score_tokens(language_model, tokenizer, texts, after_newline)

    rows = []
    for sentence in sentences:
        shared_cells = _shared_cells(sentence, row_unit, output_names)
        rows += [shared_cells | cells for cells in _surprisal_cells(sentence, row_unit, tokens)]
    if output:
        write_table(output, schema, rows)
        note_output_file(output)
    return pd.DataFrame(rows, columns=schema.names)


def _make_schema(row_unit: str, other_columns: list[pa.Field]) -> tuple[pa.Schema, dict[str, str]]:
    """Return the output's schema, and each input column's name in it. A taken name gets `input_`."""
    own_columns = {"sentence_id": _COUNT, "sentence": _TEXT, **_COLUMNS[row_unit]}
    fields = list(own_columns.items())
    output_names = {}
    for column in other_columns:
        name = f"input_{column.name}" if column.name in own_columns else column.name
        output_names[column.name] = name
        fields.append(column.with_name(name))
    return pa.schema(fields), output_names


def _shared_cells(sentence: Sentence, row_unit: str, output_names: dict[str, str]) -> Row:
    """Return the cells that all rows of a sentence have in common."""
    text = sentence.text
    if row_unit in ("word", "token") and len(text) > _LONGEST_REPEATED_SENTENCE:
        text = text[:_LONGEST_REPEATED_SENTENCE] + "..."
    cells: Row = {"sentence_id": sentence.number, "sentence": text}
    for input_name, output_name in output_names.items():
        cells[output_name] = sentence.row.get(input_name)
    return cells


def _surprisal_cells(sentence: Sentence, row_unit: str, tokens_of: dict[str, list[Token]]) -> list[Row]:
    """Return the cells of `_COLUMNS` for each of a sentence's rows."""
    words = sentence.text.split()
    tokens = tokens_of[sentence.text]
    if sentence.pair is not None:
        first = _total_bits(tokens)
        second = _total_bits(tokens_of[sentence.pair])
        return [
            {
                "sentence_pair": sentence.pair,
                "surprisal": first,
                "surprisal_pair": second,
                "difference": second - first,
            }
        ]

    if row_unit == "sentence":
        return [{"surprisal": _total_bits(tokens), "words": len(words), "tokens": len(tokens)}]

    if row_unit == "token":
        return [
            {
                "position": position,
                "word": words[token.word_index],
                "token": token.text,
                "surprisal": token.bits,
            }
            for position, token in enumerate(tokens, start=1)
        ]

    rows: list[Row] = [
        {"position": position, "word": word, "surprisal": 0.0, "tokens": 0}
        for position, word in enumerate(words, start=1)
    ]
    for token in tokens:
        rows[token.word_index]["surprisal"] += token.bits
        rows[token.word_index]["tokens"] += 1
    return rows


def _total_bits(tokens: list[Token]) -> float:
    return math.fsum(token.bits for token in tokens)
