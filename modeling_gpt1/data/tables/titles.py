"""Tells a title above a table from the table's header."""

from collections.abc import Sequence

from .usual_names import is_usual_name

ROWS_TO_SEARCH = 20


def count_title_rows(rows: Sequence[Sequence[str]]) -> int:
    """Count the rows above the header, given the first rows of a file.

    The header is the first row that holds something, unless that has no usual name and a later row has two of three
    signs: it has a usual name, it follows an empty row, and the table becomes wider there.
    """
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    names = [sum(map(is_usual_name, row)) for row in rows]
    filled = [index for index, width in enumerate(widths) if width]
    if not filled or names[filled[0]]:
        return 0
    for index in filled[1:]:
        follows_empty_row = widths[index - 1] == 0
        next_row_is_as_wide = index + 1 < len(rows) and widths[index + 1] >= widths[index]
        widens = max(widths[:index]) == 1 < widths[index] and (next_row_is_as_wide or names[index] > 0)
        if sum([names[index] > 0, follows_empty_row, widens]) >= 2:
            return index
    return 0
