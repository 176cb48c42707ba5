"""What a run shows while it trains, and what stops it early."""

import math
import sys
import time
from collections.abc import Sequence
from typing import Any

from tqdm.auto import tqdm
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..data.corpus.blocks import Corpus


class Progress(TrainerCallback):
    """One bar, and a line for each validation. With `disable_tqdm`, a line for each log stands for the bar."""

    def __init__(self, scores: Sequence[str]) -> None:
        self.scores, self.bar = scores, None

    def replace_default(self, trainer: Trainer) -> None:
        for callback in list(trainer.callback_handler.callbacks):
            if type(callback).__name__ in ("ProgressCallback", "PrinterCallback", "NotebookProgressCallback"):
                trainer.remove_callback(callback)
        if trainer.is_world_process_zero():
            trainer.add_callback(self)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        steps = {"initial": state.global_step, "total": state.max_steps}
        self.bar = tqdm(desc="Training", unit=" updates", dynamic_ncols=True, disable=args.disable_tqdm, **steps)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if self.bar is None:
            return
        moment = f"Update {state.global_step:,} (epoch {logs.get('epoch', 0):.3g})"
        if "eval_loss" in logs:
            scores = ", ".join(f"{name} {logs[f'eval_{name}']:.4f}" for name in ("loss", *self.scores))
            tqdm.write(f"{moment}: validation {scores}", file=sys.stderr)
        elif "loss" in logs:
            text = f"loss {logs.get('task_loss', logs['loss']):.4f}"
            text += f", {logs['tokens_per_second']:,} tokens/s" if "tokens_per_second" in logs else ""
            if args.disable_tqdm:
                tqdm.write(f"{moment}: training {text}", file=sys.stderr)
            self.bar.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None


class LanguageModelLog(TrainerCallback):
    """Adds perplexity, speed and the time left to the log, and counts epochs in tokens."""

    def __init__(self, corpus: Corpus, batch: int) -> None:
        self.tokens_per_step, self.tokens_per_epoch = batch * corpus.block_size, corpus.train_tokens

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.first = self.last = (state.global_step, time.monotonic())

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs, step, now = kwargs["logs"], state.global_step, time.monotonic()
        more = {"epoch": step * self.tokens_per_step / self.tokens_per_epoch}
        if "eval_loss" in logs:
            more["eval_perplexity"] = math.exp(min(logs["eval_loss"], 700))
        if "loss" in logs:
            more["tokens_per_second"] = round((step - self.last[0]) * self.tokens_per_step / (now - self.last[1]))
            more["minutes_left"] = (state.max_steps - step) * (now - self.first[1]) / (step - self.first[0]) / 60
            self.last = (step, now)
        logs.update(more)
        state.log_history[-1].update(more)


class StopOnNaN(TrainerCallback):
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_log |= control.should_save or control.should_training_stop  # so the check precedes a save

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.on_step_end(args, state, control)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        for name in ("loss",) if args.fp16 else ("loss", "grad_norm"):  # fp16 overflows by design, and skips the step
            if not math.isfinite(value := kwargs["logs"].get(name, 0.0)):
                raise FloatingPointError(
                    f"Training diverged (NaN or infinity): {name} is {value} at step {state.global_step}. "
                    "Earlier checkpoints are untouched. Try a lower --learning_rate."
                )


class Patience(TrainerCallback):
    """Stops after so many validations without a better one. It reads the log, so a resumed run counts on."""

    def __init__(self, validations: int) -> None:
        self.validations = validations

    def is_exhausted(self, args: TrainingArguments, state: TrainerState) -> bool:
        key = "eval_" + args.metric_for_best_model.removeprefix("eval_")
        scores = list(
            {entry["step"]: entry[key] for entry in state.log_history if key in entry and entry["step"]}.values()
        )
        best = (max if args.greater_is_better else min)(scores, default=None)
        return bool(scores) and len(scores) - scores.index(best) > self.validations

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_training_stop |= self.is_exhausted(args, state)


class PassOverUntrained(TrainerCallback):
    """Keeps the first update from being the best: the warm-up gives it a learning rate of 0."""

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.best_global_step == 1 and args.warmup_steps:
            state.best_metric = None  # Trainer takes the next score for the best.


class PreferLater(TrainerCallback):
    """Of two models with the same score, keeps the one that has trained for longer. On a few rows, ties are common."""

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        key = "eval_" + args.metric_for_best_model.removeprefix("eval_")
        if kwargs["metrics"].get(key) == state.best_metric:
            state.best_metric = None  # Trainer takes the next score for the best.
