"""Imports the training code on a machine that has only torch, transformers and accelerate.

Its folders also import the libraries that read tables and score predictions, which training on random rows never
calls. While they do, an empty placeholder stands in for each of those that is not installed.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any
from unittest.mock import MagicMock

# transformers must look for its optional libraries before there are placeholders to find.
from transformers import Trainer

_LIBRARIES = ("chardet", "datasets", "evaluate", "matplotlib", "openpyxl", "pandas", "pyarrow", "scipy", "sklearn")
MISSING = [name for name in _LIBRARIES if find_spec(name) is None]


class _Placeholders:
    """An importer that answers for the missing libraries and their submodules."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _is_missing(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        return MagicMock(__path__=[])

    def exec_module(self, module: Any) -> None:
        """Do nothing, because a placeholder has no code."""


def _is_missing(module_name: str) -> bool:
    return module_name.partition(".")[0] in MISSING


@contextmanager
def _placeholders() -> Iterator[None]:
    # None in `sys.modules` blocks a library, so such entries are set aside.
    blocked = {name: sys.modules.pop(name) for name in MISSING if name in sys.modules}
    importer: Any = _Placeholders()
    sys.meta_path.insert(0, importer)
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        for name in list(filter(_is_missing, sys.modules)):
            del sys.modules[name]
        sys.modules.update(blocked)


with _placeholders():
    from datasets import Dataset

    from modeling_gpt1.data import collate_blocks
    from modeling_gpt1.data.collators import PaddingCollator
    from modeling_gpt1.data.encoders import count_tokens
    from modeling_gpt1.training import FinetuningArguments, GPT1Trainer, PretrainingArguments
    from modeling_gpt1.training.batch_size import tokens_that_fit
    from modeling_gpt1.training.replay import PlanningCollator, cuda


__all__ = [
    "MISSING",
    "Dataset",
    "FinetuningArguments",
    "GPT1Trainer",
    "PaddingCollator",
    "PlanningCollator",
    "PretrainingArguments",
    "Trainer",
    "collate_blocks",
    "count_tokens",
    "cuda",
    "tokens_that_fit",
]
