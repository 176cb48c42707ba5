"""Recognizes an export's folder, and opens it in its engine."""

from pathlib import Path

from .engines import CONFIG_FILE, CTRANSLATE2_FILE, ONNX_FILES, CTranslate2Model, Engine, OnnxModel
from .migrations import FlatOnnxModel, has_flat_layout


def is_export(checkpoint: str) -> bool:
    """Tell whether a folder holds an export for an engine."""
    return Path(checkpoint, CONFIG_FILE).is_file()


def open_export(checkpoint: str) -> Engine:
    """Open an export in the engine that it was written for."""
    folder = Path(checkpoint)
    if any((folder / name).exists() for name in ONNX_FILES):
        return OnnxModel(folder)
    if has_flat_layout(folder):
        return FlatOnnxModel(folder)
    if (folder / CTRANSLATE2_FILE).exists():
        return CTranslate2Model(folder)
    raise FileNotFoundError(f"The export {folder} has neither a graph in onnx/ nor {CTRANSLATE2_FILE}.")
