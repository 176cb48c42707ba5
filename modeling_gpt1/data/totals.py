"""Leaves out the rows of a table that sum up its labels."""

import logging
import math
import re
from collections.abc import Iterator

from .numbers import best_decimal_marks, is_number, read_number
from .tables.cells import to_text
from .tables.table import Row

logger = logging.getLogger(__name__)

_TITLE = re.compile(r"(?i)\b((grand |sub-?)?totals?|sum|count|average|avg|mean)\b[:.]?")
_FEWEST_TERMS = 5  # Fewer numbers add up to the next one by chance.


def without_totals(rows: list[tuple[str, Row]], label: str) -> list[tuple[str, Row]]:
    """Return the rows that are no total, subtotal or average of the column `label`."""
    cells = [to_text(row.get(label)).strip() for _, row in rows]
    decimal = best_decimal_marks(cells)[0]
    number_of = {cell: read_number(cell, decimal) for cell in set(cells)}
    numbers = {index: number for index, cell in enumerate(cells) if (number := number_of[cell]) is not None}
    titles = {index: title for index in numbers if (title := _find_title(rows[index][1]))}

    totals = set(_find_totals(numbers, titles))
    for index in sorted(totals):
        logger.info(f"{rows[index][0]} is left out: its {cells[index]} sums up other rows.")
    return [row for index, row in enumerate(rows) if index not in totals]


def _find_title(row: Row) -> str | None:
    """Return a row's only text, if that has a word such as `Total`."""
    texts = [cell.strip() for cell in row.values() if isinstance(cell, str) and cell.strip()]
    if not any(map(_TITLE.search, texts)):
        return None
    words = [text for text in texts if not is_number(text)]
    return words[0] if len(words) == 1 else None


def _find_totals(numbers: dict[int, float], titles: dict[int, str]) -> Iterator[int]:
    """Yield the index of each total. A text may read "Average" or "Total Gym", so its number has to fit too."""
    untitled = {index: number for index, number in numbers.items() if index not in titles}
    usual_numbers = set(untitled.values())
    largest = max(map(abs, usual_numbers), default=0)
    last_untitled = max(untitled, default=-1)

    count, total, subtotal = 0, 0.0, 0.0
    for index, number in numbers.items():
        is_sum = _is_about(number, total, 0.001) or _is_about(number, subtotal, 0.001)
        is_footer = index > last_untitled
        is_mean = is_footer and _is_about(number, total / max(count, 1), 0.02)
        is_unusual = number not in usual_numbers
        if index not in titles:  # The last row's title may be in any words.
            is_alone = index == last_untitled and list(untitled.values()).count(number) == 1
            is_total = is_alone and is_sum and count >= _FEWEST_TERMS and abs(number) == largest
        elif _TITLE.fullmatch(titles[index]):
            is_total = is_mean or (is_unusual and (is_sum or is_footer or abs(number) > largest))
        else:
            is_total = is_unusual and (is_sum or is_mean)

        if is_total:
            yield index
            subtotal = 0.0
        else:
            count += 1
            total += number
            subtotal += number


def _is_about(shown: float, exact: float, rounding: float) -> bool:
    return exact != 0 and math.isclose(shown, exact, rel_tol=rounding)
