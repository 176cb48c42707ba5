"""Finds, checks and removes a run's `checkpoint-N` folders. Only the files that Trainer wrote are ever removed."""

import json
import os
import shutil
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..loading.damage import check_files
from ..support.files import read_json
from .migrations import outdated_checkpoint_files

TRAINER_STATE = "trainer_state.json"

# Trainer writes these for the final model, and into every checkpoint.
MODEL_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "training_args.bin",
    TRAINER_STATE,
)
_RESUMING_FILES = ("optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state*.pth")
_CODE_FILES = ("*_gpt1.py",)
_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
_FSDP_FILES = ("pytorch_model_fsdp*", "optimizer.bin", "optimizer_0")
_DEEPSPEED_FILES = ("global_step*", "latest", "zero_to_fp32.py")


def list_checkpoints(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the folders that are named as checkpoints, oldest first."""
    paths = Path(folder).glob("checkpoint-*")
    numbered = [path for path in paths if path.name.removeprefix("checkpoint-").isdecimal()]
    return sorted(numbered, key=step_of)


def complete_checkpoints(folder: Path) -> list[Path]:
    """Return the checkpoints that were saved to the end, oldest first. Any other folder may be the user's."""
    return [path for path in list_checkpoints(folder) if is_complete(path)]


def checkpoint_path(folder: Path, step: int) -> Path:
    """Return where Trainer saves the checkpoint of this update."""
    return folder / f"checkpoint-{step}"


def step_of(checkpoint: str | os.PathLike[str]) -> int:
    """Return the number in a checkpoint's name."""
    return int(Path(checkpoint).name.removeprefix("checkpoint-"))


def is_complete(checkpoint: Path, world_size: int | None = None) -> bool:
    """Tell whether a checkpoint was saved to the end, by `world_size` processes if that is known."""
    # The first process writes the trainer's state last.
    try:
        step = json.loads((checkpoint / TRAINER_STATE).read_bytes())["global_step"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    if checkpoint.name != f"checkpoint-{step}":
        return False
    # The other processes write their random states in their own time.
    return all(zipfile.is_zipfile(path) for path in _random_states(checkpoint, world_size))


def _random_states(checkpoint: Path, world_size: int | None) -> list[Path]:
    """Return the files that must be whole. An attempt with more processes may have left others."""
    found = list(checkpoint.glob("rng_state*.pth"))
    if not found or world_size is None:
        return found
    if world_size == 1:
        return [checkpoint / "rng_state.pth"]
    return [checkpoint / f"rng_state_{rank}.pth" for rank in range(world_size)]


def check_model(checkpoint: Path) -> None:
    """Raise if the checkpoint's model was damaged after it was saved."""
    try:
        check_files(checkpoint)
    except ValueError as error:
        cause = str(error).rstrip(".")
        raise ValueError(f"{cause}. Delete {checkpoint} to go on without it.") from error


def check_optimizer(checkpoint: Path) -> None:
    """Raise if the checkpoint's optimizer or scheduler is missing or damaged."""
    for path in (checkpoint / "optimizer.pt", checkpoint / "scheduler.pt"):
        if path.exists() and not zipfile.is_zipfile(path):
            raise ValueError(f"{path} is damaged. Delete {checkpoint} to go on without it.")

    # DeepSpeed keeps the optimizer in a folder named for the step.
    has_optimizer = any(checkpoint.glob("optimizer*")) or any(checkpoint.glob("global_step*"))
    if not has_optimizer:
        raise ValueError(
            f"{checkpoint} has no optimizer.pt, as with --save_only_model, and cannot resume. Use another --output_dir."
        )


def remove_checkpoint(checkpoint: Path) -> None:
    """Remove what Trainer wrote. A file that the user added stays, and so does the folder."""
    if checkpoint.is_symlink():
        return
    for pattern in _trainers_files(checkpoint):
        for path in checkpoint.glob(pattern):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    with suppress(OSError):
        checkpoint.rmdir()


def _trainers_files(checkpoint: Path) -> list[str]:
    patterns = [
        TRAINER_STATE,  # It goes first, so that a half-removed checkpoint is not taken for a complete one.
        *MODEL_FILES,
        *_RESUMING_FILES,
        *_CODE_FILES,
        *_ADAPTER_FILES,
        *_FSDP_FILES,
        *_DEEPSPEED_FILES,
        *outdated_checkpoint_files(checkpoint),
    ]
    readme = checkpoint / "README.md"
    if readme.is_file() and b"library_name: peft" in readme.read_bytes():
        patterns.append(readme.name)
    patterns.append(_temporary_mark(checkpoint).name)  # It goes last, so that a half-removed checkpoint has it.
    return patterns


def remove_oldest(folder: Path, limit: int | None, keep: Collection[str]) -> None:
    """Remove the oldest checkpoints until `limit` are left, but none whose name is in `keep`."""
    if not limit:
        return
    saved = complete_checkpoints(folder)
    excess = max(0, len(saved) - limit)
    removable = [path for path in saved if path.name not in keep]
    for path in removable[:excess]:
        remove_checkpoint(path)


def begin_temporary(checkpoint: Path) -> None:
    """Make a folder for a checkpoint, and mark it as one that `remove_leftovers` may remove."""
    remove_checkpoint(checkpoint)  # A killed attempt may have left part of one.
    checkpoint.mkdir(exist_ok=True)
    _temporary_mark(checkpoint).touch()


def remove_leftovers(folder: Path) -> None:
    """Remove the temporary checkpoints that cannot resume, unless one that can has its best weights there."""
    complete = complete_checkpoints(folder)
    needed = {path.name for path in complete}
    for path in complete:
        best = read_json(path / TRAINER_STATE).get("best_model_checkpoint")
        if best:
            needed.add(Path(best).name)

    for path in list_checkpoints(folder):
        if path.name not in needed and _temporary_mark(path).exists():
            remove_checkpoint(path)


def _temporary_mark(checkpoint: Path) -> Path:
    # The mark has the folder's name, so that it does not apply to a copy that the user has made.
    return checkpoint / f".temporary-{checkpoint.name}"
