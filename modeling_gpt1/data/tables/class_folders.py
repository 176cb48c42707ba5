"""Reads a folder that has a folder of text files for each class, as the IMDb reviews come."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from .table import FileTable, NumberedRows
from .text_files import open_text

_UNLABELLED = "unsup"  # In the IMDb reviews, this folder is no class.
_TEXT_SUFFIXES = (".txt", ".md", "")
_NAMES_OF_SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "eval"),
    "test": ("test", "testing"),
}


def find_split_folders(source: Any) -> dict[str, Path]:
    """Return the folder of each split, if `source` has one for training that holds the classes' folders."""
    if not isinstance(source, str | os.PathLike):
        return {}
    paths = sorted(Path(source).expanduser().glob("*"))
    folders = {}
    for split, names in _NAMES_OF_SPLITS.items():
        found = [path for path in paths if path.name.casefold() in names and any(_files_at(path, depth=2))]
        if len(found) > 1:
            raise ValueError(f"The {split} rows may be in {found[0]} or in {found[1]}. Name each split's folder.")
        if found:
            folders[split] = found[0]
    return folders if "train" in folders else {}


def _files_at(folder: Path, depth: int) -> Iterator[Path]:
    """Yield the files that lie this deep in a folder, and are not hidden."""
    return filter(Path.is_file, folder.glob("/".join(["[!.]*"] * depth)))


class ClassFolders(FileTable):
    """Each text file in a subfolder is a row, with the columns `file`, `text` and `label`."""

    option_names = ("encoding",)

    @cached_property
    def _files(self) -> list[Path]:
        if deeper := next(_files_at(self.path, depth=3), None):
            raise ValueError(
                f"{self.name}: the class of {deeper.name} may be {deeper.parts[-3]!r} or {deeper.parts[-2]!r}. "
                "Name a folder whose own folders are the classes, and hold only files."
            )
        files = sorted(_files_at(self.path, depth=2))
        texts = [path for path in files if path.suffix.lower() in _TEXT_SUFFIXES]
        unread = {path.parent for path in files} - {path.parent for path in texts}
        if texts and unread:
            raise ValueError(f"{min(unread)} holds no .txt files. If it is no class, move it out of {self.name}.")
        return texts

    def _column_names(self) -> list[str]:
        if not self._files:
            raise ValueError(
                f"{self.name} is a folder, with no folder of .txt files for each class. Name a file in it."
            )
        return ["file", "text", "label"]

    def _numbered_rows(self) -> NumberedRows:
        for number, path in enumerate(self._files, start=1):
            label = None if path.parent.name == _UNLABELLED else path.parent.name
            with open_text(path, self.options.encoding) as file:
                yield number, {"file": path.relative_to(self.path).as_posix(), "text": file.read(), "label": label}
