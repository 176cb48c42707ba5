"""Splits CSV and TSV files into fields. The header shows the separator, and the rows show whether quotes count."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

Records = Iterator[tuple[int, list[Any]]]  # a row's number, as a spreadsheet shows it, and its fields

MOST_CHARACTERS_IN_A_CELL = 16_000_000  # five times War and Peace
TOO_LONG = f"a cell is longer than the limit of {MOST_CHARACTERS_IN_A_CELL:,} characters"
_NO_SEPARATOR = "\x1f"  # with one column, a comma is text


class DelimitedFile:
    """A file and its dialect. Arguments that are `None` are worked out."""

    def __init__(self, path: Path, encoding: str, skip_rows: int, delimiter: str | None, quoting: str | None) -> None:
        self.path, self.encoding, self.skip_rows = path, encoding, skip_rows
        header = self._first_line()
        if stated := re.fullmatch(r'"?sep=(.)"?', header):  # Excel's hint
            self.skip_rows += 1
            delimiter, header = delimiter or stated[1], self._first_line()
        if delimiter is None:
            unquoted = re.sub(r'"[^"]*"', "", header)
            delimiter = max(_NO_SEPARATOR + ("\t,;|" if path.suffix.lower() != ".csv" else ",;\t|"), key=unquoted.count)
        self.delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        if len(self.delimiter) != 1:
            raise ValueError(f"--delimiter takes one character or 'tab', not {delimiter!r}.")
        self.spaced = f"{self.delimiter} " in header
        self.quoted = (quoting == "csv") if quoting else ('"' in header or self._is_quoted())

    def _first_line(self) -> str:
        with self.path.open(encoding=self.encoding) as file:
            lines = itertools.islice(iter(lambda: file.readline(2**20), ""), self.skip_rows, None)
            return next((line.rstrip("\n") for line in lines if line.strip(' \t\n,;|"')), "")

    def _is_quoted(self) -> bool:
        """Many TSV files have no quoting, and CSV's rules would merge the rows between two stray quotes."""
        plain = self._count_even_rows(quoted=False)
        if plain is None:
            return True
        quoted = self._count_even_rows(quoted=True)
        return quoted is not None and (quoted == plain or self.delimiter == _NO_SEPARATOR)

    def _count_even_rows(self, quoted: bool) -> int | None:
        """The number of rows, if they all have the same number of fields."""
        widths, count = set(), 0
        try:
            with closing(self._records(quoted)) as records:  # type: ignore[type-var]
                for _, fields in records:
                    if any(field.strip() for field in fields):
                        widths.add(len(fields))
                        count += 1
                    if len(widths) > 1:
                        return None
        except UnicodeError:
            raise
        except ValueError:
            return None
        return count

    def __iter__(self) -> Records:
        return self._records(self.quoted)

    def _records(self, quoted: bool) -> Records:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS_IN_A_CELL))
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader = csv.reader(
                itertools.islice(file, self.skip_rows, None),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
                skipinitialspace=self.spaced,
                strict=True,
            )
            number = self.skip_rows
            try:
                for number, fields in enumerate(reader, self.skip_rows + 1):
                    yield number, fields
            except csv.Error as error:
                unclosed = (
                    f"a quote is not closed properly ({error}). If quotes are plain text here, pass --quoting none"
                )
                cause = TOO_LONG if "field limit" in str(error) else unclosed
                raise ValueError(f"{self.path}, row {number + 1}: {cause}.") from error
