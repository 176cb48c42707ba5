"""Shows how a run is going."""

import math
import sys
import time
from collections.abc import Sequence
from typing import Any

from tqdm.auto import tqdm
from transformers import (
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK

from ...data.corpus.blocks import Corpus

_MAX_EXPONENT = 700  # `math.exp` overflows a little above this.


class Progress(ProgressCallback):
    """Shows transformers' progress bar with the loss beside it, and a line on stderr for each validation.

    transformers would print every log as a dictionary on stdout. With `disable_tqdm`, there is no bar,
    and the training loss gets lines too.

    Args:
        metrics: The validation metrics to show after the loss.
    """

    def __init__(self, metrics: Sequence[str]) -> None:
        super().__init__()
        self.metrics = metrics

    def replace_default(self, trainer: Trainer) -> None:
        """Take the place of the callback with which the trainer shows its progress."""
        trainer.remove_callback(DEFAULT_PROGRESS_CALLBACK)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(self)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # transformers' bar starts at 0, and so misjudges the time that a resumed run has left.
        self.current_step = state.global_step
        if state.is_world_process_zero:
            self.training_bar: tqdm | None = tqdm(
                desc="Training",
                unit=" updates",
                initial=state.global_step,
                total=state.max_steps,
                dynamic_ncols=True,
                disable=args.disable_tqdm,
            )

    def on_prediction_step(self, *args: Any, **kwargs: Any) -> None:
        """Show no second bar for validation."""

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict, **_: Any
    ) -> None:
        if self.training_bar is None:
            return
        position = f"Update {state.global_step:,} (epoch {logs.get('epoch', 0):.3g})"
        if "eval_loss" in logs:
            scores = [f"{name} {logs['eval_' + name]:.4f}" for name in ("loss", *self.metrics)]
            tqdm.write(f"{position}: validation {', '.join(scores)}", file=sys.stderr)
        elif "loss" in logs:
            status = f"loss {logs.get('task_loss', logs['loss']):.4f}"
            if "tokens_per_second" in logs:
                status += f", {logs['tokens_per_second']:,} tokens/s"
            if args.disable_tqdm:
                tqdm.write(f"{position}: training {status}", file=sys.stderr)
            self.training_bar.set_postfix_str(status, refresh=False)

    def close(self) -> None:
        """Close the bar if training ended with an error, so that the message gets a line of its own."""
        if self.training_bar is not None:
            self.training_bar.close()
            self.training_bar = None


class LanguageModelLog(TrainerCallback):
    """Adds the perplexity, the speed and the time left to the log, and counts epochs in tokens.

    Args:
        batch: The number of blocks in one update.
    """

    def __init__(self, corpus: Corpus, batch: int) -> None:
        self.tokens_per_step = batch * corpus.block_size
        self.tokens_per_epoch = corpus.train_tokens

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.start_step = state.global_step
        self.start_time = time.monotonic()
        self.logged_step = self.start_step
        self.logged_time = self.start_time

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict, **_: Any
    ) -> None:
        figures = {"epoch": state.global_step * self.tokens_per_step / self.tokens_per_epoch}
        if "eval_loss" in logs:
            figures["eval_perplexity"] = math.exp(min(logs["eval_loss"], _MAX_EXPONENT))
        if "loss" in logs:
            figures.update(self._measure_speed(state))
        logs.update(figures)
        state.log_history[-1].update(figures)  # Trainer has already copied `logs` into its history.

    def _measure_speed(self, state: TrainerState) -> dict[str, float]:
        """Return the speed since the last log, and the time left at the average speed of the run."""
        now = time.monotonic()
        tokens = (state.global_step - self.logged_step) * self.tokens_per_step
        tokens_per_second = round(tokens / (now - self.logged_time))
        self.logged_step = state.global_step
        self.logged_time = now

        seconds_per_step = (now - self.start_time) / (state.global_step - self.start_step)
        minutes_left = (state.max_steps - state.global_step) * seconds_per_step / 60
        return {"tokens_per_second": tokens_per_second, "minutes_left": minutes_left}
