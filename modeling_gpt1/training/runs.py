"""A run's folder: the record of its settings, its checkpoints and its results. Running it again resumes it."""

import hashlib
import json
import logging
import math
import os
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..files import write_json

logger = logging.getLogger(__name__)

RECORD, RESULTS = "run.json", "all_results.json"
FORMAT = 2

# The arguments that decide the weights. Others, such as those for logging, may change between attempts.
_DECISIVE = """
    learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps num_train_epochs max_steps total_batch_size
    per_device_train_batch_size world_size optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon
    max_grad_norm label_smoothing_factor neftune_noise_alpha bf16 fp16 seed data_seed train_sampling_strategy
    dataloader_drop_last load_best_model_at_end metric_for_best_model greater_is_better
""".split()  # noqa: SIM905
_INCIDENTAL_CONFIG = {"transformers_version", "architectures", "auto_map", "dtype", "use_cache"}


def digest(pieces: Iterable[Any]) -> str:
    """A short hash of some buffers."""
    state = hashlib.sha256()
    for piece in pieces:
        state.update(piece)
    return state.hexdigest()[:16]


def hub_id(checkpoint: str | None) -> str | None:
    """None for a folder: a run's record goes into its model card, where a local path has no place."""
    return None if checkpoint is None or Path(checkpoint).exists() else checkpoint


def digest_weights(model: PreTrainedModel) -> str:
    """Of a loaded backbone, but for the token embeddings, whose appended rows depend on the machine's rounding."""
    tensors = (value for name, value in sorted(model.base_model.state_dict().items()) if "embed_tokens" not in name)
    return digest(tensor.float().cpu().contiguous().numpy() for tensor in tensors)


class _StopOnNaN(TrainerCallback):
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


class Run:
    """Guards `trainer.args.output_dir`, so that a rerun continues the same run or changes nothing.

    Args:
        about: What the run is, for its model card.
        inputs: What else decides the weights, such as digests of the data.
    """

    def __init__(self, trainer: Trainer, about: dict[str, Any], inputs: dict[str, Any]) -> None:
        self.trainer, self.args = trainer, trainer.args
        self.folder = Path(str(self.args.output_dir))
        config = {k: v for k, v in trainer.model.config.to_diff_dict().items() if k not in _INCIDENTAL_CONFIG}
        settings = {name: getattr(self.args, name) for name in _DECISIVE} | config | inputs
        record = json.loads(json.dumps({"format": FORMAT, **about, "settings": settings}))

        # A folder where nothing was saved yet has nothing to lose, and takes any settings.
        resuming = any(map(self._is_complete, self._checkpoints())) or self._has_model()
        if resuming:
            self._check_same(record)
        self.results: dict[str, Any] | None = None
        if self._has_model() and (self.folder / RESULTS).exists():
            logger.info(f"The run in {self.folder} is already finished.")
            self.results = json.loads((self.folder / RESULTS).read_bytes())
        trainer.accelerator.wait_for_everyone()
        if self.args.should_save and not resuming:
            write_json(self.folder / RECORD, record)

    def train(self) -> dict[str, Any]:
        """Train from the last complete checkpoint, save the model, and return Trainer's training metrics."""
        self._remove_incomplete()
        self.trainer.accelerator.wait_for_everyone()
        last = self.args.resume_from_checkpoint or next(map(str, self._checkpoints()), None)
        if last and self.args.save_only_model:
            raise ValueError(f"{last} was saved with --save_only_model, and cannot resume. Use another --output_dir.")
        logger.info(
            f"{f'Resuming from {last}' if last else 'Training'} with {self.args.world_size} process(es), each taking "
            f"{self.args.gradient_accumulation_steps} pass(es) of {self.args.train_batch_size} example(s) per update."
        )
        self.trainer.add_callback(_StopOnNaN())
        try:
            metrics = self._continue(last)
        except (OSError, RuntimeError, SafetensorError) as error:  # each writer has its own way to report a full disk
            if all(map(self._is_complete, self._checkpoints())):
                raise
            self._remove_incomplete()
            raise OSError(
                f"Could not save a checkpoint in {self.folder} ({error}). Is the disk full? "
                "Earlier checkpoints are whole, and the same command resumes from the last."
            ) from error
        self.trainer.save_model()
        self.trainer.save_state()
        return metrics

    def _continue(self, checkpoint: str | None) -> dict[str, Any]:
        state = checkpoint and TrainerState.load_from_json(str(Path(checkpoint, "trainer_state.json")))
        if not (state and state.global_step >= state.max_steps and state.epoch % 1):
            return self.trainer.train(resume_from_checkpoint=checkpoint).metrics
        # Training had ended within an epoch. Trainer would take one more step.
        final = (self.args.load_best_model_at_end and state.best_model_checkpoint) or checkpoint
        model, self.trainer.state = self.trainer.model, state
        model.load_state_dict(type(model).from_pretrained(final).state_dict())
        return {"epoch": state.epoch}

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """Write the results, last of all: they mark the run as finished."""
        if self.args.should_save:
            write_json(self.folder / RESULTS, dict(sorted(results.items())))
        self.trainer.accelerator.wait_for_everyone()
        return results

    def _has_model(self) -> bool:
        return any(self.folder.glob("*.safetensors")) or (self.folder / "pytorch_model.bin").exists()

    def _check_same(self, record: dict[str, Any]) -> None:
        if not (self.folder / RECORD).exists():
            raise FileExistsError(
                f"{self.folder} holds a model that this command did not make. Use another --output_dir."
            )
        earlier = json.loads((self.folder / RECORD).read_bytes())
        old, new = ({"kind": r["kind"], **r["settings"]} for r in (earlier, record))
        # Only what the earlier attempt recorded: a later release may record more.
        if changes := [
            f"{name} was {value!r}, now {new.get(name)!r}" for name, value in old.items() if new.get(name) != value
        ]:
            raise ValueError(
                f"{self.folder} holds a run that differs from this one: {'; '.join(changes)}. Nothing was changed. "
                "Repeat its command to resume it, or use another --output_dir."
            )

    def _checkpoints(self) -> list[Path]:
        return list_checkpoints(self.folder)[::-1]

    def _is_complete(self, checkpoint: Path) -> bool:
        """Trainer writes its state last, but the other processes write their random states in their own time."""
        try:
            json.loads((checkpoint / "trainer_state.json").read_bytes())
        except (OSError, ValueError):
            return False
        return all(map(zipfile.is_zipfile, checkpoint.glob("rng_state*.pth"))) and (
            self.args.save_on_each_node or len(list(checkpoint.glob("rng_state_*.pth"))) in (0, self._processes())
        )

    def _processes(self) -> int:
        """Of the attempt that wrote the checkpoints."""
        record = self.folder / RECORD
        return json.loads(record.read_bytes())["settings"]["world_size"] if record.exists() else self.args.world_size

    def _remove_incomplete(self) -> None:
        for checkpoint in self._checkpoints():
            if self.args.should_save and not self._is_complete(checkpoint):
                shutil.rmtree(checkpoint, ignore_errors=True)


def list_checkpoints(folder: str | os.PathLike[str]) -> list[Path]:
    """Oldest first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in Path(folder).glob("checkpoint-*")}
    return sorted((path for path, step in steps.items() if step.isdecimal()), key=lambda path: int(steps[path]))
