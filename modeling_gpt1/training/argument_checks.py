"""Makes a run's `TrainingArguments`, and refuses those that make no sense or could have no effect."""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments, get_scheduler
from transformers.integrations import get_available_reporting_integrations

from ..runs.migrations import rules_of
from ..runs.records import Record, setups
from .devices import sharder
from .sharding import load_models_whole

_RANGES: dict[str, tuple[Callable[[Any], bool], str]] = {
    name: rule
    for names, rule in {
        "num_train_epochs adam_epsilon neftune_noise_alpha logging_steps eval_steps save_steps": (
            lambda value: value > 0,
            "above 0",
        ),
        "learning_rate warmup_steps weight_decay max_grad_norm eval_delay save_total_limit dataloader_num_workers": (
            lambda value: value >= 0,
            "0 or more",
        ),
        "total_batch_size per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps "
        "eval_accumulation_steps": (lambda value: value >= 1 and not value % 1, "a whole number above 0"),
        "max_steps": (lambda value: (value >= 1 or value == -1) and not value % 1, "a whole number above 0"),
        "adam_beta1 adam_beta2 label_smoothing_factor": (lambda value: 0 <= value < 1, "0 or more, and below 1"),
        "seed data_seed": (lambda value: 0 <= value < 2**32 and not value % 1, "a whole number from 0 to 2**32 - 1"),
    }.items()
    for name in names.split()
}

# What Trainer offers to scripts, and these commands decide.
_FIXED = {
    "auto_find_batch_size": "it would change the batch. Set --per_device_train_batch_size",
    "batch_eval_metrics": "the metrics need all the rows at once",
    "enable_jit_checkpoint": "SIGTERM saves a checkpoint without it",
    "eval_do_concat_batches": "the metrics need all the rows at once",
    "eval_use_gather_object": "the metrics need plain tensors",
    "include_for_metrics": "the metrics read only logits and labels",
    "prediction_loss_only": "the command decides what validation computes",
    "ignore_data_skip": "a resumed run would train on other rows",
    "label_names": "the labels are those of --label_column",
    "length_column_name": "the lengths are counted in tokens",
    "remove_unused_columns": "the command makes the model's inputs",
    "restore_callback_states_from_checkpoint": "resuming restores all that is needed",
    "use_liger_kernel": "Liger has no kernels for GPT-1",
    "liger_kernel_config": "Liger has no kernels for GPT-1",
    "parallelism_config": "the processes share only the batch. To shard the model too, use --fsdp",
    "optim_target_modules": "it is for optimizers that this model is not set up for",
}

# Flags, by what they need in order to have an effect.
_NEEDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "--eval_strategy steps": (lambda args: args.eval_strategy == "steps", "eval_steps"),
    "--save_strategy steps": (lambda args: args.save_strategy == "steps", "save_steps"),
    "--logging_strategy steps": (lambda args: args.logging_strategy == "steps", "logging_steps"),
    "an --eval_strategy": (lambda args: args.eval_strategy != "no", "eval_delay"),
    "a --save_strategy": (
        lambda args: args.save_strategy != "no",
        "save_total_limit save_only_model save_on_each_node load_best_model_at_end",
    ),
    "validated checkpoints and --load_best_model_at_end": (
        lambda args: args.load_best_model_at_end or args.lr_scheduler_type == "reduce_lr_on_plateau",
        "metric_for_best_model greater_is_better",
    ),
    "an --lr_scheduler_type that warms up, such as constant_with_warmup": (
        lambda args: args.lr_scheduler_type not in ("constant", "reduce_lr_on_plateau"),
        "warmup_steps",
    ),
    "an Adam as --optim": (lambda args: "adam" in args.optim or "lion" in args.optim, "adam_beta1 adam_beta2"),
    "--fsdp": (lambda args: bool(args.fsdp), "fsdp_config"),
    "several processes, without FSDP or DeepSpeed": (
        lambda args: args.world_size > 1 and not sharder(args),
        "ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph",
    ),
    "several processes on GPUs": (lambda args: args.world_size > 1 and not args.use_cpu, "ddp_timeout"),
    "--report_to": (lambda args: bool(args.report_to), "run_name project"),
    "--push_to_hub": (
        lambda args: args.push_to_hub,
        "hub_model_id hub_strategy hub_token hub_private_repo hub_always_push hub_revision",
    ),
}


def make_arguments(
    kind: Any,
    output_dir: Path,
    given: Mapping[str, Any],
    earlier: Record | None = None,
    recipe_settings: Mapping[str, Any] | None = None,
) -> Any:
    """Build `kind` from the user's flags and, where those leave a choice, the recipe's settings.

    `earlier` is the run that the folder holds.
    """
    rules = rules_of(earlier)
    strict = rules.refuses_idle_flags
    defaults = {field.name: field.default for field in dataclasses.fields(kind) if field.init}
    for name, value in given.items():
        if name not in defaults:
            close = difflib.get_close_matches(name, defaults, n=1)
            raise TypeError(f"There is no setting {name!r}." + "".join(f" Did you mean {x!r}?" for x in close))
        if name in _RANGES and value is not None:
            is_valid, wanted = _RANGES[name]
            if not (isinstance(value, numbers.Real) and math.isfinite(value) and is_valid(value)):
                raise ValueError(f"--{name} must be {wanted}, not {value!r}.")
        if strict and name in _FIXED and (value or None) != (defaults[name] or None):
            raise ValueError(f"--{name} is not for this command: {_FIXED[name]}.")
        if strict and name in ("do_train", "do_eval") and not value:
            raise ValueError(f"--{name} cannot be turned off: a run always trains, and is then validated.")
    if given.get("ddp_backend") not in (None, "mpi") and "RANK" not in os.environ:  # Accelerate would fail obscurely
        raise ValueError("--ddp_backend needs several processes, from a launcher such as torchrun.")

    if rules.refuses_epochs_beside_steps and given.get("num_train_epochs") and (given.get("max_steps") or 0) > 0:
        raise ValueError("--num_train_epochs would have no effect: --max_steps takes its place. Pass one of them.")

    chosen = {**_earlier_batch(kind, given, earlier), **(recipe_settings or {}), **rules.settings}
    chosen |= {name: value for name, value in given.items() if value is not None or name not in chosen}
    try:
        args = kind(str(output_dir), **chosen)
    except ValueError as error:
        if "load_best_model_at_end" not in str(error) or "load_best_model_at_end" in given:
            raise
        raise ValueError(
            "To keep the best model, a run must save when it validates: --save_strategy as --eval_strategy, and "
            "--save_steps a multiple of --eval_steps. To keep the last, pass --load_best_model_at_end false."
        ) from error
    load_models_whole(args)
    if strict:
        _check_accelerator_settings(args)
    for need, (is_met, names) in _NEEDS.items():
        if strict and not is_met(args) and (idle := [name for name in names.split() if given.get(name)]):
            raise ValueError(f"--{idle[0]} would have no effect: it needs {need}.")
    _check_schedule(args)
    if absent := set(args.report_to or ()) - set(get_available_reporting_integrations()):
        raise ValueError(f"--report_to {min(absent)} is unknown, or its library is not installed.")
    if args.resume_from_checkpoint and not Path(str(args.resume_from_checkpoint), "trainer_state.json").exists():
        raise FileNotFoundError(f"--resume_from_checkpoint: {args.resume_from_checkpoint} has no trainer_state.json.")
    return args


def _earlier_batch(kind: Any, given: Mapping[str, Any], earlier: Record | None) -> dict[str, int]:
    """The default batch depends on the number of processes, and a run keeps the one that it began with."""
    if earlier is None or given.get("total_batch_size") or given.get("per_device_train_batch_size"):
        return {}
    batch = earlier["settings"]["total_batch_size"]
    return {"total_batch_size": batch} if batch == kind.nearest_batch(setups(earlier)[0]["world_size"]) else {}


def _check_accelerator_settings(args: TrainingArguments) -> None:
    if args.fp16 and args.use_cpu:  # by the flag or by the launcher
        raise ValueError("--fp16 would have no effect: it needs a GPU. A CPU has --bf16.")
    config = args.accelerator_config
    changes_batch = config.split_batches or "num_steps" in (config.gradient_accumulation_kwargs or {})
    if changes_batch or config.dispatch_batches or not (config.even_batches and config.use_seedable_sampler):
        raise ValueError("--accelerator_config may not change which rows an update has: the command decides that.")


def _check_schedule(args: TrainingArguments) -> None:
    try:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=args.learning_rate or 1)
        get_scheduler(args.lr_scheduler_type, optimizer, 1, 2**31, args.lr_scheduler_kwargs)
    except (TypeError, ValueError) as error:
        raise ValueError(f"--lr_scheduler_kwargs do not suit --lr_scheduler_type: {error}") from error


def check_metric(args: TrainingArguments, available: list[str]) -> None:
    if (args.metric_for_best_model or "loss").removeprefix("eval_") not in ("loss", *available):
        known = ", ".join(["loss", *available])
        raise ValueError(f"--metric_for_best_model is one of {known} here, not {args.metric_for_best_model!r}.")
