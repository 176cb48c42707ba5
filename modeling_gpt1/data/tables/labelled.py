# MOVED: this whole file is a shim. Rows is data.tables.TableSource, is_texts is data.tables.is_list_of_texts,
# PROBLEM_TYPES and Target are in data.labels, and the two load functions are in data.user_data. There,
# load_user_data's `how` and `options` are called `table_options` and `column_options`, in the same places.
from collections.abc import Mapping, Sequence
from typing import Any

from .. import user_data
from ..labels import PROBLEM_TYPES, Target
from ..task_data import TaskData
from ..user_data import load_labelled_table
from .readers import TableSource as Rows
from .readers import is_list_of_texts as is_texts

__all__ = ["PROBLEM_TYPES", "Rows", "Target", "is_texts", "load_labelled_table", "load_user_data"]


def load_user_data(
    transformation: Any, sources: Mapping[str, Any], how: Any, options: Any, recorded_labels: Sequence[str] = ()
) -> TaskData:
    return user_data.load_user_data(transformation, sources, how, options, recorded_labels)
