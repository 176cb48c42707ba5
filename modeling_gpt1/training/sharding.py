"""Under FSDP and DeepSpeed only the model that trains is sharded. A command loads and saves whole ones."""

import logging
from pathlib import Path

from accelerate.utils import disable_fsdp_ram_efficient_loading, parse_flag_from_env
from transformers import Trainer, TrainingArguments
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

logger = logging.getLogger(__name__)

_GATHER_ON_SAVE = "stage3_gather_16bit_weights_on_model_save"


def load_models_whole(args: TrainingArguments) -> None:
    """Or `from_pretrained` would leave a process with empty weights, which it goes on to hash or to score with."""
    unset_hf_deepspeed_config()
    if parse_flag_from_env("FSDP_CPU_RAM_EFFICIENT_LOADING"):
        logger.warning("FSDP's cpu_ram_efficient_loading is turned off: every process needs the whole model at first.")
        disable_fsdp_ram_efficient_loading()
        if args.fsdp_plugin_args:
            args.fsdp_plugin_args["cpu_ram_efficient_loading"] = False


def prepare_sharding(trainer: Trainer) -> None:
    """Settle before training what the libraries would stumble on later."""
    if trainer.is_deepspeed_enabled:
        zero = trainer.accelerator.state.deepspeed_plugin
        zero.deepspeed_config.setdefault("gradient_clipping", trainer.args.max_grad_norm)  # or DeepSpeed's own holds
        if zero.zero_stage == 3 and not zero.get_value(f"zero_optimization.{_GATHER_ON_SAVE}"):
            raise ValueError(f"ZeRO-3 saves no model unless its config's zero_optimization has {_GATHER_ON_SAVE}.")
    if trainer.is_fsdp_enabled:
        # By default Accelerate takes every kind of block, and an older one fails on the kind that the model lacks.
        fsdp, present = trainer.accelerator.state.fsdp_plugin, {type(x).__name__ for x in trainer.model.modules()}
        blocks = sorted(present.intersection(trainer.model._no_split_modules))
        fsdp.transformer_cls_names_to_wrap = fsdp.transformer_cls_names_to_wrap or blocks


def load_sharded_optimizer(trainer: Trainer, folder: Path) -> None:
    """An older Accelerate reads only the entries that a new optimizer has, and so silently drops Adam's moments."""
    from torch.distributed.checkpoint import load  # slow to import, and absent from some builds
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

    model, optimizer = trainer.model, trainer.optimizer.optimizer
    state = {"optimizer": get_optimizer_state_dict(model, optimizer)}
    load(state, checkpoint_id=folder)
    set_optimizer_state_dict(model, optimizer, state["optimizer"])


def describe_sharding(trainer: Trainer) -> str | None:
    """As far as it decides who can read a checkpoint's optimizer."""
    state = trainer.accelerator.state
    if trainer.is_deepspeed_enabled:
        return f"DeepSpeed ZeRO-{state.deepspeed_plugin.zero_stage} on {state.num_processes} process(es)"
    if trainer.is_fsdp_enabled:
        return f"FSDP{state.fsdp_plugin.fsdp_version} with {state.fsdp_plugin.state_dict_type.name}"
    return None
