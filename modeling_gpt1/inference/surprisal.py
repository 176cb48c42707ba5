"""Surprisal in bits, of each word, token or sentence."""

import bisect
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

import pandas as pd
import pyarrow as pa

from ..data.keywords import TableKeywords
from ..data.tables.columns import find_text, read_texts
from ..data.tables.labelled import Rows, is_texts
from ..data.tables.readers import Row, TableOptions, check_heeded, open_table
from ..data.tables.text_files import format_suffix, open_text
from ..data.tables.writers import check_writable, write_table
from ..loading.models import Model, load_language_model
from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.interface import PathLike, pick, refuse, subcommand
from ..support.outputs import check_output_file, note_output_file
from .scoring import score

logger = logging.getLogger(__name__)

_LONGEST_REPEATED_SENTENCE = 1000  # characters. A whole story on each of its words' rows would fill the disk.
_TEXT, _BITS, _COUNT = pa.string(), pa.float64(), pa.int64()
_COLUMNS = {
    "word": {"position": _COUNT, "word": _TEXT, "surprisal": _BITS, "tokens": _COUNT},
    "token": {"position": _COUNT, "word": _TEXT, "token": _TEXT, "surprisal": _BITS},
    "sentence": {"surprisal": _BITS, "words": _COUNT, "tokens": _COUNT},
    "pair": {"sentence_pair": _TEXT, "surprisal": _BITS, "surprisal_pair": _BITS, "difference": _BITS},
}


class _Token(NamedTuple):
    word: int  # its place in the sentence
    text: str
    bits: float


@subcommand(TableOptions)
def surprisal(
    input_file: Rows | Sequence[str],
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

    It returns a DataFrame with `sentence_id`, `sentence`, `position`, `word` and `surprisal`, and a table's other
    columns. A pair has one row, with `surprisal`, `surprisal_pair` and their `difference`.

    Args:
        input_file: a .txt file with a sentence on each line, or a table
            Or a DataFrame, a Dataset, or a list of rows or of sentences.
        output_file: CSV, TSV, JSON, JSON Lines, Parquet or Excel
        model: a folder or a Hub id
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        unit: a row for each word, token or sentence; default: word
        text_column: a table's sentences, if not under a usual name
        text_pair_column: compare the sentences with these, as minimal pairs
        after_newline: every token sees a newline before its sentence, not only the first
    """
    how = pick(TableOptions, options)
    output = None if output_file is None else Path(output_file).expanduser()
    if output:
        check_writable(output)
    if text_pair_column:
        refuse("does not go with pairs, which are whole sentences", unit=None if unit == "sentence" else unit)
    rows, others = _read(input_file, how, text_column, text_pair_column)
    added = _COLUMNS["pair" if text_pair_column else unit or "word"]
    schema = pa.schema([("sentence_id", _COUNT), ("sentence", _TEXT), *added.items()])
    names = {column.name: "input_" * (column.name in schema.names) + column.name for column in others}
    schema = pa.schema([*schema, *(column.with_name(names[column.name]) for column in others)])

    if output:
        check_output_file(output, [input_file])
    texts = list(dict.fromkeys(text for _, pair, _ in rows for text in pair))
    tokens = dict(zip(texts, _score_tokens(*load_language_model(model), texts, after_newline), strict=True))
    results = []
    for number, pair, row in rows:
        shared = {"sentence_id": number, "sentence": pair[0]} | {new: row.get(old) for old, new in names.items()}
        if "position" in added and len(pair[0]) > _LONGEST_REPEATED_SENTENCE:
            shared["sentence"] = pair[0][:_LONGEST_REPEATED_SENTENCE] + "..."
        results += [shared | part for part in _parts(pair, tokens, unit or "word")]
    if output:
        write_table(output, schema, results)
        note_output_file(output)
    return pd.DataFrame(results, columns=schema.names)


def _read(
    source: Any, how: TableOptions, text_column: str | None, pair_column: str | None
) -> tuple[list[tuple[int, list[str], Row]], list[pa.Field]]:
    """Each row's number, its sentence or two, and its cells. Then the columns that hold no sentence."""
    is_text_file = (
        not is_texts(source) and isinstance(source, str | Path) and format_suffix(Path(source)) in (".txt", ".text", "")
    )
    if is_text_file and not (text_column or pair_column or how.delimiter):
        check_heeded(replace(how, encoding=None), [])
        with open_text(Path(source).expanduser(), how.encoding) as file:
            source, how = file.read().split("\n"), TableOptions()
    if is_texts(source):
        source = [{"sentence": item} for item in source]
    table = open_table(source, how, "the input")
    check_heeded(how, [table])
    roles = {"text": [find_text(table, text_column)]}
    if pair_column:
        roles["text_pair"] = [find_text(table, pair_column, "--text_pair_column")]
        if roles["text"] == roles["text_pair"]:
            raise ValueError("--text_pair_column is the first sentences' column too. Name that with --text_column.")

    rows = []
    for number, (place, row) in enumerate(table.all_rows(), 1):
        pair = [text.strip() for text in read_texts(place, row, roles).values()]
        if any(pair) and not all(pair):
            raise ValueError(f"{place}: one of the pair's sentences is empty.")
        if all(pair):
            rows.append((number, pair, row))
    if not rows:
        raise ValueError("The input has no sentence.")
    return rows, [column for column in table.schema if [column.name] not in roles.values()]


def _score_tokens(
    model: GPT1ForCausalLM, tokenizer: GPT1Tokenizer, texts: list[str], after_newline: bool
) -> Iterator[list[_Token]]:
    """A first token follows a newline. The others follow their sentence alone, as in minicons."""
    limit, newline = model.config.max_position_embeddings, [tokenizer.newline_token_id]
    prepared = list(map(tokenizer.prepare_text, texts))
    encoded = tokenizer(prepared, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    contexts, parts = [], []
    for ids in filter(None, encoded["input_ids"]):
        row = newline * after_newline + ids
        if not after_newline:
            contexts.append(newline)
            parts.append(ids[:1])
        # The first window scores all that fits. Each later one scores half a context, after the half before it.
        starts = [1, *range(limit, len(row), limit // 2)]
        for start, end in zip(starts, [*starts[1:], len(row)], strict=True):
            contexts.append(row[max(0, start - limit) : start])
            parts.append(row[start:end])
    scores = score(model, tokenizer, parts, contexts, reduction="none", progress=True)
    bits = (-value / math.log(2) for part in scores for value in part)

    if unknown := sum(ids.count(tokenizer.unk_token_id) for ids in encoded["input_ids"]):
        logger.warning(f"{unknown:,} symbol(s) are not in the vocabulary. They have the surprisal of <unk>.")
    for text, ids, offsets in zip(texts, encoded["input_ids"], encoded["offset_mapping"], strict=True):
        ends = [word.end() for word in re.finditer(r"\S+", text)]
        words = [min(bisect.bisect_right(ends, start), len(ends) - 1) for start, _ in offsets]
        yield [_Token(*each, next(bits)) for each in zip(words, tokenizer.convert_ids_to_tokens(ids), strict=True)]


def _parts(pair: list[str], tokens: dict[str, list[_Token]], unit: str) -> list[Row]:
    """The rows of one sentence or pair."""
    words, own = pair[0].split(), tokens[pair[0]]
    first, *second = (math.fsum(token.bits for token in tokens[text]) for text in pair)
    if second:
        return [
            {"sentence_pair": pair[1], "surprisal": first, "surprisal_pair": second[0], "difference": second[0] - first}
        ]
    if unit == "sentence":
        return [{"surprisal": first, "words": len(words), "tokens": len(own)}]
    if unit == "token":
        return [
            {"position": place, "word": words[token.word], "token": token.text, "surprisal": token.bits}
            for place, token in enumerate(own, 1)
        ]
    rows: list[Row] = [{"position": n, "word": word, "surprisal": 0.0, "tokens": 0} for n, word in enumerate(words, 1)]
    for token in own:
        rows[token.word]["surprisal"] += token.bits
        rows[token.word]["tokens"] += 1
    return rows
