"""Looks after a run's checkpoints while Trainer trains, and corrects the state that Trainer resumes with."""

import logging
import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ...runs.checkpoints import checkpoint_path, remove_leftovers, remove_oldest

logger = logging.getLogger(__name__)


class CheckpointKeeper(TrainerCallback):
    """Keeps `limit` checkpoints, and follows the best one when a run resumes in a folder that has moved."""

    def __init__(self, folder: Path, limit: int | None) -> None:
        self.folder = folder
        self.limit = limit
        self.best_before_resuming: Path | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # Otherwise a resumed run would log, validate and save at the last attempt's intervals.
        state.compute_steps(args, state.max_steps)

        if self.best_before_resuming is not None:
            state.best_model_checkpoint = str(self.best_before_resuming)
        else:
            state.best_model_checkpoint = None
            state.best_metric = None
            state.best_global_step = None

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        # The older checkpoints are needed until every process has written its part of this one.
        args.distributed_state.wait_for_everyone()
        if not args.should_save:
            return
        latest = checkpoint_path(self.folder, state.global_step)
        complete_adapter(latest, kwargs["model"])
        self.remove_old_checkpoints(state, latest)

    def remove_old_checkpoints(self, state: TrainerState, latest: Path | None = None) -> None:
        """Remove the oldest checkpoints beyond the limit, but neither the best nor `latest`."""
        needed = [Path(path).name for path in (state.best_model_checkpoint, latest) if path]
        remove_oldest(self.folder, self.limit, keep=needed)
        remove_leftovers(self.folder)


def complete_adapter(checkpoint: Path, model: Any) -> None:
    """Make a checkpoint that holds a PEFT adapter usable like any other."""
    adapter = checkpoint / "adapter_model.safetensors"
    if adapter.exists():
        # PEFT saves no config.json, which has the labels, and lets only the owner read the weights.
        model.config.to_json_file(checkpoint / "config.json")
        shutil.copymode(checkpoint / "config.json", adapter)


def find_best_checkpoint(checkpoint: Path, state: TrainerState) -> Path | None:
    """Return the best checkpoint so far. It lies beside `checkpoint`, even if the folder has moved."""
    if not state.best_model_checkpoint:
        return None
    best = checkpoint.with_name(Path(state.best_model_checkpoint).name)
    if not best.is_dir():
        logger.warning(f"{best}, the best so far, is gone. The best of those to come will be kept.")
        return None
    return best
