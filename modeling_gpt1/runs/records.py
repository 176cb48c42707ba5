"""Reads a run's record, `run.json`, and compares it with another.

A record has these keys:

- `format`, and `kind`, which is `finetune` or `pretrain`.
- `base_model`, `dataset` and the like, which the model card shows.
- `settings`: all that decides the weights, with digests of the data and of the starting weights.
- `flags`: the other flags that the user gave. They may change when the run resumes.
- `held_out`: the indices of the training rows that validate the run, if it has no split of its own for that.
- `defaults`: the flags that an earlier release filled in otherwise than today's would.
- `earlier_setups`, if the run has changed its hardware.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..support.files import read_json
from ..support.outputs import RUN_RECORD
from .checkpoints import complete_checkpoints
from .migrations import FORMAT, migrate_record

Record = dict[str, Any]

# A setup says how updates are computed. With another one a run trains on the same rows, but is not bit-exact.
_SETUP = ("device", "world_size", "per_device_train_batch_size", "bf16", "fp16")


def read_record(folder: Path) -> Record | None:
    """Return the folder's record in today's format, or None if it has no `run.json` of ours."""
    path = folder / RUN_RECORD
    if not path.is_file():
        return None
    record = read_json(path)
    is_ours = isinstance(record.get("format"), int) and "kind" in record and "settings" in record
    if not is_ours:
        return None
    if record["format"] > FORMAT:
        raise ValueError(f"{folder} holds a run of a later release of this package. Upgrade it.")
    migrate_record(record)
    return record


def read_saved_run(folder: Path) -> Record | None:
    """Return the record if the run has saved weights. Until then it has nothing to lose, and counts as new."""
    if has_model(folder) or complete_checkpoints(folder):
        return read_record(folder)
    return None


def has_model(folder: Path) -> bool:
    """Tell whether the folder holds a model's weights, whole or in shards."""
    return any(folder.glob("model*.safetensors"))


def find_earlier_run(
    folder: Path, checkpoint: str | os.PathLike[str] | None = None, other_seeds: Iterable[Path] = ()
) -> Record | None:
    """Return the run that this one continues: its own last attempt, that of `checkpoint`, or another seed's."""
    candidates = [folder]
    if checkpoint:
        candidates.append(Path(str(checkpoint)).parent)
    candidates.extend(other_seeds)

    for candidate in candidates:
        record = read_saved_run(candidate)
        if record is not None:
            return record
    return None


def defaults_of(record: Record | None) -> dict[str, Any]:
    """Return what a run that goes on takes for the flags that the user leaves out. A new run has none."""
    return {} if record is None else record["defaults"]


def find_differences(earlier: Record, current: Record, ignored: Iterable[str] = ()) -> list[str]:
    """Describe each difference that makes `current` another run than `earlier`.

    Only the settings that `earlier` has are compared, since a later release may record more.
    """
    old = {"kind": earlier["kind"], **earlier["settings"]}
    new = {"kind": current["kind"], **current["settings"]}

    may_differ = {*_SETUP, *ignored}
    # A test split trains nothing, so it may be added or left out.
    may_differ.update(name for name in old if name.startswith("test") and name not in new)
    if new["dataloader_drop_last"] or new["train_sampling_strategy"] not in ("random", "sequential"):
        # Here the batch's division among devices decides which rows an update has.
        may_differ -= {"world_size", "per_device_train_batch_size"}

    return describe_changes(old, new, [name for name in old if name not in may_differ])


def describe_changes(old: dict[str, Any], new: dict[str, Any], names: Iterable[str]) -> list[str]:
    """Return a phrase for each of these names whose value has changed."""
    changed = [name for name in names if old.get(name) != new.get(name)]
    return [f"{name} was {old.get(name)!r}, now {new.get(name)!r}" for name in changed]


def latest_setup(record: Record) -> dict[str, Any]:
    """Return the setup of the run's last attempt."""
    return _setup_among(record["settings"])


def setup_at(record: Record, step: int) -> dict[str, Any]:
    """Return the setup that computed this update."""
    for setup in record.get("earlier_setups", []):
        if step <= setup["until_step"]:
            return _setup_among(setup)
    return latest_setup(record)


def first_world_size(record: Record) -> int:
    """Return the number of processes that the run began with."""
    return setup_at(record, step=0)["world_size"]


def _setup_among(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in _SETUP if name in settings}
