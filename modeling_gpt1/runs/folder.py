"""A run's output folder. A command that is run again either continues the same run there, or changes nothing."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from ..loading.damage import check_files
from ..metrics.results import RESULTS
from ..support.files import read_json
from ..support.outputs import RUN_RECORD, OutputFolder, claim
from .checkpoints import MODEL_FILES, TRAINER_STATE, is_complete, list_checkpoints, step_of
from .migrations import adopt_run_files
from .records import (
    Record,
    describe_changes,
    find_differences,
    has_model,
    latest_setup,
    read_record,
    read_saved_run,
    setup_at,
)

logger = logging.getLogger(__name__)

LEARNING_CURVE = "learning_curve.png"


@contextmanager
def open_run_folder(
    args: TrainingArguments, inputs: Iterable[Any], score_files: Sequence[str] = ()
) -> Iterator["RunFolder"]:
    """Lock `args.output_dir`, and check that the run would overwrite nothing of the user's.

    Args:
        inputs: What the run reads. Any file among them is protected.
        score_files: What the run writes besides its model, record, learning curve and results.
    """
    with claim(str(args.output_dir), inputs, args.should_save) as output:
        folder = RunFolder(output)
        folder.check_writable(score_files)
        yield folder


class RunFolder:
    """A locked folder, and the run that it held when it was opened.

    Attributes:
        output: Writes the files, and knows which are ours.
        record: The record of the last attempt, or None if no attempt has saved weights.
        results: The results if the run is finished, or else None.
    """

    def __init__(self, output: OutputFolder) -> None:
        self.output = output
        self.path = output.path
        self.record = read_saved_run(self.path)

        is_finished = self.record is not None and has_model(self.path) and (self.path / RESULTS).exists()
        self.results = read_json(self.path / RESULTS) if is_finished else None

    def check_writable(self, score_files: Sequence[str]) -> None:
        """Raise if the run would overwrite, or be mistaken for, a file that is not ours."""
        names = [*MODEL_FILES, RUN_RECORD, LEARNING_CURVE, RESULTS, *score_files]
        holds_run = read_record(self.path) is not None
        if holds_run:
            adopt_run_files(self.output, names)
        if self.results is None:
            # transformers would load either of the last two in place of our model.
            self.output.check(*names, "pytorch_model.bin", "adapter_config.json")

        checkpoints = list_checkpoints(self.path)
        if checkpoints and not holds_run and self.output.is_writer:
            raise FileExistsError(f"{checkpoints[0]} is not from this command. Move it or use another --output_dir.")

    def last_checkpoint(self) -> Path | None:
        """Return the last checkpoint that has every process's files."""
        for path in reversed(list_checkpoints(self.path)):
            world_size = None if self.record is None else setup_at(self.record, step_of(path))["world_size"]
            if is_complete(path, world_size):
                return path
        return None

    def begin_attempt(self, record: Record, checkpoint: Path | None) -> None:
        """Write the record of an attempt that trains on from `checkpoint`, or from the start."""
        if self.record is not None and checkpoint is not None:
            record = _with_earlier_setups(record, self.record, checkpoint)
        self.output.write_json(RUN_RECORD, record)

    def check_repeats_finished_run(self, record: Record, given_flags: Collection[str]) -> None:
        """Refuse, or warn of, the flags that come too late because the run is finished."""
        assert self.record is not None
        try:
            check_files(self.path)
        except ValueError as error:
            raise ValueError(f"{str(error).rstrip('.')}. To train again, use another --output_dir.") from error
        setup = latest_setup(self.record)
        changes = describe_changes(setup, record["settings"], [name for name in setup if name in given_flags])
        if changes:
            raise ValueError(f"{self.path} holds a run that is finished, and differs: {'; '.join(changes)}.")

        if "resume_from_checkpoint" in given_flags:
            raise ValueError(
                f"The run in {self.path} is finished, so --resume_from_checkpoint has nothing to act on. "
                "Use another --output_dir."
            )
        changed = [name for name, value in record["flags"].items() if self.record["flags"].get(name) != value]
        new_flags = [f"--{name}" for name in changed if "hub" not in name]  # A finished run can still be pushed.
        logger.info(f"The run in {self.path} is already finished.")
        if new_flags:
            logger.warning(f"As it is finished, {' and '.join(new_flags)} can change nothing.")

    def write_results(self, results: dict[str, Any]) -> dict[str, Any]:
        """Write the results, which mark the run as finished, and return them sorted by name."""
        results = dict(sorted(results.items()))
        self.output.write_json(RESULTS, results)
        return results


def check_same_run(folder: Path, record: Record, ignored: Sequence[str] = ()) -> None:
    """Raise if `folder` holds a run that differs from `record` in more than the `ignored` settings."""
    theirs = read_saved_run(folder)
    if theirs is None:
        return
    differences = find_differences(theirs, record, ignored)
    if differences:
        raise ValueError(
            f"{folder} holds a run that differs from this one: {'; '.join(differences)}. Nothing was changed. "
            "Repeat its command to resume it, or start in another --output_dir."
        )


def check_checkpoint_is_of_run(checkpoint: Path, record: Record) -> None:
    """Raise if a checkpoint that the user named is from another run. The run may go on for longer than planned."""
    if read_record(checkpoint.parent) is None:
        logger.warning(f"{checkpoint} has no run.json beside it, so nothing shows that it is from this run.")
    check_same_run(checkpoint.parent, record, ignored=["max_steps", "num_train_epochs", "eval_steps"])


def check_differs_only_in_seed(folder: Path, record: Record) -> None:
    """Raise if `folder` holds a run that differs from `record` in more than its seed."""
    settings = record["settings"]
    ignored = ["seed"]
    if settings.get("from_scratch") or settings.get("transfer_layers") is not None:
        ignored.append("starting weights")  # The seed draws some of them.
    check_same_run(folder, record, ignored)


def _with_earlier_setups(record: Record, earlier: Record, checkpoint: Path) -> Record:
    """Add to `record` the setups that computed the updates up to `checkpoint`, and warn if its own is another."""
    step = read_json(checkpoint / TRAINER_STATE)["global_step"]
    setups = [setup for setup in earlier.get("earlier_setups", []) if setup["until_step"] < step]

    last_setup = setup_at(earlier, step)
    changes = describe_changes(last_setup, record["settings"], last_setup.keys())
    if changes:
        logger.warning(
            f"The run goes on with the same batch and rows, but is no longer bit-exact: {'; '.join(changes)}."
        )
        setups.append({**last_setup, "until_step": step})
    return {**record, "earlier_setups": setups} if setups else record
