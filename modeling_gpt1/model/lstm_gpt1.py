"""The paper's LSTM baseline (section 5): one recurrent layer where the Transformer has its blocks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, unpack_sequence
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_gpt1 import GPT1Config
from .devices_gpt1 import send
from .kernels_gpt1 import Dropout
from .packing_gpt1 import Mask, Packing


class LSTMBlock(GradientCheckpointingLayer):
    """An LSTM, projected back to the width of the embeddings and normalized."""

    def __init__(self, config: GPT1Config, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.lstm = nn.LSTM(config.hidden_size, config.lstm_size, batch_first=True)
        self.dropout = Dropout(config, "residual_dropout")
        self.out_proj = nn.Linear(config.lstm_size, config.hidden_size)
        # The embeddings start at 0.02, too faint to move a gate, and the logits need a block's usual scale.
        self.input_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.output_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(
        self,
        x: Tensor,
        mask: Mask,
        position_ids: Tensor,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> Tensor:
        if cache is not None:
            raise ValueError("The LSTM baseline has no cache. Pass use_cache=False.")
        x = self.input_norm(x)
        if isinstance(mask, Packing):
            states = self._run_packed(x, mask)
        else:
            states = self._run_in_rows(x, position_ids.expand(x.shape[:2]))
        return self.output_norm(self.out_proj(self.dropout(states)))

    def _run_packed(self, x: Tensor, packing: Packing) -> Tensor:
        """Unpack each text into a row of its own, run the LSTM, and pack its states."""
        texts = x[0, send(packing.index, x.device)].flatten(0, 1)  # (rows, length, hidden)
        states, _ = self.lstm(texts)
        return states[send(packing.rows, x.device), send(packing.positions, x.device)][None]

    def _run_in_rows(self, x: Tensor, positions: Tensor) -> Tensor:
        """Run the LSTM afresh from each position 0, and skip padding, which repeats a position."""
        is_start = positions == 0
        is_start[:, 0] = True
        is_kept = is_start | (positions != positions.roll(1, dims=-1))

        has_one_text_per_row = not is_start[:, 1:].any()
        # With one text in each row and any padding on the right, the rows can run as they are.
        if has_one_text_per_row and (is_kept[:, 1:] <= is_kept[:, :-1]).all():
            states, _ = self.lstm(x)
            return states

        later_starts = is_start[is_kept].nonzero()[1:, 0].cpu()
        texts = x[is_kept].tensor_split(later_starts)
        sequences, _ = self.lstm(pack_sequence(list(texts), enforce_sorted=False))
        states = torch.cat(unpack_sequence(sequences))
        # Padding gets the state of the last token before it.
        state_index = is_kept.flatten().cumsum(dim=0) - 1
        return states[state_index].unflatten(0, x.shape[:2])
