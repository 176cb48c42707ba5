"""Reads CSV and TSV files. The header line shows the dialect, and the `csv` module parses the rows.

`csv.Sniffer`, which pandas' `sep=None` uses too, cannot find the dialect: in a file with one column, it
takes a letter for the delimiter.
"""

import codecs
import csv
import itertools
import re
from dataclasses import dataclass, replace
from functools import cached_property

from .cells import MOST_CHARACTERS_IN_A_CELL, unguard_formula
from .grids import TITLE_SEARCH_ROWS, GridRows, GridTable
from .table import NAMES_OF_TAB
from .text_files import encoding_of, format_suffix, open_text
from .usual_names import is_usual_name

_USUAL_DELIMITERS = (",", ";", "\t", "|")
_NO_DELIMITER = "\x1f"  # No text holds this character. In a file with one column, a comma is text.
_MOST_HEADER_CHARACTERS = 2**16

_QUOTED_CELL = r'(?<![^,;\t| ])(?:"[^"]*")++(?![^,;\t| \r\n])'
_LINE = re.compile(rf"(?P<text>(?:{_QUOTED_CELL}|[^\r\n])++)(?P<ending>\r*\n|\r|)")
_DELIMITER_HINT = re.compile(r'"?sep=(?P<delimiter>.)"?')  # Excel's convention for a first line


@dataclass(frozen=True)
class _Dialect:
    lines_above_header: int
    newline: str
    delimiter: str
    has_space_after_delimiter: bool
    is_quoted: bool


@dataclass(frozen=True)
class CsvForm:
    """`delimiter` is None if the file's suffix decides it. `preamble` is the text above the header."""

    delimiter: str | None = None
    encoding: str = "utf-8"
    preamble: str = ""


class CsvTable(GridTable):
    option_names = ("encoding", "delimiter", "quoting", "skip_rows", "column_names")

    def _grid_rows(self) -> GridRows:
        return self._parse(self._dialect)

    @property
    def form(self) -> CsvForm:
        """Return how to write a file that opens in a spreadsheet as this one does."""
        dialect = self._dialect
        with open_text(self.path, self.options.encoding, dialect.newline) as file:
            preamble = "".join(itertools.islice(file, dialect.lines_above_header))
        encoding = codecs.lookup(self.options.encoding or encoding_of(self.path)).name
        # A code page may lack a label's letters. Excel reads UTF-8 rightly if it has a BOM.
        kept_encoding = encoding if encoding.startswith("utf") else "utf-8-sig"
        return CsvForm(None if dialect.delimiter == _NO_DELIMITER else dialect.delimiter, kept_encoding, preamble)

    def _parse(self, dialect: _Dialect) -> GridRows:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS_IN_A_CELL))
        with open_text(self.path, self.options.encoding, dialect.newline) as file:
            lines = itertools.islice(file, dialect.lines_above_header, None)
            reader = csv.reader(
                (line.removeprefix("\ufeff") for line in lines),  # Joined files have a BOM at each seam.
                delimiter=dialect.delimiter,
                quoting=csv.QUOTE_MINIMAL if dialect.is_quoted else csv.QUOTE_NONE,
                skipinitialspace=dialect.has_space_after_delimiter,
                strict=True,
            )
            number = dialect.lines_above_header
            try:
                for cells in reader:
                    number += 1
                    yield number, [unguard_formula(cell) for cell in cells]
            except csv.Error as error:
                raise ValueError(f"{self._place(number + 1)}: {_explain(error)}") from error

    @cached_property
    def _dialect(self) -> _Dialect:
        """Work the dialect out from the header line, wherever the options do not state it."""
        _, line_ending = self._first_line(skipped=0, newline="")
        # With "\n", a stray "\r\r\n" ends one line and not two.
        newline = "\r" if line_ending == "\r" else "\n"

        skipped = self._rows_above_header
        delimiter = self.options.delimiter
        header, _ = self._first_line(skipped, newline)
        if hint := _DELIMITER_HINT.fullmatch(header):
            skipped += 1
            delimiter = delimiter or hint["delimiter"]
            header, _ = self._first_line(skipped, newline)
        if "\0" in header[:4]:  # UTF-16 without a BOM looks like this.
            encoding = self.options.encoding or "UTF-8"
            raise ValueError(f"{self.name} is not {encoding} text. If it is text, name its --encoding.")

        unquoted_header = re.sub(_QUOTED_CELL, "x", header)
        is_given = delimiter is not None
        delimiter = self._choose_delimiter(delimiter, unquoted_header)
        rivals = [
            each for each in _USUAL_DELIMITERS if 0 < unquoted_header.count(each) == unquoted_header.count(delimiter)
        ]
        if len(rivals) > 1 and not is_given and delimiter != "\t":
            delimiter = self._break_tie(rivals, unquoted_header)
        dialect = _Dialect(
            lines_above_header=skipped,
            newline=newline,
            delimiter=delimiter,
            has_space_after_delimiter=f"{delimiter} " in unquoted_header,
            is_quoted=self.options.quoting != "none",
        )
        if self._may_be_unquoted_tsv(header, delimiter):
            return replace(dialect, is_quoted=self._tsv_is_quoted(dialect))
        return dialect

    def _first_line(self, skipped: int, newline: str) -> tuple[str, str]:
        """Return the first non-empty line and its ending. A line break in quotes does not end it."""
        with open_text(self.path, self.options.encoding, newline) as file:
            for line in itertools.islice(file, skipped, None):
                if line.strip(' \t\r\n,;|"'):
                    match = _LINE.match(line + file.read(_MOST_HEADER_CHARACTERS))
                    return (match["text"], match["ending"]) if match else ("", "")
        return "", ""

    def _choose_delimiter(self, given: str | None, header: str) -> str:
        if given:
            return "\t" if given in NAMES_OF_TAB else given
        if self.options.column_names and len(self.options.column_names) == 1:
            return _NO_DELIMITER
        if "\t" in header and format_suffix(self.path) != ".csv":
            return "\t"
        return max([_NO_DELIMITER, *_USUAL_DELIMITERS], key=header.count)  # The first wins a tie.

    def _break_tie(self, delimiters: list[str], header: str) -> str:
        """Choose among delimiters that are equally common in the header: the one that gives more usual names."""
        usual_names = {each: sum(map(is_usual_name, header.split(each))) for each in delimiters}
        best, second, *_ = sorted(delimiters, key=lambda each: -usual_names[each])
        if usual_names[best] == usual_names[second]:
            raise ValueError(f"{self.name}: its cells may be separated by {best!r} or by {second!r}. Pass --delimiter.")
        return best

    def _may_be_unquoted_tsv(self, header: str, delimiter: str) -> bool:
        has_quoted_header = not self.options.column_names and re.search(r'(^|\t)"', header)
        if self.options.quoting or has_quoted_header:
            return False
        if delimiter == _NO_DELIMITER:
            return format_suffix(self.path) != ".csv"
        return delimiter == "\t"

    def _tsv_is_quoted(self, quoted: _Dialect) -> bool:
        """Tell whether the quotes in a TSV file enclose cells.

        pandas and Excel quote TSV as they do CSV. GLUE does not, and CSV's rules would merge some of its
        rows.
        """
        width = len(self.options.column_names or ())
        ambiguous_row = None
        try:
            for number, cells in self._parse(quoted):
                if not width and _has_text(cells):
                    width = len(cells)
                lines = quoted.delimiter.join(cells).split(quoted.newline)
                unquoted_widths = [line.count(quoted.delimiter) + 1 for line in lines]
                if not cells or unquoted_widths == [len(cells)]:
                    continue  # No quotes hide a tab or a line break here, so this row proves nothing.
                has_short_end = min(unquoted_widths[0], unquoted_widths[-1]) < width
                is_broken_without_quotes = len(lines) == 1 or has_short_end
                if len(cells) == width and is_broken_without_quotes:
                    return True
                ambiguous_row = ambiguous_row or number
        except ValueError:
            # CSV's rules fail. The quotes are plain text, provided that every line is then a whole row.
            unquoted_rows = self._parse(replace(quoted, is_quoted=False))
            widths = {len(cells) for _, cells in unquoted_rows if _has_text(cells)}
            return len(widths) > 1
        if ambiguous_row:
            raise ValueError(
                f"{self._place(ambiguous_row)}: two quotes enclose what could be one cell or several. "
                "If quotes are plain text here, pass --quoting none. "
                "If pandas or Excel wrote them, pass --quoting csv."
            )
        return True

    def _top_rows(self) -> list[list[str]]:
        """Split each of the first lines at its own delimiter, since a title need not have the table's."""
        with open_text(self.path, self.options.encoding, newline="") as file:
            lines = list(itertools.islice(file, TITLE_SEARCH_ROWS))
        if lines and _DELIMITER_HINT.fullmatch(lines[0].strip()):
            return []
        rows = []
        for line in lines:
            has_open_quote = line.count('"') % 2 == 1
            has_other_ending = line.endswith("\r") != lines[0].endswith("\r")
            if has_open_quote or has_other_ending:
                break  # From here on, a line may be only part of a row.
            unquoted = re.sub(_QUOTED_CELL, _drop_quotes_and_delimiters, line)
            delimiter = self._choose_delimiter(self.options.delimiter, unquoted)
            rows.append(unquoted.split(delimiter))
        return rows


def _drop_quotes_and_delimiters(cell: re.Match[str]) -> str:
    return re.sub(r'[,;\t|"]', "", cell[0])


def _has_text(cells: list[str]) -> bool:
    return bool("".join(cells).strip())


def _explain(error: csv.Error) -> str:
    """Restate an error of the `csv` module for the person who has to mend the file."""
    if str(error).startswith("field larger"):
        return f"a cell is longer than the limit of {MOST_CHARACTERS_IN_A_CELL:,} characters."
    if str(error).startswith("new-line"):
        return "a cell holds a line break or a carriage return, and is not in quotes."
    return "a quote is not closed properly. If quotes are plain text here, pass --quoting none."
