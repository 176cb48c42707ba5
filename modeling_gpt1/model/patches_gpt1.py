"""What the model changes or reads inside other libraries, where they have no public hook.

tests/model/test_patches.py fails when a library changes what one of these relies on.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from torch import nn
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from .migration_gpt1 import LINEAR_NAMES, NORM_NAMES


def register_causal_lm(class_name: str) -> None:
    """List a class among transformers' language models.

    With label smoothing, Trainer shifts the labels only for the classes in this table, to which
    `AutoModelForCausalLM.register` adds nothing.
    """
    table = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if class_name in table.values():
        return
    key = f"gpt1-{class_name}" if "gpt1" in table else "gpt1"  # A user's subclass needs a key of its own.
    table[key] = class_name


@functools.cache
def register_peft_defaults() -> None:
    """Make each PEFT method adapt, by default, the layers that it adapts in GPT-2."""
    try:
        # An import statement would make transformers require PEFT of everyone who loads this as remote code.
        constants = importlib.import_module("peft.utils.constants")
    except (ImportError, RuntimeError):  # PEFT is missing, or does not suit this release of transformers.
        return

    our_names = LINEAR_NAMES | NORM_NAMES  # GPT-2 names its layers as `OpenAIGPTModel` does.
    for table_name, table in vars(constants).items():
        if table_name.endswith("_MODULES_MAPPING") and "gpt2" in table:
            gpt2_suffixes = tuple(table["gpt2"])
            table["gpt1"] = [ours for theirs, ours in our_names.items() if theirs.endswith(gpt2_suffixes)]


def has_hooks(module: nn.Module) -> bool:
    """Return whether a call of this module runs any hook, whether its own or one for all modules."""
    shared = nn.modules.module
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_forward_hooks
        or shared._global_backward_pre_hooks
        or shared._global_backward_hooks
    )


def has_tensor_hooks(parameter: nn.Parameter) -> bool:
    """Return whether the backward pass runs a hook when it reaches this parameter."""
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def replicas_own_hooks(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Give each replica of `nn.DataParallel` its own table of forward hooks before `forward` runs.

    Replicas share one table, and transformers adds hooks to each replica to record its hidden states.
    So every state would be returned several times.
    """

    @functools.wraps(forward)
    def wrapper(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if getattr(self, "_is_replica", False):
            for module in self.modules():
                if hasattr(module, "_forward_hooks"):
                    module._forward_hooks = module._forward_hooks.copy()
        return forward(self, *args, **kwargs)

    return wrapper
