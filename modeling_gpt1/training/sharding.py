"""Sets up FSDP and DeepSpeed. A command shards only for training, and loads and saves whole models."""

import logging

from accelerate import DistributedType
from accelerate.utils import disable_fsdp_ram_efficient_loading, parse_flag_from_env
from transformers import Trainer, TrainingArguments
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

logger = logging.getLogger(__name__)

_GATHER_ON_SAVE = "stage3_gather_16bit_weights_on_model_save"


def sharding_library(args: TrainingArguments) -> str | None:
    """Return "DeepSpeed" or "FSDP" if a flag or `accelerate launch` asks for it."""
    if args.deepspeed or parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        return "DeepSpeed"
    if args.fsdp or parse_flag_from_env("ACCELERATE_USE_FSDP"):
        return "FSDP"
    return None


def check_sharding(args: TrainingArguments) -> None:
    """Raise if sharding was asked for, and Accelerate would silently train without it."""
    library = sharding_library(args)
    distributed_type = args.distributed_state.distributed_type
    can_shard = distributed_type not in (DistributedType.NO, DistributedType.MULTI_CPU)
    if library and not can_shard:
        raise ValueError(f"{library} needs GPUs, and a launcher such as torchrun. Here it would shard nothing.")


def load_models_whole(args: TrainingArguments) -> None:
    """Make `from_pretrained` give every process all the weights, for a run's digests and scores."""
    unset_hf_deepspeed_config()
    if parse_flag_from_env("FSDP_CPU_RAM_EFFICIENT_LOADING"):
        logger.warning("FSDP's cpu_ram_efficient_loading is turned off: every process needs the whole model.")
        disable_fsdp_ram_efficient_loading()
        if args.fsdp_plugin_args:
            args.fsdp_plugin_args["cpu_ram_efficient_loading"] = False


def prepare_sharding(trainer: Trainer) -> None:
    """Complete and check the settings of the sharding library, if the trainer has one."""
    if trainer.is_deepspeed_enabled:
        _prepare_deepspeed(trainer)
    if trainer.is_fsdp_enabled:
        _prepare_fsdp(trainer)


def _prepare_deepspeed(trainer: Trainer) -> None:
    plugin = trainer.accelerator.state.deepspeed_plugin
    # Without this entry, DeepSpeed would clip at its own default and ignore `max_grad_norm`.
    plugin.deepspeed_config.setdefault("gradient_clipping", trainer.args.max_grad_norm)
    if plugin.zero_stage == 3 and not plugin.get_value(f"zero_optimization.{_GATHER_ON_SAVE}"):
        raise ValueError(f"ZeRO-3 saves no model unless its config's zero_optimization has {_GATHER_ON_SAVE}.")


def _prepare_fsdp(trainer: Trainer) -> None:
    plugin = trainer.accelerator.state.fsdp_plugin
    if plugin.transformer_cls_names_to_wrap:
        return
    # By default Accelerate wraps every class of block. Older releases fail on one that is absent.
    present = {type(module).__name__ for module in trainer.model.modules()}
    plugin.transformer_cls_names_to_wrap = sorted(present.intersection(trainer.model._no_split_modules))


def describe_sharding(trainer: Trainer) -> str | None:
    """Name the sharding settings that decide the format of a checkpoint's optimizer state."""
    state = trainer.accelerator.state
    if trainer.is_deepspeed_enabled:
        return f"DeepSpeed ZeRO-{state.deepspeed_plugin.zero_stage} on {state.num_processes} process(es)"
    if trainer.is_fsdp_enabled:
        return f"FSDP{state.fsdp_plugin.fsdp_version} with {state.fsdp_plugin.state_dict_type.name}"
    return None
