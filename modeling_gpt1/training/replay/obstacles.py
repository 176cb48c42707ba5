"""Finds what rules replay out.

A replay runs no Python. So only code that is known to have no effect besides its kernels is recorded.
"""

from typing import Any

from torch import nn
from torch.autograd.graph import get_gradient_edge
from torch.utils.data import IterableDataset

from ...fast.plainness import has_hooks, has_tensor_hooks, why_not_plain
from ...integration.models import GPT1TaskModel

_PACKAGE = __name__.partition(".")[0]
# These methods of a trainer run within a step, or could change a batch after it was planned.
_STEP_METHODS = (
    "get_batch_samples",
    "training_step",
    "_prepare_inputs",
    "compute_loss_context_manager",
    "compute_loss",
)


def has_task_head(model: nn.Module) -> bool:
    return any(isinstance(module, GPT1TaskModel) for module in model.modules())


def find_obstacle(trainer: Any) -> str | None:
    """Return why this trainer's steps cannot be replayed, or None if they can."""
    if not has_task_head(trainer.model):
        return "the model has no sequence or multiple-choice head"
    return _in_trainer(trainer) or _in_config(trainer.model.config) or _in_model(trainer.model)


def _in_trainer(trainer: Any) -> str | None:
    args = trainer.args
    if args.world_size > 1 or args.n_gpu > 1 or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        return "training is distributed"
    for setting in ("torch_compile", "torch_empty_cache_steps"):
        if getattr(args, setting):
            return f"{setting} is set"
    if isinstance(trainer.train_dataset, IterableDataset) or trainer.accelerator.dispatch_batches:
        return "the batches are streamed"  # Accelerate would cut up their plans.

    for name in _STEP_METHODS:
        if not _comes_from(getattr(trainer, name), _PACKAGE, "transformers"):
            return f"the trainer has its own {name}"
    if trainer.compute_loss_func is not None and not _comes_from(trainer.compute_loss_func, _PACKAGE):
        return "the trainer has its own compute_loss_func"
    return None


def _in_config(config: Any) -> str | None:
    if config.lstm_size:
        return "the model is an LSTM"
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"attention is {config._attn_implementation}"
    needs_rows = config.output_hidden_states or config.output_attentions or not getattr(config, "is_causal", True)
    if config.packing is False or needs_rows:
        return "the config rules out packing"
    return None


def _in_model(model: nn.Module) -> str | None:
    if reason := why_not_plain(model, allows_lora=True, may_be_wrapped=True):
        return reason
    if any(getattr(module, "gradient_checkpointing", False) for module in model.modules()):
        return "gradient checkpointing is on"
    parameters = list(model.parameters())
    if any(has_tensor_hooks(parameter) for parameter in parameters):
        return "a parameter has a hook"
    if any(_is_in_a_kept_graph(parameter) for parameter in parameters if parameter.requires_grad):
        return "an earlier output of the model is still kept, with its gradient's graph (`del` it first)"
    devices = {parameter.device for parameter in parameters}
    trained_dtypes = {parameter.dtype for parameter in parameters if parameter.requires_grad}
    if len(devices) > 1 or len(trained_dtypes) > 1:
        return "the parameters differ in device or precision"
    return None


def _is_in_a_kept_graph(parameter: nn.Parameter) -> bool:
    """Tell whether the node that adds up the gradient outlives our look at it. It would stay on its old stream."""

    def notes_on_node() -> Any:
        return get_gradient_edge(parameter).node.metadata

    notes_on_node()["was_seen"] = True
    return "was_seen" in notes_on_node()


def _comes_from(code: Any, *packages: str) -> bool:
    module = getattr(code, "__module__", None) or ""
    return module.partition(".")[0] in packages


class ModelWatch:
    """Notices when a callback changes something that a graph has built in. It is fast enough for every step."""

    def __init__(self, model: Any) -> None:
        self.config = model.config
        self.modules = list(model.modules())
        self.parameters = list(model.parameters())
        self._dropouts = [module for module in self.modules if isinstance(module, nn.Dropout)]
        self._seen = self._look()

    def has_changed(self) -> bool:
        """Tell whether the model has changed since the last call."""
        earlier = self._seen
        self._seen = self._look()
        return self._seen != earlier

    def _look(self) -> tuple[Any, ...]:
        return (
            [(x.data_ptr(), x.requires_grad, has_tensor_hooks(x)) for x in self.parameters],
            [has_hooks(module) for module in self.modules],
            [dropout.p for dropout in self._dropouts],
            self.config.lm_loss_weight,
        )
