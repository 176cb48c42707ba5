"""Finds the files in a folder that make up its model, and checks that they load and run."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_relative_import_files

from ..inference.running import first_output
from ..integration.models import GPT1ForMultipleChoice
from ..loading.damage import check_files, naming_damage
from ..loading.engines import CONFIG_FILE, ONNX_FILES, OnnxModel
from ..loading.exports import is_export
from ..loading.kinds import adapter_base, kind_of_class, saved_class
from ..loading.pretrained import load_config, load_tokenizer
from ..support.files import read_json

_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_REQUIRED_FILES = ("config.json", *_TOKENIZER_FILES)
_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
_OPTIONAL_FILES = ("config.json", "generation_config.json", "chat_template.jinja", "LICENSE")
# `gpt1 export` writes these classes of transformers.
_EXPORTED_CLASSES = ("OpenAIGPTLMHeadModel", "OPTForCausalLM", "OPTForSequenceClassification")


def list_model_files(folder: Path) -> dict[str, Path]:
    """Return the files to upload, by name.

    Each has a known name, or the checkpoint refers to it. No pattern is matched, since the folder may also
    hold the user's data or secrets.
    """
    graphs = [name for name in ONNX_FILES if (folder / name).is_file()]
    is_sharded = (folder / _SHARD_INDEX).exists() and not (folder / _WEIGHTS).exists()
    if adapter_base(str(folder)):
        names = [*_ADAPTER_FILES, *_TOKENIZER_FILES]
        graphs = []
    elif not is_export(str(folder)):
        names = [*_REQUIRED_FILES, _SHARD_INDEX if is_sharded else _WEIGHTS]
        graphs = []
    elif graphs:
        names = [*_REQUIRED_FILES, CONFIG_FILE]
    else:
        raise ValueError(f"{folder} is an export that the Hub has no layout for. Export with --format onnx or opt.")
    missing = [name for name in names if not (folder / name).is_file()]
    if missing:
        raise FileNotFoundError(f"{folder} has no {', '.join(missing)}. Save the model and its tokenizer there.")

    if is_sharded:
        names += read_json(folder / _SHARD_INDEX)["weight_map"].values()
    names += _code_files(folder)
    names += [name for name in _OPTIONAL_FILES if (folder / name).is_file()]
    # Only the last part of a path counts, so that no index or config can point outside the folder.
    own_names = {Path(name).name for name in names}
    return {name: folder / name for name in sorted([*own_names, *graphs])}


def check_model_runs(folder: Path) -> None:
    """Raise unless the checkpoint loads with all its weights, and gives finite outputs on a short text."""
    if is_export(str(folder)):
        _check_export_runs(folder)
        return
    if adapter_base(str(folder)):
        check_files(folder)
        return
    model_class = _model_class(folder)
    try:
        with naming_damage(str(folder)):
            model, loading_info = model_class.from_pretrained(folder, output_loading_info=True)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        inputs = dict(tokenizer("a", "b", return_tensors="pt"))
        if kind_of_class(model_class) == "multiple choice":
            inputs["num_choices"] = 1
        with torch.inference_mode():
            output = first_output(model(**inputs))
    except Exception as error:  # The tokenizers library raises no narrower type.
        raise ValueError(f"{folder} does not load and run, so nothing was sent: {error}") from error

    missing_weights = sorted(loading_info["missing_keys"])
    if missing_weights:
        raise ValueError(f"{folder} lacks the weights {', '.join(missing_weights[:5])}. Nothing was sent.")
    if len(tokenizer) > model.config.vocab_size:
        raise ValueError(f"The tokenizer in {folder} has more tokens than the model. Nothing was sent.")
    if not output.isfinite().all():
        raise ValueError(f"The model in {folder} gives NaN or infinity. Nothing was sent.")


def _check_export_runs(folder: Path) -> None:
    """Raise unless each graph of an ONNX export loads, and the one in use gives finite outputs."""
    engine = OnnxModel(folder)
    for name in ONNX_FILES:
        if (folder / name).exists():
            engine.open_graph(name)
    ids = load_tokenizer(str(folder))("a", "b", return_tensors="pt")["input_ids"]
    has_choices = engine.config.architectures == [GPT1ForMultipleChoice.__name__]
    logits = engine(ids, num_choices=1 if has_choices else None).logits
    if not logits.isfinite().all():
        raise ValueError(f"The model in {folder} gives NaN or infinity. Nothing was sent.")


def _code_files(folder: Path) -> list[str]:
    """Return the Python files for `trust_remote_code`: those in an `auto_map`, and their imports."""
    model_map = {} if adapter_base(str(folder)) else read_json(folder / "config.json").get("auto_map", {})
    tokenizer_map = read_json(folder / "tokenizer_config.json").get("auto_map", {})
    # Each reference is "module.Class" or None.
    references = [*model_map.values(), *tokenizer_map.get("AutoTokenizer", ())]
    modules = {reference.split(".")[0] for reference in references if reference}

    files = []
    for module in modules:
        files.append(f"{module}.py")
        files += get_relative_import_files(folder / f"{module}.py")
    return files


def _model_class(folder: Path) -> Any:
    (architecture,) = read_json(folder / "config.json").get("architectures") or [""]
    if architecture in _EXPORTED_CLASSES:
        return getattr(transformers, architecture)
    if not architecture or read_json(folder / "config.json").get("model_type") != "gpt1":
        raise ValueError(
            f"{folder} holds a {architecture or 'model of no known class'}, not a GPT-1. See `gpt1 convert`."
        )
    return saved_class(load_config(str(folder)))
