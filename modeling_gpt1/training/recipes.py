"""What each fine-tuning recipe does where the user has not said.

`paper` is `FinetuningArguments` as it stands, which is made for tens of thousands of rows. `auto` suits the settings
to the table. docs/classifier.md has the measurements.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..data.task_data import TaskData
from ..data.transformations import SCORES
from .initial_model import InitialModel

Recipe = Literal["auto", "paper"]


class _Schedule(NamedTuple):
    most_rows: float
    batch: int
    epochs: int
    lora_epochs: int
    learning_rate: float


_SCHEDULES = (
    _Schedule(most_rows=20, batch=4, epochs=8, lora_epochs=8, learning_rate=1e-4),
    _Schedule(most_rows=64, batch=8, epochs=8, lora_epochs=8, learning_rate=1e-4),
    _Schedule(most_rows=160, batch=8, epochs=5, lora_epochs=8, learning_rate=1e-4),
    _Schedule(most_rows=1_000, batch=16, epochs=5, lora_epochs=8, learning_rate=1e-4),
    _Schedule(most_rows=4_000, batch=16, epochs=3, lora_epochs=5, learning_rate=6.25e-5),
    _Schedule(most_rows=30_000, batch=32, epochs=3, lora_epochs=4, learning_rate=6.25e-5),
    _Schedule(most_rows=math.inf, batch=32, epochs=2, lora_epochs=3, learning_rate=6.25e-5),
)
# LoRA's adapters start at zero and are few, so they need a higher learning rate and more passes.
_LORA_RATE = 5e-4
_WARMUP = 0.1
_EPOCHS_TO_CHOOSE_FROM = 3  # A few held-out rows could favour an early, undertrained epoch by chance.
_SCHEDULING_FLAGS = (
    "num_train_epochs",
    "max_steps",
    "eval_strategy",
    "eval_steps",
    "save_strategy",
    "save_steps",
    "early_stopping_patience",
)


@dataclass(frozen=True)
class Steps:
    """What a run does beside plain training."""

    fits_head: bool
    weighs_classes: bool
    calibrates: bool


def choose_steps(
    recipe: Recipe, data: TaskData, start: InitialModel, fit_head: bool | None, class_weights: str | None
) -> Steps:
    """Follow the user's `fit_head` and `class_weights`, or else the recipe."""
    is_auto = recipe == "auto"
    has_probabilities = data.problem_type != SCORES
    has_classes = has_probabilities and not data.transformation.has_choices
    if fit_head is None:
        fit_head = is_auto and not start.has_head_for(data)
    weighs_classes = (is_auto and has_classes) if class_weights is None else class_weights == "balanced"
    return Steps(fit_head, weighs_classes, calibrates=weighs_classes or (is_auto and has_probabilities))


def recipe_settings(
    recipe: Recipe, data: TaskData, rows: int, processes: int, has_adapter: bool, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return training arguments for so many rows. Those that the user has `given` go before them."""
    if recipe == "paper":
        return {"learning_rate": _LORA_RATE} if has_adapter else {}

    schedule = next(schedule for schedule in _SCHEDULES if rows <= schedule.most_rows)
    epochs = schedule.lora_epochs if has_adapter else schedule.epochs
    settings: dict[str, Any] = {
        "learning_rate": _LORA_RATE if has_adapter else schedule.learning_rate,
        "num_train_epochs": epochs,
        "warmup_steps": _WARMUP,
    }
    if not given.get("per_device_train_batch_size"):
        passes = processes * (given.get("gradient_accumulation_steps") or 1)
        settings["total_batch_size"] = passes * max(1, round(schedule.batch / passes))
    if not any(given.get(name) for name in _SCHEDULING_FLAGS):
        settings["eval_delay"] = max(0, epochs - _EPOCHS_TO_CHOOSE_FROM + 1)
    if data.has_classes and data.task is None:
        settings["metric_for_best_model"] = "macro_f1"
    return settings
