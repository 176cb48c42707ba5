"""What transformers' own models need in order to do the same work as ours."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F
from transformers import GPT2Config, GPT2LMHeadModel

from modeling_gpt1 import GPT1Config

_SHAPE = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings")


def shape_of(config: GPT1Config) -> dict[str, int]:
    return {name: getattr(config, name) for name in _SHAPE}


def gpt2_like(config: GPT1Config, **settings: Any) -> GPT2LMHeadModel:
    """Build a GPT-2 of the same size, with random weights and its fastest standard kernels."""
    gpt2_config = GPT2Config(
        **shape_of(config), activation_function="gelu_pytorch_tanh", attn_implementation="sdpa", **settings
    )
    return GPT2LMHeadModel(gpt2_config)


def auxiliary_loss(language_model: Any, hidden_states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
    """Return the language-modeling loss, averaged over each row's tokens and then over the rows."""
    logits = language_model.lm_head(hidden_states[:, :-1])  # (rows, length - 1, vocabulary)
    losses = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none").view(len(ids), -1)
    is_target = mask[:, 1:]
    row_losses = (losses * is_target).sum(dim=-1) / is_target.sum(dim=-1)
    return row_losses.mean()
