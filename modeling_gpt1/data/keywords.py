"""The keywords that the functions which read tables and corpora share, as editors and type checkers see them.

A function takes them as `**options: Unpack[...]`, and builds `TableOptions`, `ColumnOptions` or `CorpusSource` from
them. Those classes hold each keyword's default and help.
"""

from collections.abc import Sequence
from typing import Literal

from typing_extensions import TypedDict

from ..support.interface import Positive
from .tables.columns import AnswerFormat, Decimal, ProblemType


class TableKeywords(TypedDict, total=False):
    encoding: str | None
    delimiter: str | None
    quoting: Literal["csv", "none"] | None
    skip_rows: int
    column_names: list[str] | None
    sheet: str | None


class ColumnKeywords(TableKeywords, total=False):
    text_column: str | None
    text_pair_column: str | None
    question_column: str | None
    choice_columns: Sequence[str] | None
    label_column: str | None
    problem_type: ProblemType | None


class LabelKeywords(ColumnKeywords, total=False):
    label_separator: str | None
    decimal: Decimal | None
    answer_format: AnswerFormat | None
    skip_empty: bool | None


class CorpusKeywords(TableKeywords, total=False):
    text_column: str
    max_documents: Positive | None
    dataset_config: str | None
    dataset_split: str
    dataset_revision: str | None
    streaming: bool
