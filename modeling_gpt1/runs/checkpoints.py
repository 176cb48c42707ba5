"""A run's `checkpoint-N` folders. Of what they hold, only what Trainer wrote is ever removed."""

import json
import os
import shutil
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..loading.models import check_files

MODEL_FILES = (
    *("config.json", "generation_config.json", "model.safetensors", "model.safetensors.index.json"),
    *("model-*-of-*.safetensors", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    *("training_args.bin", "trainer_state.json"),
)
_STATE_FILES = (
    *("optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state*.pth", "*_gpt1.py"),
    *("adapter_config.json", "adapter_model.safetensors"),
    *("pytorch_model_fsdp*", "optimizer.bin", "optimizer_0", "global_step*", "latest", "zero_to_fp32.py"),  # sharded
)
_FORMAT_1_CODE = """
    auto_gpt1 backbone causal_lm config cpu heads lm_head lstm
    packing positions pretrained released standalone text_rules tokenizer
"""


def list_checkpoints(folder: str | os.PathLike[str]) -> list[Path]:
    """Oldest first."""
    named = Path(folder).glob("checkpoint-*")
    return sorted((path for path in named if path.name.removeprefix("checkpoint-").isdecimal()), key=step_of)


def step_of(checkpoint: str | os.PathLike[str]) -> int:
    return int(Path(checkpoint).name.removeprefix("checkpoint-"))


def is_complete(checkpoint: Path, processes: int | None) -> bool:
    """Trainer writes its state last, but the other processes write their random states in their own time."""
    try:
        step = json.loads((checkpoint / "trainer_state.json").read_bytes())["global_step"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    states = list(checkpoint.glob("rng_state*.pth"))
    if states and processes:  # any others are left from an attempt with another number
        names = [f"rng_state_{rank}.pth" for rank in range(processes)] if processes > 1 else ["rng_state.pth"]
        states = [checkpoint / name for name in names]
    return all(map(zipfile.is_zipfile, states)) and checkpoint.name == f"checkpoint-{step}"


def check(checkpoint: Path, with_optimizer: bool) -> None:
    """Raise for a file that was damaged after it was saved."""
    try:
        check_files(checkpoint)
        for path in (checkpoint / name for name in ("optimizer.pt", "scheduler.pt") if with_optimizer):
            if path.exists() and not zipfile.is_zipfile(path):
                raise ValueError(f"{path} is damaged.")
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. Delete {checkpoint} to go on without it.") from error
    if with_optimizer and not any(any(checkpoint.glob(name)) for name in ("optimizer*", "global_step*")):
        raise ValueError(
            f"{checkpoint} has no optimizer.pt, as with --save_only_model, and cannot resume. Use another --output_dir."
        )


def remove(checkpoint: Path) -> None:
    """A file of the user's stays, and with it the folder."""
    if checkpoint.is_symlink():
        return
    patterns = ["trainer_state.json", *MODEL_FILES, *_STATE_FILES]  # the first, so that no part passes for the whole
    if (checkpoint / "text_rules.py").exists():
        patterns += [f"{name}.py" for name in _FORMAT_1_CODE.split()]
    if (card := checkpoint / "README.md").is_file() and b"library_name: peft" in card.read_bytes():
        patterns.append(card.name)
    for path in (path for pattern in patterns for path in checkpoint.glob(pattern)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    with suppress(OSError):
        checkpoint.rmdir()


def remove_all(folder: Path) -> None:
    """Remove a finished run's checkpoints. A folder that only has such a name may be the user's, and stays."""
    for path in list_checkpoints(folder):
        if is_complete(path, None):
            remove(path)


def rotate(folder: Path, limit: int | None, needed: Collection[str]) -> None:
    """Remove the oldest beyond `limit`, but none of the names that are `needed`."""
    saved = [path for path in list_checkpoints(folder) if is_complete(path, None)]
    spare = [path for path in saved if path.name not in needed]
    for path in spare[: max(0, len(saved) - limit) if limit else 0]:
        remove(path)
