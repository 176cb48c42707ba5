"""Leaves out the rows of a table that sum up its labels."""

import logging
import math
import re

from .numbers import best_decimal_marks, is_number, read_number
from .tables.cells import to_text
from .tables.table import Row

logger = logging.getLogger(__name__)

_TITLE = re.compile(r"(?i)\s*((grand |sub-?)?totals?|sum|average|mean)\b[:\s]*")
_FEWEST_TERMS = 5  # Fewer numbers add up to the next one by chance.


def without_totals(rows: list[tuple[str, Row]], label: str) -> list[tuple[str, Row]]:
    """Return the rows that are no total, subtotal or average of the column `label`.

    A review may read "Average" or "Total waste", so a title alone makes no total: the number has to stand out too.
    """
    cells = [to_text(row.get(label)).strip() for _, row in rows]
    decimal = best_decimal_marks(cells)[0]
    number_of = {cell: read_number(cell, decimal) for cell in set(cells)}
    numbers = {index: number for index, cell in enumerate(cells) if (number := number_of[cell]) is not None}
    titles = {index: title for index in numbers if (title := _find_title(rows[index][1]))}

    untitled = {index: number for index, number in numbers.items() if index not in titles}
    totals = set()
    if _ends_with_its_sum(list(untitled.values())):  # Its title may be in any words.
        index, _ = untitled.popitem()
        totals.add(index)

    last_untitled = max(untitled, default=0)
    usual_numbers = set(untitled.values())
    largest = max(map(abs, usual_numbers), default=0)
    for index, title in titles.items():
        is_footer = index > last_untitled and _TITLE.fullmatch(title) and numbers[index] not in usual_numbers
        if is_footer or abs(numbers[index]) > largest:
            totals.add(index)

    for index in sorted(totals):
        logger.info(f"{rows[index][0]} is left out: its {cells[index]} sums up other rows.")
    return [row for index, row in enumerate(rows) if index not in totals]


def _find_title(row: Row) -> str | None:
    """Return a row's only text, if that starts with a word such as `Total`."""
    texts = [cell.strip() for cell in row.values() if isinstance(cell, str) and cell.strip()]
    if not any(map(_TITLE.match, texts)):
        return None
    title, *others = (text for text in texts if not is_number(text))
    return None if others else title


def _ends_with_its_sum(numbers: list[float]) -> bool:
    terms = numbers[:-1]
    if sum(map(bool, terms)) < _FEWEST_TERMS:
        return False
    is_largest = abs(numbers[-1]) > max(map(abs, terms))
    return is_largest and math.isclose(numbers[-1], sum(terms), rel_tol=1e-3)  # The cells may be rounded.
