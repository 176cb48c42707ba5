"""Writes a model in the Hub's layout for ONNX, which Transformers.js reads."""

from pathlib import Path
from typing import Any

from ..integration.tokenizer import GPT1Tokenizer
from ..loading.engines import ONNX_FILE, QUANTIZED_ONNX_FILE
from ..support.files import read_json, write_json
from .onnx_head import write_onnx_head
from .onnx_language_model import write_onnx_language_model
from .plain_tokenizer import write_plain_tokenizer
from .portable_rules import is_portable, make_portable
from .smoothing import SmoothedLinear


def write_onnx_folder(
    model: Any, tokenizer: GPT1Tokenizer, folder: Path, smoothed: dict[str, SmoothedLinear]
) -> list[str]:
    """Write the fp32 graph and, if there are `smoothed` layers, the int8 graph. Return notes for the user."""
    _write_graph(model, tokenizer, folder / ONNX_FILE, smoothed={})
    if smoothed:
        _write_graph(model, tokenizer, folder / QUANTIZED_ONNX_FILE, smoothed)
    write_json(folder / "config.json", _web_config(model, is_quantized=bool(smoothed)))
    if model.can_generate():
        model.generation_config.save_pretrained(folder)

    write_plain_tokenizer(tokenizer, folder, model.config.max_position_embeddings)
    definition = read_json(folder / "tokenizer.json")
    make_portable(definition)
    write_json(folder / "tokenizer.json", definition)
    if not is_portable(definition):
        return ["Transformers.js can't run this tokenizer, whose text rules are not this release's."]
    return []


def _write_graph(model: Any, tokenizer: GPT1Tokenizer, path: Path, smoothed: dict[str, SmoothedLinear]) -> None:
    if model.can_generate():
        write_onnx_language_model(model, path, smoothed)
    else:
        write_onnx_head(model, tokenizer, path, smoothed)


def _web_config(model: Any, is_quantized: bool) -> dict[str, Any]:
    """Return the model's config under a `model_type` that Transformers.js knows.

    There the type only decides how the graph is fed. No decoder has a task head there, so a head is fed as BERT is.
    """
    config = model.config.to_diff_dict()
    config.pop("auto_map", None)
    config["model_type"] = "opt" if model.can_generate() else "bert"
    # Left to itself, Transformers.js would look for int8 in a browser and for fp32 in Node.
    config["transformers.js_config"] = {"dtype": "q8" if is_quantized else "fp32"}
    return config
