"""The model behind the page, which is loaded once and answers one request at a time."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from ..inference.head import Head
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.models import Model, kind_of, load_language_model
from ..support.interface import refuse

# These come from a user's input or machine, and are shown on the page. Any other error is a bug.
_USER_ERRORS = (ValueError, OSError, FloatingPointError, MemoryError, torch.OutOfMemoryError)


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
        kind = kind_of(source)
        if kind in ("tagger", "span finder"):
            raise ValueError(f"The model is a {kind}, which the page cannot show.")
        if kind != "language model":
            head = Head.load(source, transform)
            return cls((head.model, head.tokenizer), head)
        refuse("does not apply to a language model", transform=transform)
        return cls(load_language_model(source, takes_exports=True), head=None)

    @contextmanager
    def answering(self) -> Iterator[list[str]]:
        """Wait until the model is free, and yield a list that gathers the warnings and the error of a request."""
        with self._lock, gathering_messages() as messages:
            yield messages


@contextmanager
def gathering_messages() -> Iterator[list[str]]:
    """Yield a list that gathers this thread's warnings, and an error that the user's input has caused."""
    package_logger = logging.getLogger("modeling_gpt1")
    handler = _WarningList()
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
        self.thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:  # Another visitor's request may be running too.
            self.messages.append(record.getMessage())
