"""Refuses the training flags that make no sense, or that would have no effect."""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import TrainingArguments, get_scheduler
from transformers.integrations import get_available_reporting_integrations

from ...runs.checkpoints import TRAINER_STATE
from ..sharding import sharding_library


class _Range(NamedTuple):
    description: str
    contains: Callable[[Any], bool]


_POSITIVE = _Range("above 0", lambda value: value > 0)
_NOT_NEGATIVE = _Range("0 or more", lambda value: value >= 0)
_FRACTION = _Range("0 or more, and below 1", lambda value: 0 <= value < 1)
_COUNT = _Range("a whole number above 0", lambda value: value >= 1 and value % 1 == 0)
_COUNT_OR_UNSET = _Range(_COUNT.description, lambda value: value == -1 or _COUNT.contains(value))
_SEED = _Range("a whole number from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32 and value % 1 == 0)

_RANGES = {
    "num_train_epochs": _POSITIVE,
    "adam_epsilon": _POSITIVE,
    "neftune_noise_alpha": _POSITIVE,
    "logging_steps": _POSITIVE,
    "eval_steps": _POSITIVE,
    "save_steps": _POSITIVE,
    "learning_rate": _NOT_NEGATIVE,
    "warmup_steps": _NOT_NEGATIVE,
    "weight_decay": _NOT_NEGATIVE,
    "max_grad_norm": _NOT_NEGATIVE,
    "eval_delay": _NOT_NEGATIVE,
    "save_total_limit": _NOT_NEGATIVE,
    "dataloader_num_workers": _NOT_NEGATIVE,
    "adam_beta1": _FRACTION,
    "adam_beta2": _FRACTION,
    "label_smoothing_factor": _FRACTION,
    "total_batch_size": _COUNT,
    "per_device_train_batch_size": _COUNT,
    "per_device_eval_batch_size": _COUNT,
    "gradient_accumulation_steps": _COUNT,
    "eval_accumulation_steps": _COUNT,
    "max_steps": _COUNT_OR_UNSET,
    "seed": _SEED,
    "data_seed": _SEED,
}

# Trainer offers these to scripts. Our commands decide them, each for this reason.
_UNSUPPORTED = {
    "auto_find_batch_size": "it would change the batch size, which --per_device_train_batch_size sets",
    "batch_eval_metrics": "the metrics need all the rows at once",
    "enable_jit_checkpoint": "SIGTERM saves a checkpoint without it",
    "eval_do_concat_batches": "the metrics need all the rows at once",
    "eval_use_gather_object": "the metrics need plain tensors",
    "include_for_metrics": "the metrics read only logits and labels",
    "prediction_loss_only": "the command decides what validation computes",
    "save_on_each_node": "the machines need one --output_dir that they share",
    "ignore_data_skip": "a resumed run would train on other rows",
    "label_names": "the labels are those of --label_column",
    "length_column_name": "the lengths are counted in tokens",
    "remove_unused_columns": "the command makes the model's inputs",
    "restore_callback_states_from_checkpoint": "resuming restores all that is needed",
    "use_liger_kernel": "Liger has no kernels for GPT-1",
    "liger_kernel_config": "Liger has no kernels for GPT-1",
    "parallelism_config": "the processes share only the batch, or with --fsdp the model too",
    "optim_target_modules": "it is for optimizers that this model is not set up for",
}


class _Requirement(NamedTuple):
    """What some flags need in order to have an effect."""

    flags: Sequence[str]
    description: str
    is_met: Callable[[TrainingArguments], bool]


_REQUIREMENTS = (
    _Requirement(["eval_steps"], "--eval_strategy steps", lambda args: args.eval_strategy == "steps"),
    _Requirement(["save_steps"], "--save_strategy steps", lambda args: args.save_strategy == "steps"),
    _Requirement(["logging_steps"], "--logging_strategy steps", lambda args: args.logging_strategy == "steps"),
    _Requirement(["eval_delay"], "an --eval_strategy", lambda args: args.eval_strategy != "no"),
    _Requirement(
        ["save_total_limit", "save_only_model", "load_best_model_at_end"],
        "a --save_strategy",
        lambda args: args.save_strategy != "no",
    ),
    _Requirement(
        ["metric_for_best_model", "greater_is_better"],
        "validated checkpoints and --load_best_model_at_end",
        lambda args: args.load_best_model_at_end or args.lr_scheduler_type == "reduce_lr_on_plateau",
    ),
    _Requirement(
        ["warmup_steps"],
        "an --lr_scheduler_type that warms up, such as constant_with_warmup",
        lambda args: args.lr_scheduler_type not in ("constant", "reduce_lr_on_plateau"),
    ),
    _Requirement(
        ["adam_beta1", "adam_beta2"],
        "an Adam as --optim",
        lambda args: "adam" in args.optim or "lion" in args.optim,
    ),
    _Requirement(["fsdp_config"], "--fsdp", lambda args: bool(args.fsdp)),
    _Requirement(
        ["ddp_find_unused_parameters", "ddp_bucket_cap_mb", "ddp_broadcast_buffers", "ddp_static_graph"],
        "several processes, without FSDP or DeepSpeed",
        lambda args: args.world_size > 1 and not sharding_library(args),
    ),
    _Requirement(["ddp_timeout"], "several processes on GPUs", lambda args: args.world_size > 1 and not args.use_cpu),
    _Requirement(["run_name", "project"], "--report_to", lambda args: bool(args.report_to)),
    _Requirement(
        ["hub_model_id", "hub_strategy", "hub_token", "hub_private_repo", "hub_always_push", "hub_revision"],
        "--push_to_hub",
        lambda args: args.push_to_hub,
    ),
)


def check_flags(arguments_class: type[TrainingArguments], flags: Mapping[str, Any]) -> None:
    """Check the user's flags before the arguments are built from them."""
    defaults = {field.name: field.default for field in dataclasses.fields(arguments_class) if field.init}
    for name, value in flags.items():
        _check_known(name, list(defaults))
        _check_range(name, value)
        _check_supported(name, value, defaults[name])

    # Accelerate's own error would not name the cause.
    if flags.get("ddp_backend") not in (None, "mpi") and "RANK" not in os.environ:
        raise ValueError("--ddp_backend needs several processes, from a launcher such as torchrun.")
    if flags.get("num_train_epochs") and (flags.get("max_steps") or 0) > 0:
        raise ValueError("--num_train_epochs would have no effect: --max_steps takes its place. Leave it out.")


def check_arguments(args: TrainingArguments, flags: Mapping[str, Any]) -> None:
    """Check the arguments that were built from the user's flags."""
    if args.fp16 and args.use_cpu:
        raise ValueError("--fp16 would have no effect: it needs a GPU. Leave it out, or use --bf16 on a CPU.")
    for requirement in _REQUIREMENTS:
        given = [name for name in requirement.flags if flags.get(name)]
        if given and not requirement.is_met(args):
            raise ValueError(f"--{given[0]} would have no effect: it needs {requirement.description}. Leave it out.")
    _check_scheduler(args)

    unavailable = set(args.report_to or ()) - set(get_available_reporting_integrations())
    if unavailable:
        raise ValueError(f"--report_to {min(unavailable)} is unknown, or its library is not installed.")
    checkpoint = args.resume_from_checkpoint
    if checkpoint and not Path(str(checkpoint), TRAINER_STATE).exists():
        raise FileNotFoundError(f"--resume_from_checkpoint: {checkpoint} has no {TRAINER_STATE}.")


def check_metric(args: TrainingArguments, scores: Sequence[str]) -> None:
    """Raise unless `metric_for_best_model` is the loss or one of the scores that validation computes."""
    known = ["loss", *scores]
    metric = args.metric_for_best_model or "loss"
    if metric.removeprefix("eval_") not in known:
        raise ValueError(f"--metric_for_best_model is one of {', '.join(known)} here, not {metric!r}.")


def _check_known(name: str, known: list[str]) -> None:
    if name in known:
        return
    message = f"There is no setting {name!r}."
    similar = difflib.get_close_matches(name, known, n=1)
    if similar:
        message += f" Did you mean {similar[0]!r}?"
    raise TypeError(message)


def _check_range(name: str, value: Any) -> None:
    if name not in _RANGES or value is None:
        return
    allowed = _RANGES[name]
    is_number = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (is_number and allowed.contains(value)):
        raise ValueError(f"--{name} must be {allowed.description}, not {value!r}.")


def _check_supported(name: str, value: Any, default: Any) -> None:
    # None, False and an empty list all mean that a setting is off.
    if name in _UNSUPPORTED and (value or None) != (default or None):
        raise ValueError(f"--{name} is not for this command: {_UNSUPPORTED[name]}. Leave it out.")
    if name in ("do_train", "do_eval") and not value:
        raise ValueError(f"--{name} cannot be turned off: a run always trains, and is then validated. Leave it out.")


def check_accelerator_config(args: TrainingArguments) -> None:
    """Raise for the settings of Accelerate that would change which rows an update has."""
    config = args.accelerator_config
    changes_batch = config.split_batches or "num_steps" in (config.gradient_accumulation_kwargs or {})
    changes_order = config.dispatch_batches or not config.even_batches or not config.use_seedable_sampler
    if changes_batch or changes_order:
        raise ValueError("--accelerator_config may not change which rows an update has. Leave those settings out.")


def _check_scheduler(args: TrainingArguments) -> None:
    """Build the scheduler on a dummy optimizer, so that a mistake shows before any data is read."""
    try:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=args.learning_rate or 1)
        get_scheduler(
            args.lr_scheduler_type,
            optimizer,
            num_warmup_steps=1,
            num_training_steps=2**31,
            scheduler_specific_kwargs=args.lr_scheduler_kwargs,
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"--lr_scheduler_kwargs do not suit --lr_scheduler_type: {error}") from error
