"""Makes the record of a run from its Trainer, with digests of its data and weights."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PreTrainedModel, PreTrainedTokenizerBase, Trainer

from ...runs.migrations import FORMAT
from ...runs.records import Record, defaults_of
from ..devices import device_name
from ..sharding import describe_sharding

# These arguments decide the weights. The others, such as those for logging, may change when a run resumes.
_DECISIVE_ARGUMENTS = (
    "learning_rate",
    "lr_scheduler_type",
    "lr_scheduler_kwargs",
    "warmup_steps",
    "num_train_epochs",
    "max_steps",
    "total_batch_size",
    "per_device_train_batch_size",
    "world_size",
    "optim",
    "optim_args",
    "weight_decay",
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    "max_grad_norm",
    "label_smoothing_factor",
    "neftune_noise_alpha",
    "bf16",
    "fp16",
    "seed",
    "data_seed",
    "train_sampling_strategy",
    "dataloader_drop_last",
    "load_best_model_at_end",
    "metric_for_best_model",
    "greater_is_better",
)

# These fields of the model's config do not. A run adds the task tokens itself, and passes no token types.
_INCIDENTAL_CONFIG = (
    "transformers_version",
    "architectures",
    "auto_map",
    "dtype",
    "use_cache",
    "add_task_tokens",
    "token_types",
    "no_answer_at_start",
)

# A user may share the folder.
_PRIVATE_FLAGS = ("hub_token", "resume_from_checkpoint")


def make_record(
    trainer: Trainer,
    *,
    about: Mapping[str, Any],
    settings: Mapping[str, Any],
    flags: Mapping[str, Any],
    earlier: Record | None,
) -> Record:
    """Describe the run that `trainer` is set up for.

    Args:
        about: The run's `kind`, and what its model card says of it.
        settings: What decides the weights besides the training arguments and the model's config.
        flags: The training arguments that the user gave.
        earlier: The run that this one continues, if any.
    """
    all_settings = {name: getattr(trainer.args, name) for name in _DECISIVE_ARGUMENTS}
    for name, value in trainer.model.config.to_diff_dict().items():
        if name not in _INCIDENTAL_CONFIG:
            all_settings[name] = value
    all_settings.update(settings)
    all_settings["device"] = device_name(trainer.args)
    all_settings["sharding"] = describe_sharding(trainer)

    left_out = {*all_settings, *_PRIVATE_FLAGS}
    record = {
        "format": FORMAT,
        **about,
        "settings": all_settings,
        "flags": {name: value for name, value in flags.items() if name not in left_out},
        "defaults": defaults_of(earlier),
    }
    # The values become JSON's, so that they can be compared with a record that was read from disk.
    return json.loads(json.dumps(record, default=str))


def hub_id(checkpoint: str | None) -> str | None:
    """Return a Hub id as it is, and None for a folder: a local path has no place in a model card."""
    if checkpoint is None or Path(checkpoint).exists():
        return None
    return checkpoint


def digest_rows(rows: Dataset) -> str:
    """Hash the token ids and the labels of encoded rows."""
    batches = rows.iter(batch_size=1000)
    return _digest(json.dumps([batch["input_ids"], batch.get("label")]).encode() for batch in batches)


def digest_vocabulary(tokenizer: PreTrainedTokenizerBase) -> str:
    """Hash the tokens in the order of their ids."""
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    return _digest(token.encode() for token in tokens)


def digest_weights(model: PreTrainedModel) -> str:
    """Hash the backbone without its token embeddings, whose added rows depend on the machine's rounding."""
    weights = model.base_model.state_dict()
    names = [name for name in sorted(weights) if "embed_tokens" not in name]
    return _digest(weights[name].float().cpu().contiguous().numpy() for name in names)


def _digest(buffers: Iterable[Any]) -> str:
    state = hashlib.sha256()
    for buffer in buffers:
        state.update(buffer)
    return state.hexdigest()[:16]
