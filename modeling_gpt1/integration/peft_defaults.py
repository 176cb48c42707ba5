"""Makes each PEFT method adapt, by default, the layers that it adapts in GPT-2."""

import functools
import sys
from types import ModuleType

from .migrations import LINEAR_NAMES, NORM_NAMES


def register_peft_defaults() -> None:
    """Add GPT-1 to PEFT's tables, if the program uses PEFT. Importing it for everyone would take seconds."""
    constants = sys.modules.get("peft.utils.constants")
    if constants is not None:
        _add_to_tables(constants)


@functools.cache
def _add_to_tables(constants: ModuleType) -> None:
    our_names = LINEAR_NAMES | NORM_NAMES  # GPT-2 names its layers as `OpenAIGPTModel` does.
    for table_name, table in vars(constants).items():
        if table_name.endswith("_MODULES_MAPPING") and "gpt2" in table:
            gpt2_suffixes = tuple(table["gpt2"])
            table["gpt1"] = [ours for theirs, ours in our_names.items() if theirs.endswith(gpt2_suffixes)]
