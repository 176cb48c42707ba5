"""The Transformer decoder of Radford et al. (2018), section 3.1."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache, DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils.deprecation import deprecate_kwarg
from transformers.utils.generic import merge_with_config_defaults
from transformers.utils.output_capturing import capture_outputs

from .config import GPT1Config
from .cpu import attention_with_dropout, dropout, is_eager_cpu, project
from .lstm import LSTMBlock
from .packing import Packing
from .positions import causal_mask, check_context, count_positions
from .pretrained import GPT1PreTrainedModel


def eager_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, Tensor]:
    scores = query @ key.mT * kwargs["scaling"]  # (batch, heads, queries, keys)
    if mask is None:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril(key.size(2) - query.size(2))
    scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min) if mask.dtype == torch.bool else scores + mask
    weights = dropout(scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype), kwargs["dropout"], module.training)
    return (weights @ value).transpose(1, 2), weights


class GPT1Attention(nn.Module):
    """Masked multi-head self-attention."""

    is_causal = True

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.layer_idx = layer_idx
        self.head_dim = config.hidden_size // config.num_attention_heads
        self.scaling = self.head_dim**-0.5
        self.qkv_proj = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        self.out_proj = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(
        self, x: Tensor, mask: Tensor | None, cache: Cache | None = None, packing: Packing | None = None, **kwargs: Any
    ) -> tuple[Tensor, Any]:
        p = self.config.attention_dropout if self.training else 0.0
        attention = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, eager_attention)
        if p and cache is None and self.config._attn_implementation == "sdpa" and is_eager_cpu(x):
            attention = attention_with_dropout

        def attend(qkv: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
            # each (batch, heads, length, head_dim)
            query, key, value = (t.transpose(1, 2) for t in qkv.unflatten(-1, (3, -1, self.head_dim)).unbind(2))
            if cache is not None:
                key, value = cache.update(key, value, self.layer_idx)
            heads, weights = attention(self, query, key, value, mask, dropout=p, scaling=self.scaling, **kwargs)
            return heads.reshape(*qkv.shape[:2], -1), weights

        qkv = project(self.qkv_proj, x)
        heads, weights = attend(qkv, mask) if packing is None else packing.attend(attend, qkv)
        return project(self.out_proj, heads), weights


class GPT1MLP(nn.Module):
    """The position-wise feed-forward layer."""

    def __init__(self, config: GPT1Config) -> None:
        super().__init__()
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return project(self.down_proj, F.gelu(project(self.up_proj, x), approximate="tanh"))


class GPT1Block(GradientCheckpointingLayer):
    """Attention, then the feed-forward layer. Each is added to its input, and the sum is normalized."""

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.attention = GPT1Attention(config, layer_idx)
        self.attention_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.mlp = GPT1MLP(config)
        self.mlp_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, x: Tensor, mask: Tensor | None, **kwargs: Any) -> Tensor:
        attended, _ = self.attention(x, mask, **kwargs)
        n = self.attention_norm(x + dropout(attended, self.config.residual_dropout, self.training))
        return self.mlp_norm(n + dropout(self.mlp(n), self.config.residual_dropout, self.training))


class GPT1Model(GPT1PreTrainedModel):
    """Token and position embeddings, then the blocks. It returns the last block's output: there is no final norm."""

    _can_record_outputs = {"hidden_states": [GPT1Block, LSTMBlock], "attentions": GPT1Attention}

    def __init__(self, config: GPT1Config) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.embed_positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        block = LSTMBlock if config.lstm_size else GPT1Block
        self.layers = nn.ModuleList(block(config, index) for index in range(config.num_hidden_layers))
        self.gradient_checkpointing = False
        self.post_init()

    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
    @merge_with_config_defaults
    @capture_outputs
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """Padding may be on either side. `position_ids` that restart, with no mask, keep packed documents apart."""
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Pass exactly one of input_ids and inputs_embeds.")
        tokens = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        mask = None if "packing" in kwargs else causal_mask(self.config, tokens, attention_mask, position_ids, cache)
        if position_ids is None:
            position_ids = count_positions(tokens, attention_mask, cache)
        check_context(self.config, position_ids)
        if use_cache and cache is None and not self.training:
            cache = DynamicCache(config=self.config)

        h = dropout(tokens + self.embed_positions(position_ids), self.config.embedding_dropout, self.training)
        for block in self.layers:
            h = block(h, mask, position_ids=position_ids, cache=cache, **kwargs)
        return BaseModelOutputWithPast(last_hidden_state=h, cache=cache)
