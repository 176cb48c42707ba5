"""Reads a table as `finetune` does, without training on it."""

import pandas as pd

from modeling_gpt1.data.columns import ColumnOptions
from modeling_gpt1.data.tables import TableOptions
from modeling_gpt1.data.user_data import load_user_data


def load(rows, **options):
    return load_user_data(None, {"train": rows}, TableOptions(), ColumnOptions(**options))


def table(**columns):
    return pd.DataFrame(columns)
