"""`run.json`: what a run is, and the settings that decide its weights."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, Trainer

from ..support.files import read_json
from ..support.outputs import RUN_RECORD
from ..training.devices import device_name
from ..training.sharding import describe_sharding
from .checkpoints import is_complete, list_checkpoints
from .migrations import upgrade_record

FORMAT = 4
Record = dict[str, Any]

# The arguments that decide the weights. Others, such as those for logging, may change between attempts.
_DECISIVE = """
    learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps num_train_epochs max_steps total_batch_size
    per_device_train_batch_size world_size optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon
    max_grad_norm label_smoothing_factor neftune_noise_alpha bf16 fp16 seed data_seed train_sampling_strategy
    dataloader_drop_last load_best_model_at_end metric_for_best_model greater_is_better
""".split()  # noqa: SIM905
# How the updates are computed. With another setup a run goes on, on the same rows, but not to the same bits.
_SETUP = ("device", "world_size", "per_device_train_batch_size", "bf16", "fp16")
_INCIDENTAL_CONFIG = {"transformers_version", "architectures", "auto_map", "dtype", "use_cache"}
_INCIDENTAL_CONFIG |= {"add_task_tokens", "token_types"}  # a run frames its own rows, and gives them no types
_PRIVATE_FLAGS = {"hub_token", "resume_from_checkpoint"}  # the record may be pushed with the model


def digest(pieces: Iterable[Any]) -> str:
    """A short hash of some buffers."""
    state = hashlib.sha256()
    for piece in pieces:
        state.update(piece)
    return state.hexdigest()[:16]


def digest_weights(model: PreTrainedModel) -> str:
    """Of a loaded backbone, but for the token embeddings, whose appended rows depend on the machine's rounding."""
    tensors = (value for name, value in sorted(model.base_model.state_dict().items()) if "embed_tokens" not in name)
    return digest(tensor.float().cpu().contiguous().numpy() for tensor in tensors)


def hub_id(checkpoint: str | None) -> str | None:
    """None for a folder: a run's record goes into its model card, where a local path has no place."""
    return None if checkpoint is None or Path(checkpoint).exists() else checkpoint


def make_record(trainer: Trainer, about: Record, inputs: Record, flags: Mapping[str, Any]) -> Record:
    config = {k: v for k, v in trainer.model.config.to_diff_dict().items() if k not in _INCIDENTAL_CONFIG}
    settings = {name: getattr(trainer.args, name) for name in _DECISIVE} | config | inputs
    settings |= {"device": device_name(trainer.args), "sharding": describe_sharding(trainer)}
    others = {name: value for name, value in flags.items() if name not in {*settings, *_PRIVATE_FLAGS}}
    return json.loads(json.dumps({"format": FORMAT, **about, "settings": settings, "flags": others}, default=str))


def read_record(folder: Path) -> Record | None:
    """None unless the file is ours."""
    record = read_json(folder / RUN_RECORD) if (folder / RUN_RECORD).is_file() else {}
    if not ({"format", "kind", "settings"} <= record.keys() and isinstance(record["format"], int)):
        return None
    if record["format"] > FORMAT:
        raise ValueError(f"{folder} holds a run of a later release of this package. Upgrade it.")
    return upgrade_record(record)


def saved_run(folder: Path) -> Record | None:
    """The record of a run that has saved something. Any other has nothing to lose, and takes any settings."""
    has_weights = any(folder.glob("model*.safetensors")) or any(is_complete(x, None) for x in list_checkpoints(folder))
    return read_record(folder) if has_weights else None


def run_to_follow(folder: Path, flags: Mapping[str, Any], other_seeds: Iterable[Path] = ()) -> Record | None:
    """Return the run whose rules this one takes: its own earlier attempt, the one that it resumes, or another seed."""
    checkpoint = flags.get("resume_from_checkpoint")
    resumed = [Path(str(checkpoint)).parent] if checkpoint else []
    return next(filter(None, map(saved_run, [folder, *resumed, *other_seeds])), None)


def differences(earlier: Record, now: Record, inputs: Iterable[str], ignored: Iterable[str] = ()) -> list[str]:
    """In what the earlier attempt recorded, since a later release may record more. An unrecorded input was unset."""
    old, new = ({"kind": record["kind"], **record["settings"]} for record in (earlier, now))
    names = dict.fromkeys([*old, "sharding", *inputs])
    ignored = [*ignored, *(name for name in old.keys() ^ new.keys() if name.startswith("test"))]  # it trains nothing
    # With these, the size of a pass and the number of processes decide which rows an update has.
    is_tied = new["dataloader_drop_last"] or new["train_sampling_strategy"] not in ("random", "sequential")
    free = {*_SETUP, *ignored} - ({"world_size", "per_device_train_batch_size"} if is_tied else set())
    return changes(old, new, [name for name in names if name not in free])


def changes(old: Record, new: Record, names: Iterable[str]) -> list[str]:
    return [f"{name} was {old.get(name)!r}, now {new.get(name)!r}" for name in names if old.get(name) != new.get(name)]


def setups(record: Record) -> list[Record]:
    """Those that a run has had, in order. All but the last have an `until_step`."""
    settings = record["settings"]
    return [*record.get("earlier_setups", []), {name: settings[name] for name in _SETUP if name in settings}]


def setup_at(record: Record, step: int) -> Record:
    """The one that made this update."""
    setup = next(setup for setup in setups(record) if step <= setup.get("until_step", step))
    return {name: setup[name] for name in _SETUP if name in setup}


def carry_setups(earlier: Record, now: Record, step: int) -> list[str]:
    """Note in `now` the setups that made the updates up to `step`, and return how its own differs from the last."""
    last = setup_at(earlier, step)
    history = [setup for setup in setups(earlier)[:-1] if setup["until_step"] < step]
    if changed := changes(last, now["settings"], last):
        history.append(last | {"until_step": step})
    if history:
        now["earlier_setups"] = history
    return changed
