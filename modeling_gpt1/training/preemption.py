"""Saves a checkpoint when a scheduler sends SIGTERM, and then ends the process."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

logger = logging.getLogger(__name__)

_TERMINATED = 128 + signal.SIGTERM  # the status that a shell reports


class SaveOnSigterm(TrainerCallback):
    """All processes stop after the same update, whichever of them got the signal.

    Trainer's `enable_jit_checkpoint` lets each decide alone, and then returns as if the run had finished.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.accelerator, self.saved_step = trainer.accelerator, None
        self.is_signalled = self.is_stopping = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
            yield
            return
        before = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_signalled", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
        if self.is_signalled:  # after the last update
            raise SystemExit(_TERMINATED)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.epoch % 1 and not control.should_training_stop:  # or the epoch's validation would be lost
            self._save_if_signalled(args, state, control)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._save_if_signalled(args, state, control)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.saved_step = state.global_step
        if self.is_stopping:
            self._stop()

    def _save_if_signalled(self, args: TrainingArguments, state: TrainerState, control: TrainerControl) -> None:
        self.is_stopping = self.is_stopping or self._is_any_signalled()
        if not self.is_stopping:
            return
        if control.should_evaluate and args.load_best_model_at_end:  # an extra checkpoint here could become the best
            return
        if self.saved_step == state.global_step and not control.should_evaluate:
            self._stop()
        control.should_save = True

    def _is_any_signalled(self) -> bool:
        if self.accelerator.num_processes == 1:  # no need to wait for the device
            return self.is_signalled
        if self.is_signalled:
            self.accelerator.set_trigger()
        return self.accelerator.check_trigger()

    def _stop(self) -> None:
        self.accelerator.wait_for_everyone()  # a launcher ends them all when one has ended
        logger.warning(f"Stopped by SIGTERM. Update {self.saved_step:,} is saved, and the same command resumes there.")
        raise SystemExit(_TERMINATED)
