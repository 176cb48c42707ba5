"""What every GPT-1 class has in common: loading, saving and the features it declares to transformers."""

import os
from typing import Any

from torch import nn
from transformers import PreTrainedModel
from transformers.conversion_mapping import register_checkpoint_conversion_mapping

from .config import GPT1Config
from .lm_head import LMHead
from .released import weight_conversions

register_checkpoint_conversion_mapping(GPT1Config.model_type, weight_conversions(), overwrite=True)


class GPT1PreTrainedModel(PreTrainedModel):
    """The base class. The library's initialization is the paper's: N(0, `initializer_range`), zero biases."""

    config: GPT1Config
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["GPT1Block"]
    _supports_sdpa = True
    _supports_attention_backend = True
    _can_compile_fullgraph = True
    _keys_to_ignore_on_load_unexpected = [r"\.attn\.bias$", "position_ids$"]  # the 2018 buffers

    def set_output_embeddings(self, new_embeddings: nn.Module) -> None:
        if type(new_embeddings) is nn.Linear:  # as resizing builds it
            new_embeddings.__class__ = LMHead
        super().set_output_embeddings(new_embeddings)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save in this package's format, also what was loaded from the 2018 one."""
        super().save_pretrained(save_directory, *args, **{"save_original_format": False} | kwargs)
