"""Opens what a user calls a model: a folder, a Hub id, a PEFT adapter, or something already loaded."""

import logging
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import PreTrainedModel
from transformers.utils import find_adapter_config_file

from ..model.architecture_gpt1 import GPT1ForCausalLM
from ..model.checkpoints_gpt1 import lacking_weights
from ..model.configuration_gpt1 import GPT1Config
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.extras import import_extra
from ..support.files import read_json
from ..support.quiet import not_logging
from .engines import is_export, open_export

logger = logging.getLogger(__name__)

Model: TypeAlias = str | os.PathLike[str] | nn.Module | tuple[nn.Module, GPT1Tokenizer]
_HEAD_WEIGHTS = ("classifier.", "qa_outputs.", "lm_head.")
_JSON_FILES = ("config", "generation_config", "tokenizer", "tokenizer_config", "adapter_config")
_ONLY_SOME_TAKE_EXPORTS = (
    "{} is an export, which generate, predict and evaluate take. Name the model that it came from."
)
_tokenizers: weakref.WeakKeyDictionary[nn.Module, GPT1Tokenizer] = weakref.WeakKeyDictionary()


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def input_device(model: Any) -> torch.device:
    """Where the weights are offloaded, Accelerate moves the inputs itself."""
    return torch.device("cpu") if model.device.type == "meta" else model.device


def is_name(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def locate(checkpoint: Any, flag: str = "--model") -> str:
    """Catch a mistyped folder here: transformers would take it for a Hub id."""
    name = os.fspath(checkpoint)
    path = Path(name).expanduser()
    if not name or (path.is_dir() and not any(path.glob("*config.json")) and not any(path.glob("checkpoint-*"))):
        raise FileNotFoundError(f"{flag}: {name!r} has no config.json, so it is not a checkpoint.")
    is_path = isinstance(checkpoint, os.PathLike) or name.startswith((".", "~", os.sep)) or name.count("/") > 1
    if not path.is_dir() and (is_path or path.exists()):
        raise FileNotFoundError(f"{flag}: there is no folder {name}.")
    return str(path) if path.is_dir() else name


def check_files(folder: Path) -> None:
    """Raise for a file of a checkpoint that was cut short. The libraries' errors do not say which it is."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.suffix == ".json" and path.stem in _JSON_FILES:
            read_json(path)
        elif path.suffix == ".safetensors" and path.name.startswith(("model", "adapter_model")):
            try:
                safe_open(path, "pt")
            except SafetensorError as error:
                raise ValueError(f"{path} is damaged: {error}") from error


@contextmanager
def naming_damage(checkpoint: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and not Path(checkpoint).exists():
            raise OSError(f"{checkpoint} is no folder, and could not be loaded from the Hub: {error}") from error
        check_files(Path(checkpoint))
        raise


def load_config(checkpoint: str, **overrides: Any) -> GPT1Config:
    if Path(checkpoint).is_dir() and not Path(checkpoint, "config.json").exists():
        raise FileNotFoundError(f"{checkpoint} has no config.json. Name a finished run, or one of its checkpoints.")
    with naming_damage(checkpoint):
        return GPT1Config.from_pretrained(checkpoint, **overrides)


def load_tokenizer(checkpoint: str, **overrides: Any) -> GPT1Tokenizer:
    try:
        with naming_damage(checkpoint):
            return GPT1Tokenizer.from_pretrained(checkpoint, **overrides)
    except OSError as error:  # transformers puts words of its own over the tokenizer's, which name the files
        context = (error.__cause__ or error).__context__
        raise context if isinstance(context, FileNotFoundError) else error from None


def load_weights(model_class: Any, checkpoint: str, new_head: bool = False, **options: Any) -> PreTrainedModel:
    """`from_pretrained`, with a word on what is amiss in place of its report. With `new_head` there need be none."""
    options["config"] = options.get("config") or load_config(checkpoint)
    with naming_damage(checkpoint), not_logging("transformers.modeling_utils", "LOAD REPORT"):
        model, report = model_class.from_pretrained(
            checkpoint, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    misfits = {name for name, *_ in report["mismatched_keys"]}
    absent = report["missing_keys"] | misfits
    if not new_head and any(name.startswith("classifier.") for name in absent):
        raise ValueError(f"{checkpoint} lacks the weights of the head that its config.json describes.")
    if misfits := {name for name in misfits if not name.startswith("classifier.")}:
        raise ValueError(f"{checkpoint}: the shape of {min(misfits)} is not the one that config.json describes.")
    if missing := [name for name in absent if not name.startswith("classifier.")]:
        raise lacking_weights(checkpoint, missing)
    if unused := sorted(name for name in report["unexpected_keys"] if not name.startswith(_HEAD_WEIGHTS)):
        logger.warning(f"{checkpoint} has {len(unused)} weight(s) that this model does not use: {_some(unused)}.")
    return model


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def adapter_base(checkpoint: str) -> str | None:
    """The model that a PEFT adapter goes on. None for a whole model."""
    with naming_damage(checkpoint):
        if Path(checkpoint, "model.safetensors").exists() or not (found := find_adapter_config_file(checkpoint)):
            return None
    if not (base := read_json(Path(found)).get("base_model_name_or_path")):
        raise ValueError(f"{found} names no base_model_name_or_path.")
    return locate(base, f"The base_model_name_or_path in {found}")


def add_adapter(model: PreTrainedModel, checkpoint: str) -> Any:
    with naming_damage(checkpoint):
        return import_extra("peft", f"The adapter {checkpoint}").PeftModel.from_pretrained(model, checkpoint)


def has_tokenizer(checkpoint: str) -> bool:
    try:
        return bool(load_tokenizer(checkpoint))
    except FileNotFoundError:
        return False


def unpack(loaded: Any) -> tuple[Any, GPT1Tokenizer]:
    """A model and its tokenizer, from a pair of them, a pipeline, or a model whose folder has the tokenizer."""
    model, tokenizer = loaded if isinstance(loaded, tuple) and len(loaded) == 2 else (loaded, None)
    if not isinstance(model, nn.Module):
        model, tokenizer = getattr(loaded, "model", None), getattr(loaded, "tokenizer", None)
    if not isinstance(getattr(model, "config", None), GPT1Config):
        raise TypeError(
            f"model takes a folder, a Hub id or a GPT-1 model of this package, not {type(loaded).__name__}."
        )
    if tokenizer is None:
        if not model.name_or_path:
            raise ValueError("This model was not loaded from a folder with a tokenizer. Pass (model, tokenizer).")
        if model not in _tokenizers:
            _tokenizers[model] = load_tokenizer(model.name_or_path)
        tokenizer = _tokenizers[model]
    return model, tokenizer


def load_language_model(model: Model, takes_exports: bool = False) -> tuple[GPT1ForCausalLM, GPT1Tokenizer]:
    """Any checkpoint holds one: a task head's output layer is its embeddings too."""
    if is_name(model) and is_export(name := locate(model)):
        if not takes_exports:
            raise ValueError(_ONLY_SOME_TAKE_EXPORTS.format(name))
        if not (engine := open_export(name)).can_generate():
            raise ValueError(f"{name} holds a task head alone. To generate, export with --format ctranslate2.")
        return engine, load_tokenizer(name, task_tokens=False)  # type: ignore[return-value]
    if not is_name(model):
        loaded, tokenizer = unpack(model)
        if not loaded.can_generate():
            raise TypeError(f"This needs a GPT1ForCausalLM or a folder, not a {type(loaded).__name__}.")
        return loaded, tokenizer
    base = adapter_base(name := locate(model))
    loaded = load_weights(GPT1ForCausalLM, base or name)
    if base:
        loaded = add_adapter(loaded, name)
        if loaded.active_peft_config.is_prompt_learning:
            raise ValueError(f"{name} is a learnt prompt, which these commands would leave out. Use PEFT's own calls.")
        loaded = loaded.get_base_model()
    return loaded.to(best_device()), load_tokenizer(
        base if base and not has_tokenizer(name) else name, task_tokens=False
    )


@contextmanager
def as_checkpoint(model: Model, flag: str = "--model") -> Iterator[str]:
    """The name of a whole model, for work that changes it. A loaded one is saved for the while, and stays as it is."""
    if is_name(model):
        if is_export(name := locate(model, flag)):
            raise ValueError(_ONLY_SOME_TAKE_EXPORTS.format(name))
        if adapter_base(name):
            raise ValueError(f"{name} is a PEFT adapter. Merge it with merge_and_unload(), and save the result.")
        yield name
        return
    loaded, tokenizer = unpack(model)
    if hasattr(loaded, "peft_config"):
        raise ValueError("The model has a PEFT adapter. Merge it first, with merge_and_unload().")
    with tempfile.TemporaryDirectory() as folder:
        loaded.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        yield folder


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """No dropout for the while. Each module then has its own mode again."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
