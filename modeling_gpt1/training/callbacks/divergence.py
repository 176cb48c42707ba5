"""Ends a run whose loss has become NaN or infinite."""

import math
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments


class StopOnNaN(TrainerCallback):
    """Raises before a diverged model is saved. It reads the log, so other steps never wait for the GPU."""

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        _log_before_saving(control)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        _log_before_saving(control)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict, **_: Any
    ) -> None:
        # In fp16 the gradients overflow now and then by design, and the scaler skips that update.
        names = ["loss"] if args.fp16 else ["loss", "grad_norm"]
        for name in names:
            if name in logs and not math.isfinite(logs[name]):
                raise FloatingPointError(
                    f"Training diverged (NaN or infinity): {name} is {logs[name]} at step {state.global_step}. "
                    "Earlier checkpoints are untouched. Try a lower --learning_rate."
                )


def _log_before_saving(control: TrainerControl) -> None:
    if control.should_save or control.should_training_stop:
        control.should_log = True
