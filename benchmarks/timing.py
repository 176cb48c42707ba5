"""The clock, and the size of the work that a model does. Every benchmark uses them."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from modeling_gpt1 import GPT1Config

FLOP_PER_WEIGHT = 6  # In training, a token takes one multiply-add for each weight forward, and two backward.


class Timed(NamedTuple):
    seconds: float
    result: Any


def timed(work: Callable[[], Any], device: str) -> Timed:
    """Call `work`, and time it until the device has finished."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    result = work()
    synchronize()
    return Timed(time.perf_counter() - start, result)


def matrix_weights(config: GPT1Config) -> int:
    """Count the weights by which each token is multiplied."""
    attention = 4 * config.hidden_size * config.hidden_size
    feed_forward = 2 * config.hidden_size * config.intermediate_size
    output_layer = config.hidden_size * config.vocab_size
    return config.num_hidden_layers * (attention + feed_forward) + output_layer
