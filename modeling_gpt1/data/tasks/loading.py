"""Loads one of the paper's tasks, with the same columns from its official download as from the Hub."""

import logging
import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from datasets import ClassLabel, Dataset, DatasetDict, Value, load_dataset
from sklearn.model_selection import train_test_split

from ..tables.table import PlacedRows, Row
from .definitions import HeldOut, HubCopy, Reader, Task, get_task

logger = logging.getLogger(__name__)

_NO_GOLD_LABEL = ("-", -1)  # The downloads have the first, and the Hub has the second.


def load_task(
    name: str, data_dir: str | os.PathLike[str] | None = None, splits: Collection[str] | None = None
) -> DatasetDict:
    """Load a task's splits: `train`, `validation` and, where it exists, `test`. MNLI adds `*_mismatched`.

    The columns are `text`, then `text_pair` or `question` and `choices` as the transformation needs, and
    `label`. A split whose labels are not public has no `label`. In the other splits, rows without a gold
    label are dropped.

    Args:
        data_dir: The official download's folder, or the folder that holds it. Without it, the Hub's copy is
            read.
        splits: Load only these.
    """
    task = get_task(name)
    to_read = [split for split in task.files if splits is None or split in splits]
    if task.held_out and "train" not in to_read:  # The validation split is drawn from the training file.
        to_read.insert(0, "train")

    if data_dir is not None:
        rows_by_split = _read_download(task, Path(data_dir).expanduser(), to_read)
    elif task.hub is not None:
        rows_by_split = _read_from_hub(task.hub, to_read)
    else:
        raise ValueError(
            f"The Hub has no copy of {name}. Request it from its authors, and pass its folder as --data_dir."
        )

    data = {split: _make_dataset(name, split, rows) for split, rows in rows_by_split.items()}
    if task.held_out:
        data["train"], data["validation"] = _hold_out(data["train"], task.held_out)
    return DatasetDict({split: rows for split, rows in data.items() if splits is None or split in splits})


def _read_download(task: Task, data_dir: Path, splits: list[str]) -> dict[str, PlacedRows]:
    folder = data_dir / task.folder
    if not folder.is_dir():
        folder = data_dir
    if not folder.is_dir():
        raise FileNotFoundError(f"The data folder {folder} does not exist.")

    rows_by_split = {}
    for split in splits:
        rows = _read_first_match(folder, task.files[split])
        is_optional = split.startswith("test") and len(splits) > 1
        if rows is not None:
            rows_by_split[split] = rows
        elif not is_optional:
            patterns = " or ".join(task.files[split])
            raise FileNotFoundError(f"{folder} has no {patterns}, {task.folder}'s {split} data.")
    return rows_by_split


def _read_first_match(folder: Path, readers: Mapping[str, Reader]) -> PlacedRows | None:
    for pattern, read in readers.items():
        paths = sorted(folder.glob(pattern))
        if paths:
            return read(paths[0])
    return None


def _read_from_hub(hub: HubCopy, splits: list[str]) -> dict[str, PlacedRows]:
    try:
        data = load_dataset(hub.path, hub.config)
    except OSError as error:
        raise OSError(
            f"Could not load {hub.path} from the Hub ({error}). Pass --data_dir to read a download."
        ) from error

    def read_split(hub_split: str) -> PlacedRows:
        for number, hub_row in enumerate(data[hub_split]):
            row = {}
            for name, source in hub.columns.items():
                row[name] = source(hub_row) if callable(source) else hub_row[source]
            yield f"{hub.path}, {hub_split}, row {number}", row

    return {split: read_split(hub.splits.get(split, split)) for split in splits}


def _make_dataset(name: str, split: str, placed_rows: PlacedRows) -> Dataset:
    """Collect a split's rows, with numbers for their labels."""
    task = get_task(name)
    labelled: list[Row] = []
    unlabelled: list[Row] = []
    for place, row in placed_rows:
        if "label" in row and row["label"] not in _NO_GOLD_LABEL:
            row["label"] = _read_label(task, place, row["label"])
            labelled.append(row)
        else:
            row.pop("label", None)
            unlabelled.append(row)

    if not labelled:
        if not unlabelled:
            raise ValueError(f"The {name} {split} data has no rows.")
        if not split.startswith("test"):
            raise ValueError(f"The {name} {split} data has no labels.")
        return Dataset.from_list(unlabelled)
    if unlabelled:
        total = len(labelled) + len(unlabelled)
        logger.warning(f"{name} {split}: dropped {len(unlabelled):,} of {total:,} rows, which have no gold label.")
    feature = ClassLabel(names=list(task.labels)) if task.labels else Value("float32")
    return Dataset.from_list(labelled).cast_column("label", feature)


def _read_label(task: Task, place: str, value: Any) -> int | float:
    """Return a score, or the index of a class or choice. A class is given by name or by index."""
    if task.labels is None:
        return _read_score(place, value)
    text = str(value).strip()
    if text in task.labels:
        return task.labels.index(text)
    is_index = text.isdecimal() and int(text) < len(task.labels)
    if is_index and not task.transformation.has_choices:
        return int(text)
    raise ValueError(f"{place}: the label {value!r} is none of {', '.join(task.labels)}.")


def _read_score(place: str, value: Any) -> float:
    try:
        score = float(value)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise ValueError(f"{place}: the score {value!r} is not a number.")
    return score


def _hold_out(rows: Dataset, held_out: HeldOut) -> tuple[Dataset, Dataset]:
    """Split rows into training and validation, with the same function of scikit-learn as the authors."""
    count = max(1, round(held_out.share * len(rows)))
    train, validation = train_test_split(range(len(rows)), test_size=count, random_state=held_out.seed)
    return rows.select(train), rows.select(validation)
