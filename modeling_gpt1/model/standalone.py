"""Saves this folder's code with each checkpoint, which then loads where the package is absent."""

import os
import shutil
from pathlib import Path
from typing import Any

ENTRY = "auto_gpt1"
AUTO_CLASSES = {
    "AutoConfig": "GPT1Config",
    "AutoModel": "GPT1Model",
    "AutoModelForCausalLM": "GPT1ForCausalLM",
    "AutoModelForSequenceClassification": "GPT1ForSequenceClassification",
    "AutoModelForMultipleChoice": "GPT1ForMultipleChoice",
}


def complete_auto_map(auto_map: dict[str, str] | None) -> dict[str, str]:
    """An entry for every Auto class. One that names a user's own subclass stays."""
    theirs = {auto: name for auto, name in (auto_map or {}).items() if name.split(".")[-1] != AUTO_CLASSES.get(auto)}
    return {auto: f"{ENTRY}.{name}" for auto, name in AUTO_CLASSES.items()} | theirs


def code_files() -> list[Path]:
    """The entry comes first: in a folder, it marks the other files as ours."""
    files = (path for path in Path(__file__).parent.glob("*.py") if path.name != "__init__.py")
    return sorted(files, key=lambda path: path.stem != ENTRY)


def save_code(save_directory: str | os.PathLike[str]) -> None:
    folder = Path(save_directory)
    if not (folder / f"{ENTRY}.py").exists():
        for source in code_files():
            there = folder / source.name  # transformers has just copied some, if the model is remote code
            if there.exists() and there.read_bytes() != source.read_bytes():
                raise FileExistsError(f"Saving would overwrite {there}. Save to another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for source in code_files():
        shutil.copyfile(source, folder / source.name)


class SavesOwnCode:
    """Keeps a class that was loaded as remote code from saving only its own file's imports."""

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        if cls.__name__ not in ("GPT1Config", "GPT1Tokenizer"):
            super().register_for_auto_class(*args, **kwargs)  # type: ignore[misc]
