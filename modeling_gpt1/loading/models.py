"""Opens what a user passes as `model`: a folder, a Hub id, a PEFT adapter, an export, or a loaded object.

The ways in are `load_language_model` to write or score text, `load_head` to predict, and
`as_checkpoint` for work that changes or copies the weights.
"""

import copy
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import nn

from ..integration.config import GPT1Config
from ..integration.models import GPT1ForCausalLM
from ..integration.tokenizer import GPT1Tokenizer
from .adapters import load_adapted_head, load_adapted_language_model
from .exports import is_export, open_export
from .kinds import Kind, adapter_base, kind_of_checkpoint, kind_of_model, saved_class
from .names import is_name, locate
from .pretrained import load_config, load_tokenizer, load_weights

Model: TypeAlias = str | os.PathLike[str] | nn.Module | tuple[nn.Module, GPT1Tokenizer]

# A loaded model that is passed again and again has its tokenizer read only once.
_tokenizers: weakref.WeakKeyDictionary[nn.Module, GPT1Tokenizer] = weakref.WeakKeyDictionary()


def load_language_model(source: Model, takes_exports: bool = False) -> tuple[Any, GPT1Tokenizer]:
    """Return a `GPT1ForCausalLM` or, with `takes_exports`, perhaps an `Engine`, and its tokenizer.

    A task head's checkpoint serves too, because the language model's output layer is tied to the embeddings.
    """
    if not is_name(source):
        model, tokenizer = _unpack(source)
        if not model.can_generate():
            raise TypeError(f"This needs a GPT1ForCausalLM or a folder, not a {type(model).__name__}.")
        return model, tokenizer

    name = locate(source)
    if not takes_exports:
        _refuse_export(name)
    if is_export(name):
        engine = open_export(name)
        if not engine.can_generate():
            raise ValueError(f"{name} holds only a task head. To generate, export with --format ctranslate2.")
        return engine, load_tokenizer(name, task_tokens=False)

    if base := adapter_base(name):
        model, tokenizer = load_adapted_language_model(name, base)
    else:
        model = load_weights(GPT1ForCausalLM, name)
        tokenizer = load_tokenizer(name, task_tokens=False)
    return model.to(best_device()), tokenizer


def load_head(source: Model, transform: str | None = None) -> tuple[Any, GPT1Tokenizer]:
    """Return a fine-tuned model and its tokenizer. `transform` is for an adapter that records no head."""
    if not is_name(source):
        return _unpack(source)

    name = locate(source)
    if is_export(name):
        return open_export(name), load_tokenizer(name)

    if base := adapter_base(name):
        model, tokenizer = load_adapted_head(name, base, transform)
    elif kind_of_checkpoint(name) != "language model":
        model = load_weights(saved_class(load_config(name)), name)
        tokenizer = load_tokenizer(name)
    else:
        raise ValueError(
            f"{name} has no task head. Train one with `gpt1 finetune`, or bring one over with `gpt1 convert`."
        )
    return model.to(best_device()), tokenizer


def kind_of(source: Model) -> Kind:
    """Return the kind of model that a source holds."""
    return kind_of_checkpoint(locate(source)) if is_name(source) else kind_of_model(_unpack(source)[0])


@contextmanager
def as_checkpoint(source: Model, flag: str = "--model") -> Iterator[str]:
    """Yield the folder or Hub id of a whole model.

    A loaded model is saved to a temporary folder, so that the user's object stays as it is.
    """
    if is_name(source):
        name = locate(source, flag)
        _refuse_export(name)
        if adapter_base(name):
            raise ValueError(f"{name} is a PEFT adapter. Merge it with merge_and_unload(), and save that.")
        yield name
        return

    model, tokenizer = _unpack(source)
    if hasattr(model, "peft_config"):
        raise ValueError("The model has a PEFT adapter. Merge it first, with merge_and_unload().")
    # Each process has its own temporary folder, and transformers would save only in the first.
    model = copy.copy(model)
    model.should_save_on_this_rank = lambda is_main_process: True
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        yield folder


def _unpack(loaded: Any) -> tuple[Any, GPT1Tokenizer]:
    """Return the model and the tokenizer of a bare model, a (model, tokenizer) pair or a pipeline."""
    model: Any
    if isinstance(loaded, nn.Module):
        model = loaded
        tokenizer = None
    elif isinstance(loaded, tuple) and len(loaded) == 2:
        model, tokenizer = loaded
    else:
        model = getattr(loaded, "model", None)
        tokenizer = getattr(loaded, "tokenizer", None)

    if not isinstance(getattr(model, "config", None), GPT1Config):
        kind = type(loaded).__name__
        raise TypeError(f"model takes a folder, a Hub id or a GPT-1 model of this package, not {kind}.")
    if tokenizer is None:
        tokenizer = _tokenizer_saved_with(model)
    return model, tokenizer


def _tokenizer_saved_with(model: Any) -> GPT1Tokenizer:
    if not model.name_or_path:
        raise ValueError("This model has no folder to load a tokenizer from. Pass (model, tokenizer).")
    if model not in _tokenizers:
        _tokenizers[model] = load_tokenizer(model.name_or_path, **getattr(model, "location", {}))
    return _tokenizers[model]


def _refuse_export(name: str) -> None:
    if is_export(name):
        raise ValueError(
            f"{name} is an export, which only generate, predict, evaluate, explain and app take. "
            "Name the model that it came from."
        )


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
