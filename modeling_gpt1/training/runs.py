"""A run's folder, with its record, checkpoints and results. Running it again resumes it."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from safetensors import SafetensorError
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..loading.models import load_weights
from ..metrics.results import PREDICTIONS, RESULTS
from ..runs import checkpoints
from ..runs.checkpoints import MODEL_FILES, list_checkpoints, step_of
from ..runs.migrations import rules_of
from ..runs.records import (
    Record,
    carry_setups,
    changes,
    differences,
    make_record,
    read_record,
    run_to_follow,
    saved_run,
    setup_at,
    setups,
)
from ..support.files import read_json
from ..support.outputs import LEDGER, LOCK, RUN_RECORD, OutputFolder
from ..support.quiet import not_logging
from .callbacks import PassOverUntrained, Patience, Progress, StopOnNaN
from .devices import cpu_has_bf16
from .preemption import SaveOnSigterm
from .sharding import load_models_whole

logger = logging.getLogger(__name__)

CURVE = "learning_curve.png"
# A user who gives one of these has asked for checkpoints, so a finished run keeps them.
_CHECKPOINT_FLAGS = ("save_strategy", "save_steps", "save_total_limit", "save_only_model", "resume_from_checkpoint")
_FULL_DISK = 2**26  # bytes left


class Run(TrainerCallback):
    """A rerun continues the same run, or changes nothing. `results` are those of a finished one.

    Making one checks the folder. `files` are what the run will write besides its model, record, curve and results.
    """

    def __init__(self, folder: OutputFolder, files: Sequence[str] = (), pushes: bool = False) -> None:
        self.folder, self.path, self.earlier = folder, folder.path, saved_run(folder.path)
        self.model_files = [*MODEL_FILES, *["README.md"] * pushes]
        names = [*self.model_files, RUN_RECORD, CURVE, RESULTS, *files]
        is_ours = read_record(self.path) is not None
        if is_ours:
            folder.adopt(*(name for name in names if not name.endswith((".csv", ".md"))))
        is_finished = self.earlier and any(self.path.glob("model*.safetensors")) and (self.path / RESULTS).exists()
        self.results = read_json(self.path / RESULTS) if is_finished else None
        if self.results is None:
            folder.check(*names, "pytorch_model.bin", "adapter_config.json")  # these would pass for the model
        if folder.is_writer and not is_ours and (foreign := list_checkpoints(self.path)):
            raise FileExistsError(f"{foreign[0]} is not from this command. Move it or use another --output_dir.")
        if pushes and (inside := [path for path in folder.inputs if self.path.resolve() in path.parents]):
            raise ValueError(f"--push_to_hub sends all of {self.path}, and so {inside[0].name} too. Move that out.")

    def begin(
        self,
        trainer: Trainer,
        about: Record,
        inputs: Record,
        flags: Mapping[str, Any],
        other_seeds: Sequence[Path] = (),
    ) -> None:
        """Check that this is the run that the folder holds, and record it.

        Args:
            about: What the run is, for its model card.
            inputs: What else decides the weights, such as digests of the data.
            flags: The training arguments that the user gave.
            other_seeds: Runs from which it may differ only in its seed.
        """
        self.trainer, self.args = trainer, trainer.args
        is_asked = any(flags.get(name) is not None for name in _CHECKPOINT_FLAGS)
        self.keeps_checkpoints = is_asked or rules_of(self.earlier).keeps_checkpoints
        self.record, self.model_class = make_record(trainer, about, inputs, flags), type(trainer.model)
        self.last = self.args.resume_from_checkpoint or self._last_checkpoint()
        load_models_whole(self.args)  # again, since the Accelerator has switched DeepSpeed's loading back on
        self._check_processes_agree()
        if given := self.args.resume_from_checkpoint:  # in a new folder, a run may go on for longer
            if read_record(Path(given).parent) is None:
                logger.warning(f"{given} has no run.json beside it, so nothing shows that it is from this run.")
            self._check_same(Path(given).parent, inputs, ignored=["max_steps", "num_train_epochs", "eval_steps"])
        is_partly_new = bool(inputs.get("from_scratch")) or inputs.get("transfer_layers") is not None
        for folder in other_seeds:
            self._check_same(folder, inputs, ignored=["seed", *["starting weights"] * is_partly_new])
        if followed := run_to_follow(self.path, flags, other_seeds):
            self.record["format"] = followed["format"]
        if self.earlier:
            self._check_same(self.path, inputs)
            last = setups(self.earlier)[-1]
            if self.results is not None and (changed := changes(last, self.record["settings"], last.keys() & flags)):
                raise ValueError(f"{self.path} holds a run that is finished, and differs: {'; '.join(changed)}.")
            self._follow_setups(self.earlier)
        if self.results is None:
            self.folder.write_json(RUN_RECORD, self.record)
            return
        before: Any = (self.earlier or {}).get("flags", self.record["flags"])
        idle = [f"--{name}" for name, value in self.record["flags"].items() if before.get(name) != value]
        if "--push_to_hub" in idle or self.args.resume_from_checkpoint:
            raise ValueError(
                f"The run in {self.path} is finished, so --push_to_hub and --resume_from_checkpoint have nothing to "
                "act on. Publish it with `gpt1 upload`, or use another --output_dir."
            )
        self.record["flags"] = before
        logger.info(f"The run in {self.path} is already finished.")
        if idle:
            logger.warning(f"As it is finished, {' and '.join(idle)} can change nothing.")

    def _check_same(self, folder: Path, inputs: Record, ignored: Sequence[str] = ()) -> None:
        if (theirs := saved_run(folder)) and (changed := differences(theirs, self.record, inputs, ignored)):
            raise ValueError(
                f"{folder} holds a run that differs from this one: {'; '.join(changed)}. Nothing was changed. "
                "Repeat its command to resume it, or start in another --output_dir."
            )

    def _check_processes_agree(self) -> None:
        """Each machine reads its own data and its own view of the folder. No process passes until all have."""
        own = self.record["settings"] | {"the last checkpoint": self.last and Path(self.last).name}
        first, *others = gather_object([own | {"device": None, "finished": self.results is not None}])
        for rank, other in enumerate(others, 1):
            if changed := changes(first, other, first):
                raise ValueError(
                    f"Going from process 0 to process {rank}, {'; '.join(changed)}. All machines need the same "
                    "command, data and kind of card, and one --output_dir that they share."
                )

    def _follow_setups(self, earlier: Record) -> None:
        if self.results is not None:  # this attempt trains nothing
            self.record["settings"] |= setups(earlier)[-1]
            self.record |= {name: earlier[name] for name in earlier.keys() & {"earlier_setups"}}
        elif self.last:
            step = read_json(Path(self.last, "trainer_state.json"))["global_step"]
            if changed := carry_setups(earlier, self.record, step):
                logger.warning(
                    f"The run goes on with the same batch and rows, but is no longer bit-exact: {'; '.join(changed)}."
                )

    def train(self, shown_scores: Sequence[str], patience: Patience | None = None) -> dict[str, Any]:
        """From the last complete checkpoint. It returns Trainer's metrics, and which model was kept."""
        args, trainer, progress = self.args, self.trainer, Progress(shown_scores)
        last, sigterm = self.last, None
        if args.save_strategy != "no" and not args.save_only_model:
            sigterm = SaveOnSigterm(trainer)
        logger.info(
            f"{f'Resuming from {last}' if last else 'Training'} with {args.world_size} process(es), each taking "
            f"{args.gradient_accumulation_steps} pass(es) of {args.train_batch_size} example(s) per update."
        )
        if args.use_cpu and not args.bf16 and cpu_has_bf16():
            logger.info("This CPU computes in bfloat16 too, so --bf16 would be faster.")
        self.limit, args.save_total_limit = args.save_total_limit, None  # Trainer would remove whole folders
        args.eval_on_start = args.eval_on_start and not last
        progress.replace_default(trainer)
        for callback in filter(None, (self, sigterm, StopOnNaN(), PassOverUntrained(), patience)):
            trainer.add_callback(callback)
        with ExitStack() as stack:
            stack.callback(progress.close)
            if sigterm:
                stack.enter_context(sigterm.listening())
            stack.enter_context(self._explaining_failed_saves())
            stack.enter_context(not_logging("transformers.trainer", "recorded in the resumed state does not exist"))
            stack.enter_context(
                not_logging("transformers.trainer_utils", "do not match the ones in the `trainer_state")
            )
            self.folder.remove(PREDICTIONS)
            if args.push_to_hub:  # which copies each checkpoint's model into the folder
                self.folder.keep_off_the_hub(PREDICTIONS, LEDGER, LOCK)
                stack.enter_context(self.folder.writing(*self.model_files))
            metrics = self._continue(last, patience)
        state = trainer.state
        best = state.best_model_checkpoint if args.load_best_model_at_end else None
        kept = step_of(best) if best else state.global_step
        epochs = {entry["step"]: entry["epoch"] for entry in state.log_history if "epoch" in entry}
        return metrics | {
            "train_steps": state.global_step,
            "kept_step": kept,
            "kept_epoch": epochs.get(kept, state.epoch),
        }

    def _last_checkpoint(self) -> str | None:
        record = None if self.args.save_on_each_node else self.earlier
        for path in reversed(list_checkpoints(self.path)):
            if checkpoints.is_complete(path, setup_at(record, step_of(path))["world_size"] if record else None):
                return str(path)
        return None

    def _continue(self, checkpoint: str | None, patience: Patience | None) -> dict[str, Any]:
        self.best_checkpoint = None
        if checkpoint is None:
            return self.trainer.train().metrics
        state = TrainerState.load_from_json(str(Path(checkpoint, "trainer_state.json")))
        if state.best_model_checkpoint:  # the folder may have moved
            self.best_checkpoint = Path(checkpoint).with_name(Path(state.best_model_checkpoint).name)
        if self.best_checkpoint and not self.best_checkpoint.is_dir():
            logger.warning(f"{self.best_checkpoint}, the best so far, is gone. The best of those to come will be kept.")
            self.best_checkpoint = None
        if best := self.best_checkpoint if self.args.load_best_model_at_end else None:
            checkpoints.check(best, with_optimizer=False)
        is_over = state.global_step >= state.max_steps or (patience and patience.is_exhausted(self.args, state))
        checkpoints.check(Path(checkpoint), with_optimizer=not is_over)
        if not is_over:
            return self.trainer.train(resume_from_checkpoint=checkpoint).metrics
        # Trainer would take one more step.
        self.trainer.state, state.best_model_checkpoint = state, best and str(best)
        self.restore(str(best or checkpoint))
        return {"epoch": state.epoch}

    def restore(self, checkpoint: str) -> None:
        """Give the model a checkpoint's weights."""
        model = self.trainer.model
        if hasattr(model, "peft_config"):
            model.load_adapter(checkpoint, model.active_adapter)
        elif self.record["settings"]["sharding"]:
            self.trainer.unshard(load_weights(self.model_class, checkpoint, config=model.config, dtype="float32"))
        else:
            model.load_state_dict(load_weights(self.model_class, checkpoint).state_dict())

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        state.compute_steps(args, state.max_steps)  # or the intervals would be the earlier attempt's
        state.best_model_checkpoint = self.best_checkpoint and str(self.best_checkpoint)
        if self.best_checkpoint is None:
            state.best_metric = state.best_global_step = None

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.should_save:
            latest = self.path / f"checkpoint-{state.global_step}"
            if (adapter := latest / "adapter_model.safetensors").exists():  # PEFT leaves out the head's labels
                self.trainer.model.config.to_json_file(latest / "config.json")
                shutil.copymode(latest / "config.json", adapter)
            checkpoints.rotate(self.path, self.limit, [latest.name, Path(state.best_model_checkpoint or "").name])

    @contextmanager
    def _explaining_failed_saves(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, SafetensorError) as error:  # each writer has its own kind
            unfinished = self.path / f"checkpoint-{self.trainer.state.global_step}"
            if not (self.folder.is_writer and unfinished.exists()) or checkpoints.is_complete(unfinished, None):
                raise
            is_full = shutil.disk_usage(self.path).free < _FULL_DISK
            checkpoints.remove(unfinished)
            raise OSError(
                f"Could not save {unfinished}{', for the disk is full' * is_full}: {error}. "
                "Earlier checkpoints are whole, and the same command resumes from the last."
            ) from error

    def make_model_whole(self) -> None:
        """Once training is over, give every process the whole model, without shards or adapters."""
        trainer = self.trainer
        if hasattr(trainer.model, "peft_config"):
            trainer.model = trainer.model.merge_and_unload()
        elif trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            gathered = self.path / ".gathered"
            trainer.save_model(str(gathered), _internal_call=True)
            trainer.accelerator.wait_for_everyone()
            self.restore(str(gathered))
            trainer.accelerator.wait_for_everyone()
            if self.args.should_save:
                shutil.rmtree(gathered)

    def save_model(self) -> None:
        trainer = self.trainer
        if hasattr(trainer.model, "peft_config"):
            trainer.model = trainer.model.merge_and_unload()
        with self.folder.writing(*self.model_files):
            try:
                trainer.save_model()
            except (RuntimeError, SafetensorError) as error:
                raise OSError(f"Could not save the model in {self.path}: {error}") from error
            trainer.save_state()
        if self.folder.is_writer:
            checkpoints.rotate(self.path, self.limit, [Path(trainer.state.best_model_checkpoint or "").name])
        trainer.accelerator.wait_for_everyone()

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """Write the results, which mark the run as finished. Only then can its checkpoints go."""
        results = dict(sorted(results.items()))
        self.folder.write_json(RESULTS, results)
        self.trainer.accelerator.wait_for_everyone()
        if self.args.should_save and self.results is None and not self.keeps_checkpoints:
            checkpoints.remove_all(self.path)
        return results
