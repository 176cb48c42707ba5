"""Saves a checkpoint when a scheduler sends SIGTERM, and then ends the process."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from accelerate import Accelerator
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

logger = logging.getLogger(__name__)

_EXIT_STATUS = 128 + signal.SIGTERM  # A shell reports this for a process that SIGTERM has killed.


class SaveOnSigterm(TrainerCallback):
    """Stops all processes after the same update, whichever of them got the signal.

    With Trainer's `enable_jit_checkpoint`, each process decides alone, and returns as if the run had
    finished.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.accelerator = trainer.accelerator
        self.saved_step: int | None = None
        self.got_signal = False  # In this process.
        self.is_stopping = False  # All processes agree on this.

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Catch SIGTERM while the block runs."""
        # Only the main thread may handle signals.
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous_handler = signal.signal(signal.SIGTERM, self._note_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous_handler or signal.SIG_DFL)
        if self.got_signal:  # It came after the last update.
            raise SystemExit(_EXIT_STATUS)

    def agree_on_stopping(self) -> None:
        """Set `is_stopping` if any process has got the signal. All processes must call this together."""
        if not self.is_stopping:
            self.is_stopping = in_any_process(self.accelerator, self.got_signal)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # An epoch's last update is left to `on_epoch_end`. Stopping here would lose the epoch's validation.
        if not ends_epoch(state, control):
            self._save_if_signalled(args, state, control)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._save_if_signalled(args, state, control)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.saved_step = state.global_step
        if self.is_stopping:
            self._exit()

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self.got_signal = True

    def _save_if_signalled(self, args: TrainingArguments, state: TrainerState, control: TrainerControl) -> None:
        self.agree_on_stopping()
        if not self.is_stopping:
            return
        if control.should_evaluate and args.load_best_model_at_end:
            # An extra checkpoint of a validated model could become the best, and change the run's result.
            return
        if self.saved_step == state.global_step and not control.should_evaluate:
            self._exit()
        control.should_save = True

    def _exit(self) -> None:
        self.accelerator.wait_for_everyone()  # A launcher kills all processes as soon as one has ended.
        step = self.saved_step
        logger.warning(f"Stopped by SIGTERM. Update {step:,} is saved, and the same command resumes there.")
        raise SystemExit(_EXIT_STATUS)


def ends_epoch(state: TrainerState, control: TrainerControl) -> bool:
    """Tell whether `on_epoch_end` follows the update that has just ended."""
    return state.epoch % 1 == 0 or control.should_training_stop


def in_any_process(accelerator: Accelerator, condition: bool) -> bool:
    """Tell whether the condition holds in any process. All processes must call this together."""
    if accelerator.num_processes == 1:  # Accelerate's trigger would wait for the GPU.
        return condition
    if condition:
        accelerator.set_trigger()
    return accelerator.check_trigger()
