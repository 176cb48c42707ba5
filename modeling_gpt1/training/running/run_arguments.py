"""Makes a run's `TrainingArguments` from the user's flags, the recipe and the run's earlier attempt."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from ...runs.records import Record, defaults_of, first_world_size
from ..arguments import FinetuningArguments, PretrainingArguments
from ..sharding import load_models_whole
from .argument_checks import check_accelerator_config, check_arguments, check_flags

Arguments = TypeVar("Arguments", FinetuningArguments, PretrainingArguments)


def make_arguments(
    arguments_class: type[Arguments],
    output_dir: Path,
    *,
    flags: Mapping[str, Any],
    recipe_defaults: Mapping[str, Any],
    earlier: Record | None,
) -> Arguments:
    """Build and check the arguments. The user's flags override the recipe's defaults, which override the class's.

    Args:
        earlier: The run that this one continues, if any.
    """
    check_flags(arguments_class, flags)

    values: dict[str, Any] = {}
    if earlier is not None and _had_default_batch(arguments_class, flags, earlier):
        # The default depends on the number of processes, and a run keeps the batch that it began with.
        values["total_batch_size"] = earlier["settings"]["total_batch_size"]
    values.update(recipe_defaults)
    values.update({name: value for name, value in defaults_of(earlier).items() if hasattr(arguments_class, name)})
    for name, value in flags.items():
        if value is not None or name not in values:
            values[name] = value

    try:
        args = arguments_class(str(output_dir), **values)
    except ValueError as error:
        # transformers would blame a flag that the user never gave.
        if "load_best_model_at_end" in str(error) and "load_best_model_at_end" not in flags:
            raise ValueError(
                "To keep the best model, a run must save when it validates: --save_strategy as --eval_strategy, "
                "and --save_steps a multiple of --eval_steps. To keep the last, pass --load_best_model_at_end false."
            ) from error
        raise
    load_models_whole(args)
    check_arguments(args, flags)
    check_accelerator_config(args)
    return args


def _had_default_batch(arguments_class: type[Arguments], flags: Mapping[str, Any], earlier: Record) -> bool:
    if flags.get("total_batch_size") or flags.get("per_device_train_batch_size"):
        return False
    default_batch = arguments_class.nearest_batch(first_world_size(earlier))
    return earlier["settings"]["total_batch_size"] == default_batch
