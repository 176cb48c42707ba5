"""What each fine-tuning recipe does where the user has not said.

`paper` is `FinetuningArguments` as it stands, which is made for tens of thousands of rows. `auto` suits the settings
to the table. docs/classification.md gives the reasons.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...data.task_data import TaskData
from ...data.transformations import SCORES
from ...integration.config import GPT1Config
from .cue import CUE
from .initial_model import InitialModel

RecipeName = Literal["auto", "paper"]


class _Schedule(NamedTuple):
    max_rows: float
    batch_size: int
    epochs: int


_AUTO_SCHEDULES = (
    _Schedule(max_rows=70, batch_size=8, epochs=7),
    _Schedule(max_rows=1_000, batch_size=16, epochs=4),
    _Schedule(max_rows=4_000, batch_size=16, epochs=3),
    _Schedule(max_rows=30_000, batch_size=32, epochs=3),
    _Schedule(max_rows=math.inf, batch_size=32, epochs=2),
)
_AUTO_WARMUP_SHARE = 0.1
_SMALL_TABLE_ROWS = 500  # A tenth of these would be too few to validate on.

# More rows take the paper's learning rate. With a cue the head starts well, so the blocks need fewer and smaller steps.
_FEW_ROWS = 1_000
_LEARNING_RATE_FOR_FEW_ROWS = 1e-4
_LEARNING_RATE_WITH_A_CUE = 5e-5

# LoRA's adapters are small and start at zero, so they need a higher learning rate and more epochs.
_LORA_LEARNING_RATE = 5e-4
_LORA_EPOCH_FACTOR = 1.5

# A user who gives one of these, or a flag that starts with `eval_`, wants rows to validate on while the model trains.
_VALIDATION_FLAGS = (
    "load_best_model_at_end",
    "metric_for_best_model",
    "greater_is_better",
    "max_eval_samples",
    "bf16_full_eval",
    "fp16_full_eval",
)
# With no flags but these, a frozen backbone needs no updates at all.
_FLAGS_WITHOUT_UPDATES = (
    "seed",
    "use_cpu",
    "per_device_eval_batch_size",
    "push_to_hub",
    "hub_",
    "disable_tqdm",
    "log_level",
)


class Steps(NamedTuple):
    """What a run does.

    Attributes:
        cue: The words that follow a single text, in place of the paper's task tokens.
        cross_validates: Whether all the rows train, with the classes' names, and the fitted head gives the score.
        trains: Whether there are updates. Without them, the fitted head is the result.
    """

    cue: str | None
    starts_task_tokens_as_words: bool
    standardizes_scores: bool
    fits_head: bool
    weighs_classes: bool
    cross_validates: bool
    trains: bool
    calibrates: bool


@dataclass(frozen=True)
class Recipe:
    """A recipe, and the options with which the user departs from it. `finetune` explains them.

    Args:
        reads_as_paper: Keep the paper's task tokens and the labels' own units, as the run that is resumed did.
    """

    name: RecipeName = "paper"
    fit_head: bool | None = None
    class_weights: Literal["balanced", "none"] | None = None
    early_stopping_patience: int | None = None
    reads_as_paper: bool = False

    @property
    def is_auto(self) -> bool:
        return self.name == "auto"

    @property
    def default_lm_loss_weight(self) -> float:
        return 0.0 if self.is_auto else GPT1Config.lm_loss_weight

    def choose_steps(
        self, data: TaskData, initial_model: InitialModel, num_rows: int, flags: Mapping[str, Any]
    ) -> Steps:
        """Follow the user's options, or else the recipe."""
        given_flags = [name for name, value in flags.items() if value not in (None, "no")]
        has_probabilities = data.problem_type != SCORES
        has_classes = has_probabilities and not data.transformation.has_choices
        has_one_text = data.transformation.count_segments(data.columns) == 1
        keeps_head = initial_model.has_head_for(data)
        adapts_rows = self.is_auto and not self.reads_as_paper

        cue = CUE if adapts_rows and has_one_text and not initial_model.from_scratch else None
        if keeps_head:
            cue = initial_model.saved_cue()  # That is how the head has learned to read.

        fits_head = self.is_auto and not keeps_head if self.fit_head is None else self.fit_head
        weighs_classes = (
            self.is_auto and has_classes if self.class_weights is None else self.class_weights == "balanced"
        )

        wants_updates = self.early_stopping_patience or not all(
            name.startswith(_FLAGS_WITHOUT_UPDATES) for name in given_flags
        )
        solves_head = adapts_rows and cue and fits_head
        head_is_enough = solves_head and (initial_model.freeze_backbone or data.has_guessed_labels)
        trains = bool(wants_updates or initial_model.lora_rank) or not head_is_enough

        wants_validation = (
            "validation" in data.splits
            or self.early_stopping_patience
            or flags.get("save_strategy") == "best"
            or any(name in _VALIDATION_FLAGS or name.startswith("eval_") for name in given_flags)
        )
        head_is_informed = solves_head and initial_model.transfer_layers is None
        is_small = num_rows <= _SMALL_TABLE_ROWS or not trains
        return Steps(
            cue=cue,
            starts_task_tokens_as_words=(
                self.is_auto and len(data.transformation.roles) > 1 and initial_model.learns_task_tokens()
            ),
            standardizes_scores=adapts_rows and not has_probabilities,
            fits_head=fits_head,
            weighs_classes=weighs_classes,
            cross_validates=bool(head_is_informed and is_small and not wants_validation),
            trains=trains,
            calibrates=weighs_classes or (self.is_auto and has_probabilities),
        )

    def default_arguments(
        self, data: TaskData, steps: Steps, *, num_rows: int, world_size: int, uses_lora: bool, flags: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the training arguments for so many rows. The user's `flags` will override them."""
        defaults: dict[str, Any] = {"learning_rate": _LORA_LEARNING_RATE} if uses_lora else {}
        if not self.is_auto:
            return defaults

        schedule = next(schedule for schedule in _AUTO_SCHEDULES if num_rows <= schedule.max_rows)
        has_few_rows = num_rows <= _FEW_ROWS
        epochs = schedule.epochs + 1 if has_few_rows and not steps.cue else schedule.epochs
        defaults["num_train_epochs"] = math.ceil(epochs * (_LORA_EPOCH_FACTOR if uses_lora else 1))
        if has_few_rows and not uses_lora:
            defaults["learning_rate"] = _LEARNING_RATE_WITH_A_CUE if steps.cue else _LEARNING_RATE_FOR_FEW_ROWS
        defaults["warmup_steps"] = _AUTO_WARMUP_SHARE
        if not flags.get("per_device_train_batch_size"):
            # The batch must divide evenly among the processes and the gradient accumulation steps.
            parts = world_size * (flags.get("gradient_accumulation_steps") or 1)
            defaults["total_batch_size"] = parts * max(1, round(schedule.batch_size / parts))

        if steps.cross_validates:
            defaults["eval_strategy"] = "no"
        if data.has_classes and data.task is None:
            defaults["metric_for_best_model"] = "macro_f1"
        return defaults
