# MOVED: this whole file is a shim for data/columns.py. Only names change, and no arguments.
from ..columns import ColumnOptions, Roles, has_pair, read_texts
from ..columns import find_empty_column as empty_column
from ..columns import find_label_column as find_label
from ..columns import find_sentence_column as find_text
from ..columns import find_text_columns as find_texts

__all__ = ["ColumnOptions", "Roles", "empty_column", "find_label", "find_text", "find_texts", "has_pair", "read_texts"]
