"""Tells a checkpoint's folder from a Hub id, and both from a model that is already loaded."""

import os
from pathlib import Path
from typing import Any


def is_name(model: Any) -> bool:
    """Tell whether a model is given as a folder or a Hub id."""
    return isinstance(model, str | os.PathLike)


def locate(checkpoint: Any, flag: str = "--model") -> str:
    """Return the name to give `from_pretrained`. Errors blame `flag`.

    A mistyped folder is caught here, because transformers would look for it on the Hub.
    """
    name = os.fspath(checkpoint)
    path = Path(name).expanduser()
    if not name or (path.is_dir() and not _holds_a_model(path)):
        raise FileNotFoundError(f"{flag}: {name!r} has no config.json, so it is not a checkpoint.")
    if path.is_dir():
        return str(path)
    if path.exists() or not _could_be_a_hub_id(checkpoint):
        raise FileNotFoundError(f"{flag}: there is no folder {name}.")
    return name


def _holds_a_model(folder: Path) -> bool:
    """Tell whether a folder has the config of a model, an adapter or an export, or a run's checkpoints."""
    return any(folder.glob("*config.json")) or any(folder.glob("checkpoint-*"))


def _could_be_a_hub_id(checkpoint: Any) -> bool:
    if isinstance(checkpoint, os.PathLike):
        return False
    return not checkpoint.startswith((".", "~", os.sep)) and checkpoint.count("/") <= 1
