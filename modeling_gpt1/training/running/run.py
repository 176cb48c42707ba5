"""Drives a Trainer through a run: it resumes from the folder's last checkpoint, trains, and saves the model."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from safetensors import SafetensorError
from transformers import TrainerState

from ...loading.pretrained import load_weights
from ...metrics.results import PREDICTIONS
from ...runs.checkpoints import (
    MODEL_FILES,
    TRAINER_STATE,
    check_model,
    check_optimizer,
    checkpoint_path,
    complete_checkpoints,
    is_complete,
    remove_checkpoint,
    remove_leftovers,
    step_of,
)
from ...runs.folder import RunFolder, check_checkpoint_is_of_run, check_differs_only_in_seed, check_same_run
from ...runs.records import Record, describe_changes
from ..callbacks import EarlyStopping, IgnoreFirstUpdate, Progress, SaveOnSigterm, StopOnNaN
from ..devices import cpu_has_bf16
from ..sharding import load_models_whole
from ..trainer import GPT1Trainer
from .checkpointing import CheckpointKeeper, find_best_checkpoint
from .timed_checkpoints import BestWeights, SaveByTime

logger = logging.getLogger(__name__)

# A user who gives one of these has asked for checkpoints, so a finished run keeps them.
_CHECKPOINT_FLAGS = ("save_strategy", "save_steps", "save_total_limit", "save_only_model", "resume_from_checkpoint")
_FULL_DISK_BYTES = 2**26  # A disk with less free space than this counts as full.


class Run:
    """One attempt at a run. Call `begin` and then, unless the run is finished, `train`, `save_model` and `finish`.

    Args:
        record: What `make_record` made of the trainer.
        flags: The training arguments that the user gave.
    """

    def __init__(self, trainer: GPT1Trainer, folder: RunFolder, record: Record, flags: Mapping[str, Any]) -> None:
        self.trainer = trainer
        self.args = trainer.args
        self.folder = folder
        self.record = record
        self.given_flags = {name for name, value in flags.items() if value is not None}

        self.checkpoint: Path | None  # Training resumes from here.
        if self.args.resume_from_checkpoint:
            self.checkpoint = Path(self.args.resume_from_checkpoint)
        else:
            self.checkpoint = folder.last_checkpoint()

        self._model_class = type(trainer.model)  # Sharding changes the model's class.
        self._keeper = CheckpointKeeper(folder.path, limit=self.args.save_total_limit)

    def begin(self, other_seeds: Sequence[Path] = ()) -> None:
        """Check that this is the same run as the one that it continues, and record the attempt.

        Args:
            other_seeds: The folders of runs from which this one may differ only in its seed.
        """
        load_models_whole(self.args)  # Making the Trainer has switched DeepSpeed's sharded loading back on.
        self._check_processes_agree()
        if self.args.resume_from_checkpoint:
            check_checkpoint_is_of_run(Path(self.args.resume_from_checkpoint), self.record)
        for path in other_seeds:
            check_differs_only_in_seed(path, self.record)
        if self.folder.record is not None:
            check_same_run(self.folder.path, self.record)

        if self.folder.results is None:
            self.folder.begin_attempt(self.record, self.checkpoint)
        else:
            self.folder.check_repeats_finished_run(self.record, self.given_flags)
            self.push()

    def train(self, shown_scores: Sequence[str], early_stopping: EarlyStopping | None = None) -> dict[str, Any]:
        """Train to the end, and return Trainer's metrics with the step and the epoch of the model that is kept.

        Args:
            shown_scores: The scores that are printed after each validation.
        """
        self._announce()
        self.args.save_total_limit = None  # Trainer would remove whole folders, with the user's files in them.
        if self.checkpoint is not None:
            self.args.eval_on_start = False

        self._remove_leftovers()
        with ExitStack() as stack:
            stack.callback(self._remove_leftovers)
            self._add_callbacks(stack, shown_scores, early_stopping)
            stack.enter_context(self._explaining_failed_saves())
            self.folder.output.remove(PREDICTIONS)

            if self.checkpoint is None:
                metrics = self.trainer.train().metrics
            else:
                metrics = self._resume(self.checkpoint, early_stopping)
        return {**metrics, **self._describe_kept_model()}

    def restore(self, checkpoint: str) -> None:
        """Give the model a checkpoint's weights."""
        model = self.trainer.model
        if self._has_adapter:
            model.load_adapter(checkpoint, model.active_adapter)
        elif self.record["settings"]["sharding"]:
            whole_model = load_weights(self._model_class, checkpoint, config=model.config, dtype="float32")
            self.trainer.unshard(whole_model)
        else:
            model.load_state_dict(load_weights(self._model_class, checkpoint).state_dict())

    def make_model_whole(self) -> None:
        """Give every process the whole trained model, without shards or adapters."""
        trainer = self.trainer
        if self._has_adapter:
            trainer.model = trainer.model.merge_and_unload()
        elif trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            gathered = self.folder.path / ".gathered"
            trainer.save_model_locally(str(gathered))
            trainer.accelerator.wait_for_everyone()
            self.restore(str(gathered))
            trainer.accelerator.wait_for_everyone()
            if self.args.should_save:
                shutil.rmtree(gathered)

    def save_model(self) -> None:
        """Save the trained model in the run's folder, with any adapter merged into it."""
        trainer = self.trainer
        if self._has_adapter:
            trainer.model = trainer.model.merge_and_unload()
        with self.folder.output.writing(*MODEL_FILES):
            try:
                trainer.save_model_locally(str(self.folder.path))
            except (RuntimeError, SafetensorError) as error:
                raise OSError(f"Could not save the model in {self.folder.path}: {error}") from error
            trainer.save_state()
        if self.args.should_save:
            self._keeper.remove_old_checkpoints(trainer.state)
        trainer.accelerator.wait_for_everyone()

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """Write the results, remove the checkpoints unless they are wanted, and return the results."""
        results = self.folder.write_results(results)
        self.trainer.accelerator.wait_for_everyone()

        if self.args.should_save and not self._keeps_checkpoints:
            for checkpoint in complete_checkpoints(self.folder.path):
                remove_checkpoint(checkpoint)
        self._remove_leftovers()
        self.push()
        return results

    def push(self) -> None:
        """Upload the finished run's model, if that was asked for."""
        if self.args.push_to_hub:
            url = self.trainer.push_folder(self.folder.path)
            logger.info(f"Uploaded: {url}")

    @property
    def _keeps_checkpoints(self) -> bool:
        return any(name in self.given_flags for name in _CHECKPOINT_FLAGS)

    @property
    def _saves_by_time(self) -> bool:
        """Tell whether this is fine-tuning whose checkpoints serve only for resuming."""
        pushes_each_save = self.args.push_to_hub and self.args.hub_strategy == "every_save"
        has_other_use = self._keeps_checkpoints or pushes_each_save
        return self.record["kind"] == "finetune" and not has_other_use

    @property
    def _has_adapter(self) -> bool:
        return hasattr(self.trainer.model, "peft_config")

    def _remove_leftovers(self) -> None:
        if self.args.should_save:
            remove_leftovers(self.folder.path)

    def _check_processes_agree(self) -> None:
        """Raise unless every process has the same data and sees the same folder. It waits for all of them."""
        own_view = dict(self.record["settings"])
        del own_view["device"]
        own_view["the last checkpoint"] = self.checkpoint.name if self.checkpoint else None
        own_view["finished"] = self.folder.results is not None

        first_view, *other_views = gather_object([own_view])
        for rank, view in enumerate(other_views, start=1):
            changes = describe_changes(first_view, view, first_view.keys())
            if changes:
                raise ValueError(
                    f"Going from process 0 to process {rank}, {'; '.join(changes)}. All machines need the same "
                    "command, data and kind of GPU, and one --output_dir that they share."
                )

    def _announce(self) -> None:
        args = self.args
        action = f"Resuming from {self.checkpoint}" if self.checkpoint else "Training"
        logger.info(
            f"{action} with {args.world_size} process(es), {args.train_batch_size} example(s) per device "
            f"and {args.gradient_accumulation_steps} gradient accumulation step(s)."
        )
        if args.use_cpu and not args.bf16 and cpu_has_bf16():
            logger.info("This CPU computes in bfloat16 too, so --bf16 would be faster.")

    def _add_callbacks(
        self, stack: ExitStack, shown_scores: Sequence[str], early_stopping: EarlyStopping | None
    ) -> None:
        """Add the run's callbacks. Closing `stack` ends the progress bar and the handling of SIGTERM."""
        trainer = self.trainer
        progress = Progress(shown_scores)
        progress.replace_default(trainer)
        stack.callback(progress.close)

        trainer.add_callback(self._keeper)
        sigterm = SaveOnSigterm(trainer)
        can_resume = self.args.save_strategy != "no" and not self.args.save_only_model
        if can_resume:
            trainer.add_callback(sigterm)
            stack.enter_context(sigterm.listening())
        trainer.add_callback(StopOnNaN())
        trainer.add_callback(IgnoreFirstUpdate())
        if early_stopping is not None:
            trainer.add_callback(early_stopping)
        if self._saves_by_time:
            self._save_by_time(sigterm)

    def _save_by_time(self, sigterm: SaveOnSigterm) -> None:
        trainer = self.trainer
        best_weights = None
        # A sharded model's weights are scattered, and only its whole checkpoints can bring them back.
        if self.args.load_best_model_at_end and not self.record["settings"]["sharding"]:
            best_weights = BestWeights(trainer, self.folder.path, load_checkpoint=self.restore)
            # It goes first, so that a tracker that stores the final model gets the best one.
            trainer.add_callback_first(best_weights)
        trainer.add_callback(SaveByTime(trainer, self.folder.path, sigterm, best_weights))

    def _resume(self, checkpoint: Path, early_stopping: EarlyStopping | None) -> dict[str, Any]:
        state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE))
        self._keeper.best_before_resuming = find_best_checkpoint(checkpoint, state)
        best = self._keeper.best_before_resuming if self.args.load_best_model_at_end else None
        if best is not None:
            check_model(best)
        check_model(checkpoint)

        has_stopped_early = early_stopping is not None and early_stopping.is_exhausted(self.args, state)
        if state.global_step < state.max_steps and not has_stopped_early:
            check_optimizer(checkpoint)
            return self.trainer.resume_quietly(checkpoint).metrics  # `CheckpointKeeper` corrects the state.

        # The last attempt was interrupted after its last update. Trainer would take one more.
        state.best_model_checkpoint = str(best) if best else None
        self.trainer.state = state
        self.restore(str(best or checkpoint))
        return {"epoch": state.epoch}

    def _describe_kept_model(self) -> dict[str, Any]:
        state = self.trainer.state
        kept_step = state.global_step
        if self.args.load_best_model_at_end and state.best_model_checkpoint:
            kept_step = step_of(state.best_model_checkpoint)
        epoch_by_step = {entry["step"]: entry["epoch"] for entry in state.log_history if "epoch" in entry}
        return {
            "train_steps": state.global_step,
            "kept_step": kept_step,
            "kept_epoch": epoch_by_step.get(kept_step, state.epoch),
        }

    @contextmanager
    def _explaining_failed_saves(self) -> Iterator[None]:
        """If an error interrupts a save, remove the unfinished checkpoint and say how to go on."""
        try:
            yield
        except (OSError, RuntimeError, SafetensorError) as error:  # Each library fails to write in its own way.
            checkpoint = checkpoint_path(self.folder.path, self.trainer.state.global_step)
            was_saving = self.args.should_save and checkpoint.exists() and not is_complete(checkpoint)
            if not was_saving:
                raise
            is_disk_full = shutil.disk_usage(self.folder.path).free < _FULL_DISK_BYTES
            cause = " because the disk is full" if is_disk_full else ""
            remove_checkpoint(checkpoint)
            raise OSError(
                f"Could not save {checkpoint}{cause}: {error}. "
                "Earlier checkpoints are whole, and the same command resumes from the last."
            ) from error
