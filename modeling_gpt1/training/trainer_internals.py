"""Works around the faults of `Trainer` for which it has no public hook.

Whatever relies on Trainer's private methods belongs in this file.
tests/training/test_trainer_internals.py fails when a release of transformers changes one of them.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer, TrainerCallback

from ..support.quiet import no_warnings_from


class PatchedTrainer(Trainer):
    """Saves and resumes a model correctly, on any hardware and under any sharding."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.args.world_size > 1 and self.args.device.type == "cpu":
            _allow_loading_onto_numbered_cpus()

    def add_callback_first(self, callback: TrainerCallback) -> None:
        """Add a callback that runs before all others, including those that report to trackers."""
        self.callback_handler.callbacks.insert(0, callback)

    def resume_quietly(self, checkpoint: Path) -> Any:
        """Train on from a checkpoint, without Trainer's warnings that its folder or its intervals have changed.

        They are held back until training begins, for a caller that corrects the resumed state itself.
        """
        with ExitStack() as quiet:
            quiet.enter_context(no_warnings_from("transformers.trainer", "transformers.trainer_utils"))
            self.add_callback(_OnTrainBegin(quiet.close))
            return self.train(resume_from_checkpoint=str(checkpoint))

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save an ordinary model. With FSDP's sharded state dicts, Trainer would write nothing."""
        if self.is_fsdp_enabled and not _saves_full_state_dict(self):
            weights = self.accelerator.get_state_dict(self.model)  # Every process must help to gather them.
            if self.args.should_save:
                self._save(output_dir, weights)
        super().save_model(output_dir, _internal_call)

    def save_model_locally(self, output_dir: str) -> None:
        """Save the model without pushing it to the Hub, even under `push_to_hub`."""
        self.save_model(output_dir, _internal_call=True)

    def unshard(self, model: nn.Module) -> None:
        """Evaluate and save this whole model from now on, in place of the sharded one that was trained."""
        self.is_fsdp_enabled = False
        self.is_deepspeed_enabled = False
        self.model = self.accelerator.prepare_model(model, device_placement=True, evaluation_mode=True)
        self.model_wrapped = self.model

    def flat_gradient(self) -> Tensor | None:
        """Return one tensor that holds all gradients, if a subclass keeps them so."""
        return None

    def _clip_grad_norm(self, model: nn.Module) -> Any:
        """Clip a flat gradient as one tensor, which takes the host far less time than visiting each parameter."""
        gradient = self.flat_gradient()
        if gradient is None:
            return super()._clip_grad_norm(model)
        holder = gradient.detach()  # Clipping reads nothing of it but its `grad`.
        holder.grad = gradient
        return self.accelerator.clip_grad_norm_([holder], self.args.max_grad_norm)

    def _load_scaler(self, checkpoint: str | None) -> None:
        """Let a run that began in fp16 resume in another precision, which has no gradient scaler."""
        if self.accelerator.scaler is not None:
            super()._load_scaler(checkpoint)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Restore Adam's moments under FSDP2, which older releases of Accelerate silently drop."""
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None or not self.accelerator.is_fsdp2:
            return
        shards = Path(checkpoint, "optimizer_0")
        if shards.is_dir():
            _load_sharded_optimizer(self.model, self.optimizer.optimizer, shards)


class _OnTrainBegin(TrainerCallback):
    def __init__(self, call: Callable[[], None]) -> None:
        self.call = call

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.call()


def _saves_full_state_dict(trainer: Trainer) -> bool:
    return trainer.accelerator.state.fsdp_plugin.state_dict_type.name == "FULL_STATE_DICT"


def _load_sharded_optimizer(model: nn.Module, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    # These modules are slow to import, and some builds of torch lack them.
    from torch.distributed.checkpoint import load
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

    state = {"optimizer": get_optimizer_state_dict(model, optimizer)}
    load(state, checkpoint_id=folder)
    set_optimizer_state_dict(model, optimizer, state["optimizer"])


@functools.cache
def _allow_loading_onto_numbered_cpus() -> None:
    """Teach `torch.load` the device "cpu:0", onto which an older Trainer resumes CPU processes."""

    def restore(storage: Any, location: str) -> Any:
        return storage if location.startswith("cpu:") else None

    torch.serialization.register_package(priority=99, tagger=lambda storage: None, deserializer=restore)
