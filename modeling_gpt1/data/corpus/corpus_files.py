"""Finds the files of a corpus."""

import functools
import logging
from pathlib import Path

from ..tables.readers import READERS
from ..tables.text_files import format_suffix, is_compressed

logger = logging.getLogger(__name__)

_TEXT, _MARKUP = (".txt", ".text"), (".md", ".rst")
SUFFIXES = (*_TEXT, *READERS, *_MARKUP)


def _rank(path: Path) -> int | None:
    """A folder's corpus is its files of the lowest rank: a catalogue or a README beside the books is no part of it."""
    if format_suffix(path) in _MARKUP:
        return 2
    if path.suffix.lower() in (*_TEXT, ".jsonl", ".ndjson", ".json", ".parquet"):
        return 0
    return 1 if format_suffix(path) in SUFFIXES or (is_compressed(path) and not format_suffix(path)) else None


def files_in(folder: Path) -> list[Path]:
    visible = (p for p in folder.rglob("*") if not any(part.startswith(".") for part in p.relative_to(folder).parts))
    ranks = {path: _rank(path) for path in sorted(visible) if path.is_file()}
    if (best := min((rank for rank in ranks.values() if rank is not None), default=None)) is None:
        raise ValueError(f"The corpus is empty: no file in {folder} ends in one of {', '.join(SUFFIXES)}.")
    if skipped := [str(path.relative_to(folder)) for path, rank in ranks.items() if rank != best]:
        kinds = {format_suffix(p) + p.suffix * is_compressed(p) for p, rank in ranks.items() if rank == best}
        _warn_once(
            f"Reading only the {' and '.join(sorted(kinds))} files in {folder}. Skipped {len(skipped):,}: "
            f"{', '.join(skipped[:10])}{', ...' if skipped[10:] else ''}"
        )
    return sorted(path.resolve() for path, rank in ranks.items() if rank == best)


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)
