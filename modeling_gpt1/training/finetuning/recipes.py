"""What each fine-tuning recipe does where the user has not said.

`paper` is `FinetuningArguments` as it stands, which is made for tens of thousands of rows. `auto` suits the settings
to the size of the table.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...data.task_data import TaskData
from ...data.transformations import SCORES
from ...integration.config import GPT1Config
from .initial_model import InitialModel

RecipeName = Literal["auto", "paper"]


class _Schedule(NamedTuple):
    max_rows: float
    batch_size: int
    epochs: int
    lora_epochs: int
    learning_rate: float


_AUTO_SCHEDULES = (
    _Schedule(max_rows=20, batch_size=4, epochs=8, lora_epochs=8, learning_rate=1e-4),
    _Schedule(max_rows=64, batch_size=8, epochs=8, lora_epochs=8, learning_rate=1e-4),
    _Schedule(max_rows=160, batch_size=8, epochs=5, lora_epochs=8, learning_rate=1e-4),
    _Schedule(max_rows=1_000, batch_size=16, epochs=5, lora_epochs=8, learning_rate=1e-4),
    _Schedule(max_rows=4_000, batch_size=16, epochs=3, lora_epochs=5, learning_rate=6.25e-5),
    _Schedule(max_rows=30_000, batch_size=32, epochs=3, lora_epochs=4, learning_rate=6.25e-5),
    _Schedule(max_rows=math.inf, batch_size=32, epochs=2, lora_epochs=3, learning_rate=6.25e-5),
)
_AUTO_WARMUP_SHARE = 0.1

# LoRA's adapters are small and start at zero, so they need a higher learning rate and more epochs.
_LORA_LEARNING_RATE = 5e-4

# `auto` validates only the last epochs, since a few validation rows could favour an undertrained model by chance.
_VALIDATED_EPOCHS = 3
# A user who gives one of these has their own plan for validation.
_SCHEDULING_FLAGS = ("num_train_epochs", "max_steps", "eval_strategy", "eval_steps", "save_strategy", "save_steps")


class ExtraSteps(NamedTuple):
    """What a run does besides plain training."""

    starts_task_tokens_as_words: bool
    fits_head: bool
    weighs_classes: bool
    calibrates: bool


@dataclass(frozen=True)
class Recipe:
    """A recipe, and the options with which the user departs from it. `finetune` explains them."""

    name: RecipeName = "paper"
    fit_head: bool | None = None
    class_weights: Literal["balanced", "none"] | None = None
    early_stopping_patience: int | None = None

    @property
    def is_auto(self) -> bool:
        return self.name == "auto"

    @property
    def default_lm_loss_weight(self) -> float:
        return 0.0 if self.is_auto else GPT1Config.lm_loss_weight

    def choose_extra_steps(self, data: TaskData, initial_model: InitialModel) -> ExtraSteps:
        """Follow the user's `fit_head` and `class_weights`, or else the recipe."""
        has_probabilities = data.problem_type != SCORES
        has_classes = has_probabilities and not data.transformation.has_choices

        fits_head = self.fit_head
        if fits_head is None:
            fits_head = self.is_auto and not initial_model.has_head_for(data)

        if self.class_weights is None:
            weighs_classes = self.is_auto and has_classes
        else:
            weighs_classes = self.class_weights == "balanced"

        # Class weights make a model overstate the rare classes, which calibration undoes.
        calibrates = weighs_classes or (self.is_auto and has_probabilities)

        # A single text needs no such start, and its topic shows better in an `<extract>` that is no word.
        compares_texts = len(data.transformation.roles) > 1
        return ExtraSteps(
            starts_task_tokens_as_words=self.is_auto and compares_texts and initial_model.learns_task_tokens(),
            fits_head=fits_head,
            weighs_classes=weighs_classes,
            calibrates=calibrates,
        )

    def default_arguments(
        self, data: TaskData, *, num_rows: int, world_size: int, uses_lora: bool, flags: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the training arguments for so many rows. The user's `flags` will override them."""
        if not self.is_auto:
            return {"learning_rate": _LORA_LEARNING_RATE} if uses_lora else {}

        schedule = next(schedule for schedule in _AUTO_SCHEDULES if num_rows <= schedule.max_rows)
        epochs = schedule.lora_epochs if uses_lora else schedule.epochs
        defaults: dict[str, Any] = {
            "learning_rate": _LORA_LEARNING_RATE if uses_lora else schedule.learning_rate,
            "num_train_epochs": epochs,
            "warmup_steps": _AUTO_WARMUP_SHARE,
        }

        if not flags.get("per_device_train_batch_size"):
            # The batch must divide evenly among the processes and the gradient accumulation steps.
            parts = world_size * (flags.get("gradient_accumulation_steps") or 1)
            defaults["total_batch_size"] = parts * max(1, round(schedule.batch_size / parts))

        has_own_schedule = self.early_stopping_patience or any(flags.get(name) for name in _SCHEDULING_FLAGS)
        if not has_own_schedule:
            defaults["eval_delay"] = max(0, epochs - _VALIDATED_EPOCHS + 1)

        if data.has_classes and data.task is None:
            defaults["metric_for_best_model"] = "macro_f1"
        return defaults
