"""The default recipe for a user's own table. The paper's is made for tens of thousands of rows.

Beside these settings, it fits the head before training, weighs the classes alike, drops the auxiliary loss, and
calibrates the probabilities at the end. docs/classifier.md has the measurements.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ..data.task_data import TaskData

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
LORA_RATE = 5e-4
_WARMUP = 0.1
_EPOCHS_TO_CHOOSE_FROM = 3  # A few held-out rows could favour an early, undertrained epoch by chance.
_SCHEDULING_FLAGS = ("num_train_epochs", "max_steps", "eval_strategy", "eval_steps", "save_strategy", "save_steps")


def auto_settings(
    data: TaskData, rows: int, processes: int, has_adapter: bool, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return training arguments for so many rows. Those that the user has `given` go before them."""
    schedule = next(schedule for schedule in _SCHEDULES if rows <= schedule.most_rows)
    if has_adapter:
        schedule = schedule._replace(epochs=schedule.lora_epochs, learning_rate=LORA_RATE)
    settings: dict[str, Any] = {
        "learning_rate": schedule.learning_rate,
        "num_train_epochs": schedule.epochs,
        "warmup_steps": _WARMUP,
    }
    if not given.get("per_device_train_batch_size"):
        passes = processes * (given.get("gradient_accumulation_steps") or 1)
        settings["total_batch_size"] = passes * max(1, round(schedule.batch / passes))
    if not any(given.get(name) for name in _SCHEDULING_FLAGS):
        settings["eval_delay"] = max(0, schedule.epochs - _EPOCHS_TO_CHOOSE_FROM + 1)
    if data.has_classes and data.task is None:
        settings["metric_for_best_model"] = "macro_f1"
    return settings
