"""The paper's LSTM baseline (section 5): one recurrent layer where the Transformer has its blocks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, unpack_sequence
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from .config import GPT1Config
from .cpu import dropout
from .packing import Packing


class LSTMBlock(GradientCheckpointingLayer):
    """An LSTM, projected back to the width of the embeddings, which the output layer shares, and normalized."""

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.lstm = nn.LSTM(config.hidden_size, config.lstm_size, batch_first=True)
        self.out_proj = nn.Linear(config.lstm_size, config.hidden_size)
        # The embeddings start at 0.02, too faint to move a gate, and the logits need a block's usual scale.
        self.input_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.output_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        position_ids: Tensor,
        cache: Cache | None = None,
        packing: Packing | None = None,
        **kwargs: Any,
    ) -> Tensor:
        if cache is not None:
            raise ValueError("The LSTM baseline has no cache. Pass use_cache=False.")
        x = self.input_norm(x)
        if packing is not None:
            example, choice, _ = packing.origin
            rows = self.lstm(x[0, packing.index].flatten(0, 1))[0].unflatten(0, packing.index.shape[:2])
            states = rows[example, choice, packing.positions][None]
        else:
            states = self._restarting(x, (position_ids == 0).expand(x.shape[:2]).clone())
        return self.output_norm(self.out_proj(dropout(states, self.config.residual_dropout, self.training)))

    def _restarting(self, x: Tensor, is_start: Tensor) -> Tensor:
        """The state starts anew at each position 0: after left padding, and for each packed document."""
        if not is_start[:, 1:].any():
            return self.lstm(x)[0]
        is_start[:, 0] = True
        texts = x.flatten(0, 1).tensor_split(is_start.flatten().nonzero()[1:, 0].cpu())
        states = unpack_sequence(self.lstm(pack_sequence(list(texts), enforce_sorted=False))[0])
        return torch.cat(states).unflatten(0, x.shape[:2])
