"""The paper's LSTM baseline (section 5): one recurrent layer where the Transformer has its blocks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, unpack_sequence
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_gpt1 import GPT1Config
from .kernels_gpt1 import Dropout
from .layout_gpt1 import Mask, Packing, send


class LSTMBlock(GradientCheckpointingLayer):
    """An LSTM, projected back to the width of the embeddings, which the output layer shares, and normalized."""

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.lstm = nn.LSTM(config.hidden_size, config.lstm_size, batch_first=True)
        self.dropout = Dropout(config, "residual_dropout")
        self.out_proj = nn.Linear(config.lstm_size, config.hidden_size)
        # The embeddings start at 0.02, too faint to move a gate, and the logits need a block's usual scale.
        self.input_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.output_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, x: Tensor, mask: Mask, position_ids: Tensor, cache: Cache | None = None, **kwargs: Any) -> Tensor:
        if cache is not None:
            raise ValueError("The LSTM baseline has no cache. Pass use_cache=False.")
        x = self.input_norm(x)
        if isinstance(mask, Packing):
            index, rows, positions = (send(i, x.device) for i in (mask.index, mask.rows, mask.positions))
            states = self.lstm(x[0, index].flatten(0, 1))[0][rows, positions][None]
        else:
            states = self._by_text(x, position_ids.expand(x.shape[:2]))
        return self.output_norm(self.out_proj(self.dropout(states)))

    def _by_text(self, x: Tensor, positions: Tensor) -> Tensor:
        """The state starts anew at each position 0, and passes over padding, which repeats a position."""
        is_start = positions == 0
        is_start[:, 0] = True
        kept = is_start | (positions != positions.roll(1, dims=-1))
        if not is_start[:, 1:].any() and (kept[:, 1:] <= kept[:, :-1]).all():
            return self.lstm(x)[0]
        texts = x[kept].tensor_split(is_start[kept].nonzero()[1:, 0].cpu())
        states = unpack_sequence(self.lstm(pack_sequence(list(texts), enforce_sorted=False))[0])
        return torch.cat(states)[kept.flatten().cumsum(dim=0) - 1].unflatten(0, x.shape[:2])
