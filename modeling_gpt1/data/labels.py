"""Turns labels into numbers: classes, sets of labels or the positions of choices.

The whole column decides what a label means. `2` is a class beside `1`, and a score beside `1.5`.
"""

import logging
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .numbers import WHOLE_NUMBER, is_number
from .scores import are_scores, check_no_codes, have_fractions
from .tables.cells import as_list, read_text, to_text
from .transformations import ONE_CLASS, SCORES, SEVERAL_LABELS, Transformation

logger = logging.getLogger(__name__)

ProblemType = Literal["classification", "multi_label", "regression"]
AnswerFormat = Literal["text", "letter", "from_0", "from_1"]
DecimalMark = Literal[",", "."]

# This maps the values of --problem_type to transformers' names for them.
PROBLEM_TYPES = {"classification": ONE_CLASS, "multi_label": SEVERAL_LABELS, "regression": SCORES}

MOST_CLASSES = 20_000
MOST_LABELS = 1_000  # If a row may have several labels, every row stores a number for each.

_SEPARATORS = (";", "|", ",")

_SPREADSHEET_ERRORS = {
    "#N/A",
    "#DIV/0!",
    "#NAME?",
    "#NULL!",
    "#NUM!",
    "#REF!",
    "#VALUE!",
    "#SPILL!",
    "#CALC!",
    "#ERROR!",
}
_WORDS_FOR_NO_NUMBER = {"na", "n/a", "nan", "<na>", "null", "?"}
_NO_GOLD_LABELS = {"-", "-1"}  # SNLI and MNLI have these beside their three classes.


class Label(NamedTuple):
    """A row's label as text, with the row's `choices`. A cell with several labels has them as `parts`."""

    place: str
    text: str
    choices: Sequence[str | None] = ()
    parts: Sequence["Label"] = ()


class Target(NamedTuple):
    """What a head predicts. `names` is `None` for scores, and for choices until their labels are read."""

    problem_type: str
    names: tuple[str, ...] | None


@dataclass(frozen=True)
class LabelColumn:
    """A table's column of labels.

    Args:
        class_names: The names of its integers, if `datasets` has stored them or the user has listed them.
        has_several: Whether a cell may hold several labels, as a list or joined by `separator`.
        is_in_file: Whether the table is a file, and not a Python object.
    """

    table_name: str
    name: str
    class_names: list[str] | None
    has_several: bool
    separator: str | None
    is_in_file: bool
    has_stored_names: bool

    def read(self, place: str, cell: Any, choices: Sequence[str | None]) -> Label:
        """Read one cell."""
        if not self.has_several:
            return Label(place, self._read_name(place, cell), choices)
        items = as_list(cell)
        if items is None:
            text = read_text(place, self.name, cell)
            items = text.split(self.separator) if self.separator else [text]
        names = [self._read_name(place, item) for item in items]
        parts = [Label(place, name) for name in names if name]
        return Label(place, to_text(cell).strip(), parts=parts)

    def _read_name(self, place: str, cell: Any) -> str:
        text = read_text(place, self.name, cell).strip()
        if isinstance(cell, bool) and self.is_in_file:
            return text.lower()  # This is JSON's spelling.
        number = WHOLE_NUMBER.fullmatch(text)
        is_index = self.class_names and number and (self.has_stored_names or text not in self.class_names)
        if self.class_names and is_index and number and 0 <= int(number[1]) < len(self.class_names):
            return self.class_names[int(number[1])]
        return text

    def marks_of_missing(self, labels: Sequence[Label], transformation: Transformation) -> set[str]:
        """Return the texts that mean that a row has no label. `NA` does so only among numbers."""
        texts = {label.text for label in labels} - _SPREADSHEET_ERRORS - {""}
        words = {text for text in texts if text.casefold() in _WORDS_FOR_NO_NUMBER}
        others = texts - words

        marks = set(_SPREADSHEET_ERRORS)
        if len(others) > 1 and all(map(is_number, others)):
            marks.update(words)
        if transformation.name == "entailment" and len(others - _NO_GOLD_LABELS) == 3:
            marks.update(_NO_GOLD_LABELS)
        if not self.has_several:  # Of several labels, a row may have none.
            marks.add("")
        return marks


def find_target(
    column: LabelColumn, labels: Sequence[Label], transformation: Transformation, problem_type: str | None
) -> Target:
    """Work out from the training labels what to predict. `problem_type` is the user's choice, if any."""
    if transformation.has_choices:
        return Target(ONE_CLASS, names=None)
    if column.has_several:
        return Target(SEVERAL_LABELS, _find_label_set_names(column, labels, problem_type))
    if problem_type == SCORES:
        return Target(SCORES, names=None)
    if column.class_names:
        return Target(ONE_CLASS, tuple(column.class_names))
    texts = [label.text for label in labels]
    if problem_type is None and are_scores(texts, transformation.symmetric, column.name):
        check_no_codes(column.table_name, texts)
        return Target(SCORES, names=None)
    return Target(ONE_CLASS, _find_class_names(labels, MOST_CLASSES))


# Classes


def read_classes(labels: Sequence[Label], names: Sequence[str], are_parts: bool = False) -> list[int]:
    """Return each label's index in `names`. `are_parts` says that each is one of several in a cell."""
    # Of the keys that are equal, the later one is the better match.
    index_of: dict[str, int] = {}
    if not are_parts and all(name == f"LABEL_{index}" for index, name in enumerate(names)):
        index_of.update((str(index), index) for index in range(len(names)))  # The model has no names either.
    index_of.update((_class_key(name), index) for index, name in enumerate(names))
    index_of.update((unicodedata.normalize("NFC", name), index) for index, name in enumerate(names))

    classes = []
    for label in labels:
        spelling = _spelling(label)
        key = spelling if spelling in index_of else _class_key(spelling)
        if key not in index_of:
            known = ", ".join(map(repr, names[:20]))
            hint = " If these are several, pass --label_separator." if are_parts else ""
            if WHOLE_NUMBER.fullmatch(spelling):
                hint = " To say which class each number stands for, list their names from 0 on with --labels."
            raise ValueError(f"{label.place}: training never had the label {label.text!r}. It had {known}.{hint}")
        classes.append(index_of[key])
    return classes


def are_same_classes(first: Sequence[str], second: Sequence[str]) -> bool:
    """Tell whether two lists of class names differ only in their spellings."""
    return set(map(_class_key, first)) == set(map(_class_key, second))


def _find_class_names(labels: Sequence[Label], limit: int) -> tuple[str, ...]:
    """Return the classes' names, sorted. A label that is spelt in several ways is one class."""
    spellings_by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for spelling, count in Counter(map(_spelling, labels)).items():
        spellings_by_key[_class_key(spelling)][spelling] = count
    names = [_choose_spelling(counts) for counts in spellings_by_key.values()]
    if len(names) > limit:
        raise ValueError(
            f"The labels have {len(names):,} different values, and the limit is {limit:,}. "
            "Check --label_column or, for scores, pass --problem_type regression."
        )
    if all(map(WHOLE_NUMBER.fullmatch, names)):
        return tuple(sorted(names, key=int))
    return tuple(sorted(names))


def _spelling(label: Label) -> str:
    """Return a label's text without the `.0` of a whole number, and with its accents composed."""
    if whole_number := WHOLE_NUMBER.fullmatch(label.text):
        return whole_number[1]
    return unicodedata.normalize("NFC", label.text)


def _class_key(spelling: str) -> str:
    """Return one key for all spellings of a class: `1`, `01` and `+1`, or `good`, `Good` and `good.`."""
    if whole_number := WHOLE_NUMBER.fullmatch(spelling):
        return str(int(whole_number[1]))
    key = " ".join(unicodedata.normalize("NFKC", spelling).casefold().split())
    ends_with_word_and_period = key.endswith(".") and key[-2:-1].isalpha()
    return key[:-1] if ends_with_word_and_period else key


def _choose_spelling(counts: Counter[str]) -> str:
    """Name a number by its shortest spelling, and a word by its commonest."""
    spellings = sorted(counts, key=lambda spelling: (len(spelling), spelling))
    if len(spellings) == 1 or WHOLE_NUMBER.fullmatch(spellings[0]):
        return spellings[0]
    commonest = max(counts, key=lambda spelling: (counts[spelling], spelling))  # Lower case wins a tie.
    others = ", ".join(repr(spelling) for spelling in spellings if spelling != commonest)
    logger.warning(f"The labels {commonest!r} and {others} count as one class, {commonest!r}.")
    return commonest


# Several labels in a row. A cell lists either their names, or indicators: a 0 or a 1 for each label.


def read_indicator(cell: Any) -> bool | None:
    """Read a cell of a column that has a 0 or a 1 for one label. Return None for anything else."""
    return {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}.get(
        to_text(cell).strip().lower()
    )


def find_separator(cells: Collection[str], names: Collection[str]) -> str | None:
    """Return the mark in cells such as `news;long`, if most parts are labels: `names`, or found in other cells too."""
    for mark in _SEPARATORS:
        joined = [cell for cell in cells if mark in cell and cell not in names and not is_number(cell)]
        if not joined:
            continue
        parts = {part.strip() for cell in joined for part in cell.split(mark)} - {""}
        counts = Counter(part.strip() for cell in cells for part in cell.split(mark))
        known = [part for part in parts if part in names or counts[part] > 1]
        are_fields = not names and len({cell.count(mark) for cell in cells if cell}) == 1  # As in `Salem, OR`.
        if len(known) > max(1, len(parts) / 2) and not are_fields:
            return mark
    return None


def read_label_sets(labels: Sequence[Label], names: Sequence[str], as_indicators: bool) -> list[list[float]]:
    """Return for each row a 0 or a 1 for each name."""
    parts = [part for label in labels for part in label.parts]
    numbers = iter(read_classes(parts, ("0", "1") if as_indicators else names, are_parts=True))
    rows = []
    for label in labels:
        row_numbers = [next(numbers) for _ in label.parts]
        if as_indicators:
            if len(row_numbers) != len(names):
                raise ValueError(f"{label.place}: expected a 0 or a 1 for each of {len(names)} labels.")
            row = [float(number) for number in row_numbers]
        else:
            row = [0.0] * len(names)
            for number in row_numbers:
                row[number] = 1.0
        rows.append(row)
    return rows


def are_indicators(labels: Sequence[Label], names: Sequence[str] = ()) -> bool:
    """Tell whether all cells are lists of 0 and 1, of one length. `names` are those from training."""
    are_numbered = tuple(names) == _numbered_names(len(names))
    if "1" in names and not are_numbered:  # A 1 is then the name of a label.
        return False
    lengths = {len(label.parts) for label in labels}
    spellings = {_spelling(part) for label in labels for part in label.parts}
    return spellings <= {"0", "1"} and len(lengths) == 1 and min(lengths) > 1


def _find_label_set_names(
    column: LabelColumn,
    labels: Sequence[Label],
    problem_type: str | None,
) -> tuple[str, ...]:
    if are_indicators(labels):
        return _numbered_names(len(labels[0].parts))
    parts = [part for label in labels for part in label.parts]
    if problem_type is None and have_fractions([part.text for part in parts]):
        raise ValueError(
            f"{column.table_name}: {column.name!r} holds lists of fractions, but a head learns either one score "
            "or labels. If they are the labels' names, pass --problem_type multi_label."
        )
    return tuple(column.class_names or _find_class_names(parts, MOST_LABELS))


def _numbered_names(count: int, start: int = 0) -> tuple[str, ...]:
    return tuple(str(number) for number in range(start, start + count))


# Multiple choice


def find_answer_format(labels: Sequence[Label], given: str | None) -> str:
    """Return the format in which every label names a choice. Raise if none fits, or two disagree."""
    formats = [given] if given else ["letter", "from_0", "from_1", "text"]
    answers = {name: [read_answer(label, name) for label in labels] for name in formats}
    best = min(formats, key=lambda name: answers[name].count(None))
    if None in answers[best]:
        label = labels[answers[best].index(None)]
        raise ValueError(
            f"{label.place}: the label {label.text!r} names none of the row's choices (read as --answer_format {best})."
        )
    for other in formats:
        if None not in answers[other] and answers[other] != answers[best]:
            raise ValueError(
                f"{labels[0].place}: the labels name different choices as {best} and as {other}. Pass --answer_format."
            )
    return best


def read_answer(label: Label, answer_format: str) -> int | None:
    """Return the index of the choice that a label names, or `None` if it names none."""
    try:
        if answer_format == "letter":
            index = list(string.ascii_uppercase).index(label.text.upper())
        elif answer_format == "from_0":
            index = int(_spelling(label))
        elif answer_format == "from_1":
            index = int(_spelling(label)) - 1
        else:
            index = [choice and choice.strip() for choice in label.choices].index(label.text)
    except ValueError:
        return None
    is_choice = 0 <= index < len(label.choices) and label.choices[index] is not None
    return index if is_choice else None


def choice_names(first: str, count: int) -> tuple[str, ...]:
    """Name `count` choices: by letters if the first is `A`, from 1 if it is `1`, and otherwise from 0."""
    if first == "A" and count <= len(string.ascii_uppercase):
        return tuple(string.ascii_uppercase[:count])
    return _numbered_names(count, start=1 if first == "1" else 0)
