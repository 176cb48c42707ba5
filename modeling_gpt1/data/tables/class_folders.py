"""Reads a folder that has a folder of text files for each class, as the IMDb reviews come."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from .table import FileTable, NumberedRows
from .text_files import open_text

_UNLABELLED = "unsup"  # In the IMDb reviews, this folder is no class.
_TEXT_FILE = "[!.]*.[tT][xX][tT]"
_FILE_OF_A_CLASS = f"[!.]*/{_TEXT_FILE}"
_SPLITS = {"train": "train", "test": "test", **dict.fromkeys(["validation", "valid", "val", "dev"], "validation")}


def find_split_folders(source: Any) -> dict[str, Path]:
    """Return the folder of each split, if `source` has a `train` folder that holds the classes' folders."""
    if not isinstance(source, str | os.PathLike):
        return {}
    folders: dict[str, Path] = {}
    for folder in sorted(Path(source).expanduser().glob("*/")):
        split = _SPLITS.get(folder.name.casefold())
        if split and any(folder.glob(_FILE_OF_A_CLASS)) and folders.setdefault(split, folder) != folder:
            raise ValueError(f"The {split} rows may be in {folders[split]} or in {folder}. Name each split's folder.")
    return folders if "train" in folders else {}


class ClassFolders(FileTable):
    """Each .txt file in a subfolder is a row, with the columns `file`, `text` and `label`."""

    option_names = ("encoding",)

    @cached_property
    def _files(self) -> list[Path]:
        if deeper := next(self.path.glob(f"[!.]*/{_FILE_OF_A_CLASS}"), None):
            raise ValueError(
                f"{self.name}: the class of {deeper.name} may be {deeper.parts[-3]!r} or {deeper.parts[-2]!r}. "
                "Name a folder whose own folders are the classes, and hold only files."
            )
        return sorted(self.path.glob(_FILE_OF_A_CLASS))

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
