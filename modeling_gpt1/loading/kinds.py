"""Works out what kind of model a user has passed, without loading its weights."""

from pathlib import Path
from typing import Any, Literal

from torch import nn
from transformers import GenerationMixin
from transformers.utils import find_adapter_config_file

from ..integration.config import GPT1Config
from ..integration.models import (
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForTokenClassification,
    GPT1Model,
    GPT1PreTrainedModel,
    find_model_class,
)
from ..support.files import read_json
from .damage import naming_damage
from .engines import CONFIG_FILE, Engine
from .exports import is_export
from .names import locate
from .pretrained import load_config

Kind = Literal["language model", "classifier", "multiple choice", "tagger", "span finder"]

# Any other class, such as a user's own head, is a classifier: it gives logits for a whole text.
_KINDS: dict[type, Kind] = {
    GPT1Model: "language model",
    GenerationMixin: "language model",
    GPT1ForMultipleChoice: "multiple choice",
    GPT1ForTokenClassification: "tagger",
    GPT1ForQuestionAnswering: "span finder",
}


def kind_of_model(model: nn.Module) -> Kind:
    """Return the kind of a loaded model, which may be an export or have PEFT's wrapper."""
    if isinstance(model, Engine):
        return kind_of_class(saved_class(model.config))
    return kind_of_class(next(type(each) for each in model.modules() if isinstance(each, GPT1PreTrainedModel)))


def kind_of_checkpoint(name: str) -> Kind:
    """Return the kind of a folder or a Hub id. An adapter with any head counts as a classifier until it is loaded."""
    if is_export(name):
        return kind_of_class(saved_class(GPT1Config.from_json_file(Path(name, CONFIG_FILE))))
    base = adapter_base(name)
    if base is None:
        return kind_of_class(saved_class(load_config(name)))
    adapter = read_json(Path(find_adapter_config_file(name)))
    if adapter.get("task_type"):
        return "language model" if adapter["task_type"] == "CAUSAL_LM" else "classifier"
    saves_head = any(layer.endswith("classifier") for layer in adapter.get("modules_to_save") or [])
    return "classifier" if saves_head else kind_of_checkpoint(base)


def kind_of_class(model_class: type) -> Kind:
    return next((kind for base, kind in _KINDS.items() if issubclass(model_class, base)), "classifier")


def saved_class(config: GPT1Config) -> Any:
    """Return the class that saved a config."""
    name, *_ = config.architectures or ["GPT1Model"]
    model_class = find_model_class(name)
    if model_class is None:
        raise ValueError(
            f"The model is a {name}, which is not one of this package's classes. "
            "In Python, define or import that class, and then call the function."
        )
    return model_class


def adapter_base(checkpoint: str) -> str | None:
    """Return the name of the model that an adapter was trained on, or None for a whole model."""
    if Path(checkpoint, "model.safetensors").exists():
        return None
    with naming_damage(checkpoint):
        config_file = find_adapter_config_file(checkpoint)
    if not config_file:
        return None
    base = read_json(Path(config_file)).get("base_model_name_or_path")
    if not base:
        raise ValueError(f"{config_file} names no base_model_name_or_path.")
    return locate(base, f"The base_model_name_or_path in {config_file}")
