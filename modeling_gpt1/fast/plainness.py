"""Says whether a module is plain. Only then may a fast path change what its layers are called with, or skip them.

torch has no public way to list a module's hooks, so this is the one file that reads its private tables.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

PLAIN_TENSORS = (Tensor, nn.Parameter)  # Quantized and sharded tensors are subclasses.

_PACKAGE = __name__.partition(".")[0]
_TORCH_LAYERS = (nn.Linear, nn.Embedding, nn.LayerNorm, nn.Dropout, nn.Identity)
_TORCH_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.ParameterDict)
# LoRA's layers work on each token alone, and launch kernels and nothing else.
_LORA_CODE = ("peft.peft_model", "peft.tuners.lora.model", "peft.tuners.lora.layer", "peft.utils.other")
# transformers leaves hooks of its own on a model, for hidden states and gradient checkpointing. They suit any layout.
_HARMLESS_HOOK_CODE = ("transformers.utils.output_capturing", "transformers.modeling_utils")


def is_plain(module: nn.Module, allows_lora: bool = False) -> bool:
    """Return whether a module holds only our layers and torch's, with no hook, adapter or quantizer."""
    return why_not_plain(module, allows_lora) is None


def why_not_plain(module: nn.Module, allows_lora: bool = False, may_be_wrapped: bool = False) -> str | None:
    """Name the first thing that makes a module other than plain.

    Args:
        may_be_wrapped: Allow the module itself a replaced `forward`, as Accelerate gives it for autocast.
    """
    for name, part in module.named_modules():
        has_own_forward = "forward" in vars(part) and not (may_be_wrapped and part is module)
        if has_own_forward or not _is_known(type(part), allows_lora):
            return f"{name or 'the model'} runs code of its own"
        if has_hooks(part):
            return f"{name or 'the model'} has a hook"
        for parameter in part._parameters.values():
            if parameter is not None and type(parameter) not in PLAIN_TENSORS:
                return "the model is quantized or sharded"
    return None


def _is_known(module_class: type[nn.Module], allows_lora: bool) -> bool:
    is_torchs = module_class in _TORCH_LAYERS or module_class in _TORCH_CONTAINERS
    is_ours = module_class.__module__.partition(".")[0] == _PACKAGE
    return is_torchs or is_ours or (allows_lora and module_class.__module__ in _LORA_CODE)


def has_hooks(module: nn.Module) -> bool:
    """Return whether a call of this module runs a user's hook, whether its own or one for all modules."""
    shared = nn.modules.module
    return bool(
        module._forward_pre_hooks
        or (module._forward_hooks and not all(map(_is_harmless, module._forward_hooks.values())))
        or module._backward_pre_hooks
        or module._backward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_forward_hooks
        or shared._global_backward_pre_hooks
        or shared._global_backward_hooks
    )


def are_unobserved(modules: list[nn.Module]) -> bool:
    """Return whether calling these modules runs their classes' `forward` and nothing else, not even a harmless hook."""
    return not any(each._forward_hooks or "forward" in vars(each) or has_hooks(each) for each in modules)


def _is_harmless(hook: Callable[..., Any]) -> bool:
    return getattr(getattr(hook, "func", hook), "__module__", None) in _HARMLESS_HOOK_CODE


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
