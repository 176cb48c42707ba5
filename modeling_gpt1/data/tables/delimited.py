"""Reads CSV and TSV. The header shows the separator and the line ending, and the `csv` module does the rest."""

import csv
import itertools
import re
from pathlib import Path

from .cells import MOST_CHARACTERS_IN_A_CELL
from .grids import GridTable, Records
from .table import TableOptions
from .text_files import format_suffix, open_text
from .titles import ROWS_TO_SEARCH

_NO_SEPARATOR = "\x1f"  # with one column, a comma is text
_QUOTED_CELL = r'(?<![^,;\t| ])(?:"[^"]*")++(?![^,;\t| \r\n])'
_LINE = re.compile(rf"((?:{_QUOTED_CELL}|[^\r\n])++)(\r*\n|\r|)")
_EXCELS_HINT = re.compile(r'"?sep=(.)"?')
_CAUSES = {  # by the start of the `csv` module's message
    "field larger": f"a cell is longer than the limit of {MOST_CHARACTERS_IN_A_CELL:,} characters",
    "new-line": "a cell holds a line break or a carriage return, and is not in quotes",
    "": "a quote is not closed properly. If quotes are plain text here, pass --quoting none",
}


class DelimitedTable(GridTable):
    heeded = ("encoding", "delimiter", "quoting", "skip_rows", "column_names")

    def __init__(self, path: Path, options: TableOptions) -> None:
        super().__init__(path, options)
        _, ending = self._first_line(skipped=0, newline="")
        self._newline = "\r" if ending == "\r" else "\n"  # so that \r\r\n ends one line, not two
        self._skipped, delimiter = self._rows_above_header, options.delimiter
        header, _ = self._first_line(self._skipped, self._newline)
        if stated := _EXCELS_HINT.fullmatch(header):
            self._skipped, delimiter = self._skipped + 1, delimiter or stated[1]
            header, _ = self._first_line(self._skipped, self._newline)
        if "\0" in header[:4]:  # as in UTF-16 without a BOM
            raise ValueError(f"{self.name} is not {options.encoding or 'UTF-8'} text. Name its --encoding, if any.")

        outside_quotes = re.sub(_QUOTED_CELL, "x", header)
        self._delimiter = self._choose_separator(delimiter, outside_quotes)
        self._spaced = f"{self._delimiter} " in outside_quotes
        is_tsv = self._delimiter == "\t" or (self._delimiter == _NO_SEPARATOR and format_suffix(path) != ".csv")
        quotes_its_header = not options.column_names and re.search(r'(^|\t)"', header)
        if is_tsv and not options.quoting and not quotes_its_header:
            self._quoted = self._tsv_is_quoted()
        else:
            self._quoted = options.quoting != "none"

    def _first_line(self, skipped: int, newline: str) -> tuple[str, str]:
        """The first line that holds something, and its ending. A line break in quotes does not end it."""
        with open_text(self.path, self.options.encoding, newline) as file:
            lines = itertools.islice(file, skipped, None)
            text = next((line + file.read(2**16) for line in lines if line.strip(' \t\r\n,;|"')), "")
        match = _LINE.match(text)
        return (match[1], match[2]) if match else ("", "")

    def _first_rows(self) -> list[list[str]]:
        """Split each line by its own separator, since a title need not have the table's."""
        with open_text(self.path, self.options.encoding, newline="") as file:
            lines = list(itertools.islice(file, ROWS_TO_SEARCH))
        if lines and _EXCELS_HINT.fullmatch(lines[0].strip()):
            return []
        rows = []
        for line in lines:
            if line.count('"') % 2 or line.endswith("\r") != lines[0].endswith("\r"):
                break  # From here on, a line may be only part of a row.
            unquoted = re.sub(_QUOTED_CELL, lambda cell: re.sub(r"[,;\t|\"]", "", cell[0]), line)
            rows.append(unquoted.split(self._choose_separator(self.options.delimiter, unquoted)))
        return rows

    def _choose_separator(self, given: str | None, header: str) -> str:
        if given:
            return "\t" if given in ("\\t", "tab") else given
        if len(self.options.column_names or ()) == 1:
            return _NO_SEPARATOR
        if "\t" in header and format_suffix(self.path) != ".csv":
            return "\t"
        return max(_NO_SEPARATOR + ",;\t|", key=header.count)

    def _tsv_is_quoted(self) -> bool:
        """pandas and Excel quote TSV as they do CSV. GLUE does not, and CSV's rules would merge some of its rows."""
        try:
            doubtful, width = None, len(self.options.column_names or ())
            for number, cells in self._parse(quoted=True):
                width = width or (len(cells) if "".join(cells).strip() else 0)
                lines = [line.count(self._delimiter) + 1 for line in self._delimiter.join(cells).split(self._newline)]
                if lines == [len(cells)] or not cells:  # no quotes hide a tab or a line break
                    continue
                if len(cells) == width and (len(lines) == 1 or min(lines[0], lines[-1]) < width):
                    return True  # this row is whole with its quotes, and broken without
                doubtful = doubtful or number
        except ValueError:  # the quotes are text, provided that every line is then a whole row
            return len({len(cells) for _, cells in self._parse(quoted=False) if "".join(cells).strip()}) > 1
        if doubtful:
            raise ValueError(
                f"{self._place(doubtful)}: two quotes enclose what could be one cell or several. "
                "If quotes are plain text here, pass --quoting none. If pandas or Excel wrote them, pass --quoting csv."
            )
        return True

    def _records(self) -> Records:
        return self._parse(self._quoted)

    def _parse(self, quoted: bool) -> Records:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS_IN_A_CELL))
        with open_text(self.path, self.options.encoding, self._newline) as file:
            reader = csv.reader(
                # Joined files have a BOM at each seam.
                (line.removeprefix("\ufeff") for line in itertools.islice(file, self._skipped, None)),
                delimiter=self._delimiter,
                quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
                skipinitialspace=self._spaced,
                strict=True,
            )
            number = self._skipped
            try:
                for number, cells in enumerate(reader, self._skipped + 1):
                    yield number, cells
            except csv.Error as error:
                cause = next(cause for start, cause in _CAUSES.items() if str(error).startswith(start))
                raise ValueError(f"{self._place(number + 1)}: {cause}.") from error
