"""Chooses the files of a folder that make up its corpus."""

import functools
import logging
import re
from collections.abc import Callable
from pathlib import Path

from ..tables.readers import READERS
from ..tables.text_files import format_suffix, full_suffix, is_compressed

logger = logging.getLogger(__name__)

_TEXT_SUFFIXES = (".txt", ".text")
_MARKUP_SUFFIXES = (".md", ".rst")
_PREFERRED_SUFFIXES = (*_TEXT_SUFFIXES, ".jsonl", ".ndjson", ".json", ".parquet")
_ABOUT_THE_CORPUS = re.compile(r"(?i)(readme|licen[cs]e|copying|changelog|citation)\b")
CORPUS_SUFFIXES = (*_TEXT_SUFFIXES, *READERS, *_MARKUP_SUFFIXES)


def find_corpus_files(folder: Path, holds_documents: Callable[[Path], bool]) -> list[Path]:
    """Return a folder's files of the likeliest kind. A catalogue or a README beside the books is skipped.

    Args:
        holds_documents: Tells whether a file of another kind is a table of documents, and so no mere catalogue.
    """
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and not _is_hidden(path, folder))
    for is_of_kind in (_is_usual_corpus_file, _is_table_or_compressed, _is_markup):
        chosen = [path for path in paths if is_of_kind(path)]
        if any(not _ABOUT_THE_CORPUS.match(path.name) for path in chosen):
            skipped = [path for path in paths if not is_of_kind(path)]
            if rival := next(filter(holds_documents, skipped), None) or _find_far_larger(skipped, chosen):
                raise ValueError(
                    f"The corpus in {folder} may be files such as {chosen[0].name}, or {rival.name}. "
                    "Name one file with --corpus, or a folder that holds only the documents."
                )
            _warn_of_skipped(folder, chosen, skipped)
            return sorted(path.resolve() for path in chosen)
    raise ValueError(f"The corpus is empty: no document in {folder} ends in one of {', '.join(CORPUS_SUFFIXES)}.")


def _find_far_larger(skipped: list[Path], chosen: list[Path]) -> Path | None:
    """Return the largest of the skipped files that could be read, if beside those the chosen ones are mere notes."""
    sizes = {path: path.stat().st_size for path in skipped if format_suffix(path) in CORPUS_SUFFIXES}
    chosen_size = sum(path.stat().st_size for path in chosen)
    return max(sizes, key=sizes.__getitem__) if sum(sizes.values()) > 10 * chosen_size else None


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)


def _is_usual_corpus_file(path: Path) -> bool:
    return path.suffix.lower() in _PREFERRED_SUFFIXES


def _is_table_or_compressed(path: Path) -> bool:
    suffix = format_suffix(path)
    if not suffix:
        return is_compressed(path)
    return suffix in READERS or (suffix in _TEXT_SUFFIXES and is_compressed(path))


def _is_markup(path: Path) -> bool:
    return format_suffix(path) in _MARKUP_SUFFIXES


def _warn_of_skipped(folder: Path, chosen: list[Path], skipped: list[Path]) -> None:
    if not skipped:
        return
    kinds = " and ".join(sorted({full_suffix(path) for path in chosen}))
    names = [str(path.relative_to(folder)) for path in skipped[:10]]
    if len(skipped) > len(names):
        names.append("...")
    _warn_once(f"Reading only the {kinds} files in {folder}. Skipped {len(skipped):,}: {', '.join(names)}")


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)
