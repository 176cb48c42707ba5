"""Reads a folder that has a folder of text files for each class, as the IMDb reviews come."""

from .table import FileTable, NumberedRows
from .text_files import open_text

_UNLABELLED = "unsup"  # In the IMDb reviews, this folder is no class.


class ClassFolders(FileTable):
    """Each .txt file in a subfolder is a row, with the columns `file`, `text` and `label`."""

    option_names = ("encoding",)

    def _column_names(self) -> list[str]:
        if not any(self.path.glob("*/*.txt")):
            raise ValueError(
                f"{self.name} is a folder, with no folder of .txt files for each class. Name a file in it."
            )
        return ["file", "text", "label"]

    def _numbered_rows(self) -> NumberedRows:
        paths = [path.relative_to(self.path) for path in sorted(self.path.glob("*/*.txt"))]
        for number, path in enumerate(paths, start=1):
            if not any(part.startswith(".") for part in path.parts):
                with open_text(self.path / path, self.options.encoding) as file:
                    label = None if path.parent.name == _UNLABELLED else path.parent.name
                    yield number, {"file": path.as_posix(), "text": file.read(), "label": label}
