"""Loads a PEFT adapter onto its base model, as a language model or as a task head."""

from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from ..data.transformations import TRANSFORMATIONS
from ..integration.config import GPT1Config
from ..integration.migrations import migrate_adapter_base
from ..integration.models import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification
from ..integration.tokenizer import GPT1Tokenizer
from ..support.extras import import_extra
from .damage import check_files, naming_damage
from .kinds import kind_of_class, saved_class
from .pretrained import has_tokenizer, load_config, load_tokenizer, load_weights


def load_adapted_language_model(adapter: str, base: str) -> tuple[GPT1ForCausalLM, GPT1Tokenizer]:
    """Load a language model with the adapter's layers inside it, and without PEFT's wrapper around it."""
    wrapped = _add_adapter(load_weights(GPT1ForCausalLM, base), adapter)
    if wrapped.active_peft_config.is_prompt_learning:
        raise ValueError(f"{adapter} is a learnt prompt, which would be ignored. Use PEFT's own calls.")
    tokenizer = load_tokenizer(adapter if has_tokenizer(adapter) else base, task_tokens=False)
    return wrapped.get_base_model(), tokenizer


def load_adapted_head(adapter: str, base: str, transform: str | None) -> tuple[Any, GPT1Tokenizer]:
    """Load a task head with its adapter.

    PEFT does not save the model's config. Unless one lies beside the adapter, the kind of head follows
    from the base model, the shape of the adapter's output layer, and `transform`.
    """
    peft = _import_peft(adapter)
    check_files(Path(adapter))
    config = load_config(adapter if Path(adapter, "config.json").exists() else base)
    base_has_head = _saved_head_class(load_config(base)) is not None

    num_outputs = _count_outputs(adapter)
    if num_outputs is None and not base_has_head:
        raise ValueError(
            f"The adapter {adapter} has no task head, and nor has {base}. Train it with task_type SEQ_CLS."
        )
    if peft.PeftConfig.from_pretrained(adapter).task_type not in (None, "SEQ_CLS"):
        raise ValueError(f"The adapter {adapter} is not for whole texts: its task_type is not SEQ_CLS.")
    if num_outputs is not None:
        _resize_head(config, num_outputs)

    head_class = _saved_head_class(config)
    transformation = TRANSFORMATIONS.get(config.transform or transform or "")
    if head_class is None and transformation is not None:
        head_class = transformation.head
        config.symmetric = transformation.symmetric
    if head_class is None and num_outputs == 1:
        raise ValueError(f"The adapter {adapter} may score a text, a pair or a choice. Pass --transform.")

    if has_tokenizer(adapter):
        tokenizer = load_tokenizer(adapter)
        migrate_adapter_base(config, tokenizer)
    elif base_has_head:
        tokenizer = load_tokenizer(base)
    else:
        tokenizer = load_tokenizer(base, task_tokens=True)

    model = load_weights(
        head_class or GPT1ForSequenceClassification, base, new_head=num_outputs is not None, config=config
    )
    return _add_adapter(model, adapter), tokenizer


def _saved_head_class(config: GPT1Config) -> Any:
    model_class = saved_class(config)
    return model_class if kind_of_class(model_class) in ("classifier", "multiple choice") else None


def _import_peft(adapter: str) -> Any:
    return import_extra("peft", f"The adapter {adapter}")


def _add_adapter(model: PreTrainedModel, adapter: str) -> Any:
    with naming_damage(adapter):
        return _import_peft(adapter).PeftModel.from_pretrained(model, adapter)


def _count_outputs(adapter: str) -> int | None:
    """Count the outputs of the adapter's own task head. Return None if it has no head."""
    for name, weight in _import_peft(adapter).load_peft_weights(adapter, "cpu").items():
        if name.endswith("classifier.weight"):
            return len(weight)
    return None


def _resize_head(config: GPT1Config, num_outputs: int) -> None:
    """Give a config this many outputs. If it had another number, forget the head that it described."""
    described = 1 if _saved_head_class(config) is GPT1ForMultipleChoice else config.num_labels
    if described != num_outputs:
        config.architectures = None
        config.problem_type = None
        config.transform = None
        config.input_columns = None
        config.num_labels = num_outputs
