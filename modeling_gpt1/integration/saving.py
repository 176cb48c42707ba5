"""Saves the plain code with each checkpoint, so that it loads without the package as remote code.

transformers would copy the file that defines the saved class, which here is the package's and not the plain one.
It would also overwrite a copy that the user has edited.
"""

import os
from pathlib import Path
from typing import Any

from transformers.dynamic_module_utils import get_relative_import_files
from transformers.utils import logging

from ..model import architecture_gpt1
from .migrations import is_released_code

logger = logging.get_logger(__name__)

# A checkpoint's `auto_map` points to these two modules, and to the config, which the first imports.
MODEL_CODE = "architecture_gpt1"
TOKENIZER_CODE = "tokenization_gpt1"
AUTO_CLASSES = {
    "AutoConfig": "GPT1Config",
    "AutoModel": "GPT1Model",
    "AutoModelForCausalLM": "GPT1ForCausalLM",
    "AutoModelForSequenceClassification": "GPT1ForSequenceClassification",
    "AutoModelForMultipleChoice": "GPT1ForMultipleChoice",
    "AutoModelForTokenClassification": "GPT1ForTokenClassification",
    "AutoModelForQuestionAnswering": "GPT1ForQuestionAnswering",
}
_SOURCES = Path(architecture_gpt1.__file__).parent


class SavesPlainCode:
    """Keeps transformers from copying the package's own files. A user's subclass may still ask for its file."""

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        if not cls.__module__.startswith(__package__):
            super().register_for_auto_class(*args, **kwargs)  # type: ignore[misc]


def complete_auto_map(auto_map: dict[str, str] | None) -> dict[str, str]:
    """Return an `auto_map` with every Auto class. An entry that names a user's own class is kept."""
    complete = {auto_class: f"{MODEL_CODE}.{name}" for auto_class, name in AUTO_CLASSES.items()}
    complete["AutoConfig"] = "configuration_gpt1.GPT1Config"
    for auto_class, reference in (auto_map or {}).items():
        class_name = reference.split(".")[-1]
        if class_name != AUTO_CLASSES.get(auto_class):
            complete[auto_class] = reference
    return complete


def code_files(module: str, folder: Path = _SOURCES) -> set[Path]:
    """Return the file of a module, and the files that it imports."""
    entry = folder / f"{module}.py"
    return {entry, *map(Path, get_relative_import_files(entry))}


def save_code(module: str, save_directory: str | os.PathLike[str]) -> None:
    """Copy a module and its imports into a checkpoint's folder, in place of an earlier release's files.

    If the user has edited one of those, only missing files are added: it needs the siblings of its own release.
    """
    folder = Path(save_directory)
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _saved_code(module, folder) | {folder / source.name for source in code_files(module)}
    edited = sorted(path for path in earlier if path.exists() and not _is_unedited(path))
    for path in edited:
        logger.warning(f"{path} was edited, so that folder's code stays. It is what trust_remote_code=True will run.")

    for source in code_files(module):
        if not (edited and (folder / source.name).exists()):
            (folder / source.name).write_text(_read(source), encoding="utf-8", newline="\n")
    if not edited:
        for path in earlier - _saved_code(MODEL_CODE, folder) - _saved_code(TOKENIZER_CODE, folder):
            path.unlink(missing_ok=True)


def _saved_code(module: str, folder: Path) -> set[Path]:
    try:
        return code_files(module, folder)
    except FileNotFoundError:
        return set()


def _is_unedited(path: Path) -> bool:
    code = _read(path)
    source = _SOURCES / path.name
    return not code or (source.exists() and code == _read(source)) or is_released_code(code)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")
