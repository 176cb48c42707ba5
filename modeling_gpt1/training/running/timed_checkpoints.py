"""Saves checkpoints by the time spent, so that a short run writes none and a long epoch gets several.

Trainer can only keep a best model that it has saved as a whole checkpoint, which is three times the size of the
weights. Here the best weights wait in memory, and reach the disk only when a checkpoint needs them for resuming.
"""

from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ...runs.checkpoints import begin_temporary, checkpoint_path
from ..callbacks.preemption import SaveOnSigterm, ends_epoch, in_any_process
from ..trainer import GPT1Trainer
from .checkpointing import complete_adapter

SECONDS_BETWEEN_CHECKPOINTS = 5 * 60


class BestWeights(TrainerCallback):
    """Copies the weights of the best validated model to the CPU, and gives them back when training ends.

    Args:
        load_checkpoint: Gives the model the weights in a folder.
    """

    def __init__(self, trainer: GPT1Trainer, folder: Path, load_checkpoint: Callable[[str], None]) -> None:
        self.trainer = trainer
        self.folder = folder
        self.load_checkpoint = load_checkpoint
        self.copies: list[Tensor] = []
        self.copied_step: int | None = None
        self.saved_step: int | None = None  # The latest checkpoint is of this update.

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.saved_step = state.global_step

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.saved_step = state.global_step
        self._forget_copies()  # The best weights are on the disk now.

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # This model may be better than the saved one, which Trainer would load at the end. Each save sets it again.
        state.best_model_checkpoint = None

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # Copying waits until the weights are about to change, so the last model is never copied.
        is_best = state.best_global_step == state.global_step
        if is_best and self.saved_step != state.global_step:
            self._forget_copies()
            self.copies = [weight.detach().to("cpu", copy=True) for weight in self._trained_weights()]
            self.copied_step = state.global_step

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        best_step = state.best_global_step
        trainer_has_loaded_best = state.best_model_checkpoint is not None
        if best_step is None or trainer_has_loaded_best:
            return

        state.best_model_checkpoint = str(checkpoint_path(self.folder, best_step))
        if best_step == self.copied_step:
            self._swap_with_copies()
        elif best_step != state.global_step:
            self.load_checkpoint(state.best_model_checkpoint)
        self._forget_copies()

    def write(self) -> None:
        """Save the copied weights, if any, as a checkpoint that has no optimizer."""
        if self.copied_step is None:
            return
        checkpoint = checkpoint_path(self.folder, self.copied_step)
        begin_temporary(checkpoint)
        self._swap_with_copies()
        self.trainer.save_model_locally(str(checkpoint))
        self._swap_with_copies()
        complete_adapter(checkpoint, self.trainer.model)

    def _trained_weights(self) -> list[nn.Parameter]:
        return [weight for weight in self.trainer.model.parameters() if weight.requires_grad]

    @torch.no_grad()
    def _swap_with_copies(self) -> None:
        """Exchange the values in place, because the optimizer and any CUDA graphs point at the model's tensors."""
        for index, weight in enumerate(self._trained_weights()):
            current = weight.to("cpu", copy=True)
            weight.copy_(self.copies[index])
            self.copies[index] = current

    def _forget_copies(self) -> None:
        self.copies = []
        self.copied_step = None


class SaveByTime(TrainerCallback):
    """Overrules the save strategy: it saves every few minutes and on SIGTERM. It must be the last callback.

    Args:
        best_weights: Without it, a run that keeps its best model must save every model that it validates.
    """

    def __init__(
        self, trainer: GPT1Trainer, folder: Path, sigterm: SaveOnSigterm, best_weights: BestWeights | None
    ) -> None:
        self.accelerator = trainer.accelerator
        self.folder = folder
        self.sigterm = sigterm
        self.best_weights = best_weights

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._restart_timer(state)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._restart_timer(state)

    # The last of these three events that an update has decides, so that its validation is never lost.

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save = False
        if not control.should_evaluate and not ends_epoch(state, control) and self._is_due(state):
            self._request_checkpoint(args, state, control)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save = False
        if not control.should_evaluate and self._is_due(state):
            self._request_checkpoint(args, state, control)

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        needs_every_model = args.load_best_model_at_end and self.best_weights is None and state.global_step > 0
        if self._is_due(state) or needs_every_model:
            self._request_checkpoint(args, state, control)

    def _restart_timer(self, state: TrainerState) -> None:
        self.saved_step = state.global_step
        self.saved_time = monotonic()

    def _is_due(self, state: TrainerState) -> bool:
        """Tell whether to save now. All processes get the same answer, although their clocks differ."""
        if state.global_step == self.saved_step:
            return False
        is_late = monotonic() - self.saved_time >= SECONDS_BETWEEN_CHECKPOINTS
        must_save = in_any_process(self.accelerator, is_late or self.sigterm.got_signal)
        if must_save:
            self.sigterm.agree_on_stopping()
        return must_save

    def _request_checkpoint(self, args: TrainingArguments, state: TrainerState, control: TrainerControl) -> None:
        """Have Trainer save next. The best weights go first, so that no complete checkpoint is ever without them."""
        if args.should_save:
            begin_temporary(checkpoint_path(self.folder, state.global_step))
            if self.best_weights is not None:
                self.best_weights.write()
        self.accelerator.wait_for_everyone()
        control.should_log = True  # `StopOnNaN` reads the log.
        control.should_save = True
