"""Shows editors and type checkers the keywords of the functions that read tables and corpora.

A function takes them as `**options: Unpack[...]`, and builds `TableOptions`, `ColumnOptions` or
`CorpusSource` from them. Those dataclasses hold each keyword's default and help, and a test checks that the
two agree.
"""

from collections.abc import Sequence

from typing_extensions import TypedDict

from ..support.interface import Positive
from .labels import AnswerFormat, DecimalMark, ProblemType
from .tables.table import Quoting


class TableKeywords(TypedDict, total=False):
    """For reading a table from a file."""

    encoding: str | None
    delimiter: str | None
    quoting: Quoting | None
    skip_rows: int
    column_names: list[str] | None
    sheet: str | None


class ColumnKeywords(TableKeywords, total=False):
    """For finding a table's columns too."""

    text_column: str | None
    text_pair_column: str | None
    question_column: str | None
    choice_columns: Sequence[str] | None
    label_column: Sequence[str] | None
    problem_type: ProblemType | None


class LabelKeywords(ColumnKeywords, total=False):
    """For reading a table's labels too."""

    labels: Sequence[str] | None
    label_separator: str | None
    decimal: DecimalMark | None
    answer_format: AnswerFormat | None
    skip_empty: bool | None


class CorpusKeywords(TableKeywords, total=False):
    """For reading a corpus."""

    text_column: str
    max_documents: Positive | None
    dataset_config: str | None
    dataset_split: str
    dataset_revision: str | None
    streaming: bool
