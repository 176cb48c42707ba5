"""Runs the ONNX exports of earlier releases. No other file knows their layout.

They have no `onnx` folder. `model.onnx` has no cache, and a language model has a second graph that has one.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .engines import OnnxModel

_MODEL_FILE = "model.onnx"
_GENERATOR_FILE = "generator.onnx"

# The cache grows by this many tokens at once. Growing copies it, but each step also reads its unused places.
_CACHE_GROWTH = 32


def has_flat_layout(folder: Path) -> bool:
    """Tell whether a folder holds an earlier export. A user may have kept only one of its graphs."""
    return (folder / _MODEL_FILE).exists() or (folder / _GENERATOR_FILE).exists()


class FlatOnnxModel(OnnxModel):
    """An earlier export. Each graph is opened when it is first needed."""

    def start_decoding(self, batch_size: int) -> Callable[[Tensor], Tensor]:
        if (self.folder / _GENERATOR_FILE).exists():
            return _AppendingDecoder(self.generator, batch_size)
        # A folder that lacks the graph with a cache computes the whole text again for each token.
        return lambda ids: self(ids).logits[:, -1]

    @cached_property
    def session(self) -> Any:
        return self.open_graph(_MODEL_FILE)

    @cached_property
    def generator(self) -> Any:
        return self.open_graph(_GENERATOR_FILE)


class _AppendingDecoder:
    """Runs the generator on the tokens that it has not seen yet. It returns only their keys and values."""

    def __init__(self, session: Any, batch_size: int) -> None:
        _input_ids, _attention_mask, *cache_inputs = session.get_inputs()
        _batch, heads, _length, head_dim = cache_inputs[0].shape
        self.session = session
        self.cache_names = [each.name for each in cache_inputs]
        self.cache = np.zeros((len(cache_inputs), batch_size, heads, 0, head_dim), np.float32)
        self.cached_tokens = 0

    def __call__(self, ids: Tensor) -> Tensor:
        batch_size, length = ids.shape
        capacity = self.cache.shape[3]
        new_ids = ids[:, self.cached_tokens :]

        # The mask covers the whole cache and then the new tokens. It hides the cache's unused places.
        mask = np.ones((batch_size, capacity + new_ids.shape[1]), np.int64)
        mask[:, self.cached_tokens : capacity] = 0
        inputs = {"input_ids": new_ids.numpy(), "attention_mask": mask}
        inputs.update(zip(self.cache_names, self.cache, strict=True))
        logits, *keys_and_values = self.session.run(None, inputs)

        if length > capacity:
            growth = length - capacity + _CACHE_GROWTH
            self.cache = np.pad(self.cache, [(0, 0), (0, 0), (0, 0), (0, growth), (0, 0)])
        self.cache[:, :, :, self.cached_tokens : length] = keys_and_values
        self.cached_tokens = length
        return torch.from_numpy(logits)
