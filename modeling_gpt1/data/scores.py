"""Tells scores from the codes of classes, and reads a column of them."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from .numbers import WHOLE_NUMBER, best_decimal_marks, is_number, read_number, unit_of, without_unit
from .tables.usual_names import NAMES_OF_CLASSES, NAMES_OF_SCORES

_FEW_CODES = 20
_FOR_CLASSES = "For classes, pass --problem_type classification."


def are_scores(texts: Sequence[str], allow_grades: bool = False, column: str = "") -> bool:
    """Tell whether most labels are numbers that measure something, and do not number classes.

    Fractions do, and so do many different whole numbers, such as prices and years. With `allow_grades`, more than
    two different ones are enough. The `column`'s name may settle it too.
    """
    if column.casefold() in NAMES_OF_CLASSES:
        return False
    different = set(texts)
    units = set(map(unit_of, different)) - {""}
    if len(units) > max(1, len(different) / 2):
        return False  # These are numbered names, such as `1.2 Billing`.
    if have_fractions(texts):
        return True

    matches = [match for text in texts if (match := WHOLE_NUMBER.fullmatch(without_unit(text)))]
    numbers = {int(match[1]) for match in matches}
    if len(matches) <= len(texts) / 2:
        return False
    if allow_grades:
        return len(numbers) > 2
    has_leading_zeros = any(re.match(r"0\d", match[1]) for match in matches)
    if len(numbers) <= _FEW_CODES or has_leading_zeros:
        return False
    if len(units) == 1 or column.casefold() in NAMES_OF_SCORES:
        return True
    fills_its_range = len(numbers) > (max(numbers) - min(numbers)) / 2
    if fills_its_range:
        return min(numbers) not in (0, 1)  # Classes are numbered from there.
    return len(numbers) > len(texts) / 4  # Codes of classes would repeat.


def have_fractions(texts: Sequence[str]) -> bool:
    """Tell whether most texts are numbers, and not all of those are plain whole ones."""
    numbers = {text: count for text, count in Counter(texts).items() if is_number(text)}
    are_whole = all(WHOLE_NUMBER.fullmatch(without_unit(text)) for text in numbers)
    return sum(numbers.values()) > len(texts) / 2 and not are_whole


def check_no_codes(table_name: str, texts: Sequence[str]) -> None:
    """Refuse what may be scores or the codes of classes: `1.1` beside `1.10`, and `8,20` beside `8` and `20`."""
    different = set(texts)
    pairs = [text.split(",") for text in sorted(different) if "," in text]
    is_more_than_halves = len({pair[-1] for pair in pairs}) > 1
    if is_more_than_halves and all(map(different.issuperset, pairs)):
        raise ValueError(
            f"{table_name}: {','.join(pairs[0])!r} is one score, or two labels. "
            "Pass --problem_type regression or --label_separator ,"
        )

    rarely_repeat = len(different) > len(texts) / 2
    have_padded_fractions = any(re.search(r"[.,](0|\d{3})", text) for text in different)
    if len(different) > _FEW_CODES and (rarely_repeat or have_padded_fractions):
        return  # Codes repeat, and count on from `.1`.
    for text in sorted(different):
        is_fraction = re.fullmatch(r"\d+[.,]\d+", text) and not WHOLE_NUMBER.fullmatch(text)
        shorter = text.rstrip("0")
        if is_fraction and shorter != text and shorter in different:
            raise ValueError(
                f"{table_name}: the labels {shorter!r} and {text!r} are one score, or two classes. "
                "Pass --problem_type regression or --problem_type classification."
            )


def read_scores(places: Mapping[str, str], decimal: str | None) -> dict[str, float]:
    """Return the score that each text shows.

    Args:
        places: For each different text, the place of a row that has it.
        decimal: The decimal mark, which by default the texts must show.
    """
    by_unit = {unit: text for text in places if (unit := unit_of(text))}
    if len(by_unit) > 1:
        first, second, *_ = by_unit.values()
        raise ValueError(f"{places[second]}: the scores {first!r} and {second!r} differ in their units. {_FOR_CLASSES}")

    decimal = decimal or _find_decimal_mark(places, has_unit=bool(by_unit))
    scores = {}
    for text, place in places.items():
        score = read_number(text, decimal)
        if score is None or not math.isfinite(score):
            raise ValueError(f"{place}: the score {text!r} is not a number. {_FOR_CLASSES}")
        scores[text] = score
    return scores


def _find_decimal_mark(places: Mapping[str, str], has_unit: bool) -> str:
    """Return the one mark that fits the texts. Where both do, ask about `3,800`, and about `1.048 €`."""
    marks = best_decimal_marks(places)
    if len(marks) == 1:
        return marks[0]
    may_be_thousands = has_unit or any(re.fullmatch(r"\d{3}", text) for text in places)
    for text, place in places.items():
        if "," in text or ("." in text and may_be_thousands):
            name = "comma" if "," in text else "point"
            raise ValueError(f"{place}: is the {name} in {text!r} a decimal mark? Pass --decimal , or --decimal .")
    return "."
