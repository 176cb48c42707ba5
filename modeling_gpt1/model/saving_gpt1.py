"""Saves this folder's code with each checkpoint, so that it loads without the package as remote code.

Each copy ends in a seal, a comment with the hash of its code. That tells an earlier release's copy,
which saving replaces, from one that a user has edited, which it keeps.
"""

import contextlib
import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import Any

from transformers.dynamic_module_utils import get_relative_import_files
from transformers.utils import logging

logger = logging.get_logger(__name__)

# A checkpoint's `auto_map` points to these two modules. Each must itself import every file that it needs,
# because older releases of transformers do not follow the imports of imports.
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
_SEAL = "\n# Saving replaces this copy unless you edit it. "


class SavesOwnCode:
    """Keeps transformers from copying our classes' remote code, which would overwrite a user's edits."""

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        is_ours = cls.__name__ in AUTO_CLASSES.values() or cls.__name__ == "GPT1Tokenizer"
        if not is_ours:
            super().register_for_auto_class(*args, **kwargs)  # type: ignore[misc]


class SavingMixin(SavesOwnCode):
    """How every model class saves. Its config saves the code."""

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the model as in transformers, in today's format whatever it was loaded from."""
        kwargs.setdefault("save_original_format", False)
        super().save_pretrained(save_directory, *args, **kwargs)  # type: ignore[misc]
        _make_weights_readable(Path(save_directory))


def _make_weights_readable(folder: Path) -> None:
    """Give the weights the permissions of config.json. safetensors lets only the owner read them."""
    for path in folder.glob("model*.safetensors"):
        if re.fullmatch(r"model(-\d+-of-\d+)?", path.stem):
            with contextlib.suppress(OSError):
                shutil.copymode(folder / "config.json", path)


def complete_auto_map(auto_map: dict[str, str] | None) -> dict[str, str]:
    """Return an `auto_map` with every Auto class. An entry that names a user's own class is kept."""
    complete = {auto_class: f"{MODEL_CODE}.{name}" for auto_class, name in AUTO_CLASSES.items()}
    for auto_class, reference in (auto_map or {}).items():
        class_name = reference.split(".")[-1]
        if class_name != AUTO_CLASSES.get(auto_class):
            complete[auto_class] = reference
    return complete


def code_files(module: str) -> list[Path]:
    """Return the file of a module in this folder, and the files that it imports."""
    entry = Path(__file__).with_name(f"{module}.py")
    imported = [Path(name) for name in get_relative_import_files(entry)]
    return sorted({entry, *imported})


def save_code(module: str, save_directory: str | os.PathLike[str]) -> None:
    """Copy a module and its imports into a checkpoint's folder.

    If the user has edited a copy there, only missing files are added. The edited file needs the
    siblings of its own release.
    """
    folder = Path(save_directory)
    folder.mkdir(parents=True, exist_ok=True)
    copies = {folder / source.name: _read_sealed(source) for source in code_files(module)}
    outdated = [path for path, code in copies.items() if path.exists() and _read(path) != code]
    missing = [path for path in copies if not path.exists()]

    edited = _find_edited(folder, outdated) if outdated else []
    for path in edited:
        logger.warning(
            f"{path} was edited, so the code in that folder stays. It is what trust_remote_code=True will run.",
        )
    for path in missing if edited else missing + outdated:
        path.write_text(copies[path], encoding="utf-8", newline="\n")


def _find_edited(folder: Path, outdated: list[Path]) -> list[Path]:
    """Return the edited files, among those that would be replaced and all other sealed copies."""
    edited = []
    for path in sorted(folder.glob("*_gpt1.py")):
        text = _read(path)
        code, seal, _ = text.rpartition(_SEAL)
        is_relevant = path in outdated or bool(seal)
        if is_relevant and text and text != _seal(code):
            edited.append(path)
    return edited


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _read_sealed(source: Path) -> str:
    code = _read(source)
    return code if _SEAL in code else _seal(code)  # Remote code is a sealed copy already.


def _seal(code: str) -> str:
    digest = hashlib.sha256(code.encode()).hexdigest()[:12]
    return f"{code}{_SEAL}{digest}\n"
