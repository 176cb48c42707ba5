"""The model behind the page, which is loaded once and answers one request at a time."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers.utils import find_adapter_config_file

from ..inference.head import Head
from ..loading.adapters import adapter_base
from ..loading.exports import is_export
from ..loading.models import Model, load_head, load_language_model
from ..loading.names import is_name, locate
from ..loading.pretrained import load_config, saved_head_class
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.files import read_json
from ..support.interface import refuse

# These come from a user's input or machine, and are shown on the page. Any other error is a bug.
_USER_ERRORS = (ValueError, OSError, FloatingPointError, MemoryError, torch.OutOfMemoryError)
_HEADS_FOR_WORDS = ("GPT1ForTokenClassification", "GPT1ForQuestionAnswering")


@dataclass(frozen=True)
class ServedModel:
    """A loaded model.

    Args:
        pair: The model and its tokenizer, as the public functions take them.
        head: What a fine-tuned model reads and answers. A language model has none.
    """

    pair: tuple[Any, GPT1Tokenizer]
    head: Head | None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def load(cls, source: Model, transform: str | None = None) -> "ServedModel":
        """Load a model with its task head if it has one, and otherwise as a language model."""
        if not is_name(source) or is_export(locate(source)):
            model, tokenizer = load_head(source)  # This opens an export or unpacks an object, of either kind.
            has_head = not model.can_generate()
            source = (model, tokenizer)
        else:
            has_head = _saved_with_head(locate(source))

        if has_head:
            head = Head.load(source, transform)
            return cls((head.model, head.tokenizer), head)
        refuse("does not apply to a language model", transform=transform)
        return cls(load_language_model(source), head=None)

    @contextmanager
    def answering(self) -> Iterator[list[str]]:
        """Wait until the model is free, and yield a list that gathers the warnings and the error of a request."""
        package_logger = logging.getLogger("modeling_gpt1")
        handler = _WarningList()
        with self._lock:
            package_logger.addHandler(handler)
            try:
                yield handler.messages
            except _USER_ERRORS as error:
                handler.messages.append(str(error) or type(error).__name__)
            finally:
                package_logger.removeHandler(handler)


class _WarningList(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _saved_with_head(checkpoint: str) -> bool:
    """Tell whether a checkpoint or an adapter is for classifying, scoring or choosing."""
    if base := adapter_base(checkpoint):
        adapter_config = read_json(Path(find_adapter_config_file(checkpoint)))
        if task_type := adapter_config.get("task_type"):
            return task_type != "CAUSAL_LM"
        saves_head = "classifier" in (adapter_config.get("modules_to_save") or [])
        return saves_head or _saved_with_head(base)

    config = load_config(checkpoint)
    if config.architectures and config.architectures[0] in _HEADS_FOR_WORDS:
        raise ValueError(f"{checkpoint} is a {config.architectures[0]}, which the page cannot show.")
    return saved_head_class(config) is not None
