"""Under FSDP and DeepSpeed only the model that trains is sharded. A command loads and saves whole ones."""

import logging

from accelerate.utils import disable_fsdp_ram_efficient_loading, parse_flag_from_env
from transformers import Trainer, TrainingArguments
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

logger = logging.getLogger(__name__)


def load_models_whole(args: TrainingArguments) -> None:
    """Or `from_pretrained` would leave a process with empty weights, which it goes on to hash or to score with."""
    unset_hf_deepspeed_config()
    if parse_flag_from_env("FSDP_CPU_RAM_EFFICIENT_LOADING"):
        logger.warning("FSDP's cpu_ram_efficient_loading is turned off: every process needs the whole model at first.")
        disable_fsdp_ram_efficient_loading()
        if args.fsdp_plugin_args:
            args.fsdp_plugin_args["cpu_ram_efficient_loading"] = False


def describe_sharding(trainer: Trainer) -> str | None:
    """As far as it decides who can read a checkpoint's optimizer."""
    state = trainer.accelerator.state
    if trainer.is_deepspeed_enabled:
        return f"DeepSpeed ZeRO-{state.deepspeed_plugin.zero_stage} on {state.num_processes} process(es)"
    if trainer.is_fsdp_enabled:
        return f"FSDP{state.fsdp_plugin.fsdp_version} with {state.fsdp_plugin.state_dict_type.name}"
    return None
