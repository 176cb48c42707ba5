"""Decides which validated model is the best, and when to stop waiting for a better one."""

from typing import Any

from transformers import (
    EarlyStoppingCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)


class EarlyStopping(EarlyStoppingCallback):
    """Stops after `early_stopping_patience` validations without a better score, counting them in the log.

    transformers' own count starts again when a run resumes. It also follows `state.best_metric`, which
    the two callbacks below reset.
    """

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        super().on_train_begin(args, state, control)
        # Trainer fails to save this callback's state if the checkpoint that it resumed has no entry for it.
        state.stateful_callbacks.setdefault(type(self).__name__, self.state())

    def check_metric_value(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metric_value: float
    ) -> None:
        self.early_stopping_patience_counter = _validations_since_best(args, state)

    def is_exhausted(self, args: TrainingArguments, state: TrainerState) -> bool:
        """Tell whether a run with this state has stopped early already."""
        return _validations_since_best(args, state) >= self.early_stopping_patience


class IgnoreFirstUpdate(TrainerCallback):
    """Keeps the first update from being the best: the warm-up gave it a learning rate of 0."""

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.best_global_step == 1 and args.warmup_steps:
            state.best_metric = None  # Trainer then takes the new score as the best.


class PreferLaterOnTie(TrainerCallback):
    """Keeps the later of two models with the same score. On a few validation rows, ties are common."""

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: dict, **_: Any
    ) -> None:
        if metrics.get(_metric_key(args)) == state.best_metric:
            state.best_metric = None  # Trainer then takes the new score as the best.


def _metric_key(args: TrainingArguments) -> str:
    return "eval_" + args.metric_for_best_model.removeprefix("eval_")


def _validations_since_best(args: TrainingArguments, state: TrainerState) -> int:
    """Count the validations since the best score was first reached, ignoring any before training."""
    key = _metric_key(args)
    score_by_step = {entry["step"]: entry[key] for entry in state.log_history if key in entry}
    scores = [score for step, score in score_by_step.items() if step > 0]
    if not scores:
        return 0
    best = max(scores) if args.greater_is_better else min(scores)
    return len(scores) - 1 - scores.index(best)
