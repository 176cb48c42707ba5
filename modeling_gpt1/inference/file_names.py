"""Names the file of predictions where the user has not, for the command and for the page."""

from pathlib import Path

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz")
_NEAREST_WRITABLE_SUFFIX = {".ndjson": ".jsonl", ".xlsm": ".xlsx", ".txt": ".tsv", "": ".csv"}


def predictions_file(input_file: str | Path) -> Path:
    """Name the default output of `predict`: beside its input, in the nearest format that can be written."""
    path = Path(input_file).expanduser()
    if path.suffix in _COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    suffix = _NEAREST_WRITABLE_SUFFIX.get(path.suffix.lower(), path.suffix)
    return path.parent / f"{path.stem}_predictions{suffix}"
