"""Loads a task, from its official download or from the Hub, into one layout."""

import logging
import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from datasets import ClassLabel, Dataset, DatasetDict, Value, load_dataset
from sklearn.model_selection import train_test_split

from .definitions import Hub, Task, get_task
from .downloads import Rows

logger = logging.getLogger(__name__)

_NO_GOLD_LABEL = ("-", -1)  # in the downloads, on the Hub


def load_task(
    name: str, data_dir: str | os.PathLike[str] | None = None, splits: Collection[str] | None = None
) -> DatasetDict:
    """A task's splits: `train`, `validation` and, where it exists, `test`. MNLI adds `*_mismatched`.

    The columns are `text`, then `text_pair` or `question` and `choices` as the transformation needs, and `label`. A
    split whose labels are not public has no `label`. Elsewhere, rows without a gold label are dropped.

    Args:
        data_dir: The official download's folder, or the folder that holds it. Without it, the Hub's copy is read.
        splits: Read only these.
    """
    task = get_task(name)
    wanted = [
        split for split in task.files if splits is None or split in splits or (task.held_out and split == "train")
    ]
    if data_dir is not None:
        sources = _find_files(task, Path(data_dir).expanduser(), wanted)
    elif task.hub is not None:
        sources = _fetch(task.hub, wanted)
    else:
        raise ValueError(
            f"The Hub has no copy of {name}. Request it from its authors, and pass its folder as --data_dir."
        )

    data = DatasetDict({split: _build(task, f"{name} {split}", rows) for split, rows in sources.items()})
    if task.held_out:
        share, seed = task.held_out
        stories = data["train"]
        parts = train_test_split(range(len(stories)), test_size=max(1, round(share * len(stories))), random_state=seed)
        data["train"], data["validation"] = (stories.select(part) for part in parts)
    return DatasetDict({split: rows for split, rows in data.items() if splits is None or split in splits})


def _find_files(task: Task, data_dir: Path, splits: list[str]) -> dict[str, Rows]:
    folder = data_dir / task.folder if (data_dir / task.folder).is_dir() else data_dir
    if not folder.is_dir():
        raise FileNotFoundError(f"The data folder {folder} does not exist.")
    sources = {}
    for split in splits:
        found = (read(path) for pattern, read in task.files[split].items() for path in sorted(folder.glob(pattern)))
        if (rows := next(found, None)) is not None:
            sources[split] = rows
        elif not split.startswith("test") or len(splits) == 1:
            raise FileNotFoundError(f"{folder} has no {' or '.join(task.files[split])}, {task.folder}'s {split} data.")
    return sources


def _fetch(hub: Hub, splits: list[str]) -> dict[str, Rows]:
    try:
        data = load_dataset(hub.path, hub.config)
    except OSError as error:
        raise OSError(
            f"Could not load {hub.path} from the Hub ({error}). Pass --data_dir to read a download."
        ) from error

    def rows(split: str) -> Rows:
        for number, row in enumerate(data[split]):
            values = {ours: theirs(row) if callable(theirs) else row[theirs] for ours, theirs in hub.columns.items()}
            yield f"{hub.path}, {split}, row {number}", values

    return {split: rows(hub.splits.get(split, split)) for split in splits}


def _build(task: Task, title: str, source: Rows) -> Dataset:
    try:
        rows = list(source)
    except UnicodeDecodeError as error:
        raise ValueError(f"The {title} file is not UTF-8, as the official one is: {error}") from error
    if not rows:
        raise ValueError(f"The {title} data has no rows.")
    labelled = [
        row | {"label": _label(task, place, row["label"])}
        for place, row in rows
        if row.get("label", "-") not in _NO_GOLD_LABEL
    ]
    if not labelled:
        if not title.partition(" ")[2].startswith("test"):
            raise ValueError(f"The {title} data has no labels.")
        return Dataset.from_list([{name: value for name, value in row.items() if name != "label"} for _, row in rows])
    if len(labelled) < len(rows):
        logger.warning(
            f"{title}: dropped {len(rows) - len(labelled):,} of {len(rows):,} rows, which have no gold label."
        )
    feature = ClassLabel(names=list(task.labels)) if task.labels else Value("float32")
    return Dataset.from_list(labelled).cast_column("label", feature)


def _label(task: Task, place: str, value: Any) -> int | float:
    if task.labels is None:
        try:
            if math.isfinite(score := float(value)):
                return score
        except ValueError:
            pass
        raise ValueError(f"{place}: the score {value!r} is not a number.")
    text = str(value).strip()
    if text in task.labels:
        return task.labels.index(text)
    if not task.transformation.has_choices and text.isdecimal() and int(text) < len(task.labels):
        return int(text)
    raise ValueError(f"{place}: the label {value!r} is none of {', '.join(task.labels)}.")
