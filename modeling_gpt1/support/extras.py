"""Libraries that only some users need."""

import importlib
import importlib.util
from typing import Any

_EXTRAS = {"peft": "lora", "ctranslate2": "ctranslate2", "onnx": "onnx", "onnxruntime": "onnx"}


def import_extra(name: str, purpose: str) -> Any:
    if importlib.util.find_spec(name) is None:
        raise ImportError(f'{purpose} needs {name}, which the extra "{_EXTRAS[name]}" installs: pip install {name}')
    return importlib.import_module(name)
