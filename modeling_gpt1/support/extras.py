"""Imports the libraries that only some users need."""

import importlib
import importlib.util
from typing import Any

_EXTRA_OF_LIBRARY = {
    "peft": "lora",
    "ctranslate2": "ctranslate2",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "gradio": "app",
}


def import_extra(name: str, purpose: str) -> Any:
    """Import an optional library, or say that `purpose` needs it and how to install it."""
    if importlib.util.find_spec(name) is None:
        extra = _EXTRA_OF_LIBRARY[name]
        raise ImportError(f'{purpose} needs {name}, which the extra "{extra}" installs: pip install {name}')
    return importlib.import_module(name)
