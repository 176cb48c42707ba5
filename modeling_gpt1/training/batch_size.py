"""Splits a batch over processes and gradient accumulation steps, so that each micro-batch fits in memory."""

from collections.abc import Iterable
from itertools import accumulate

import torch

# In training, a token's activations take about 1 MB in fp32, and the allocator holds as much again.
_BYTES_PER_TOKEN = 2**21
_TOKENS_ON_CPU = 3072  # This keeps a run within 16 GB.


def nearest_multiple(batch_size: int, processes: int) -> int:
    """Return the batch size nearest to `batch_size` that the processes can share equally."""
    return processes * max(1, round(batch_size / processes))


def tokens_that_fit(device: torch.device) -> int:
    """Estimate how many tokens one micro-batch may have on this device."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // _BYTES_PER_TOKEN
    return _TOKENS_ON_CPU


def examples_that_fit(lengths: Iterable[int], max_tokens: int, batch_size: int) -> int:
    """Return how many of the longest examples, up to `batch_size`, stay within `max_tokens`."""
    longest = sorted(lengths, reverse=True)[:batch_size]
    for count, tokens in enumerate(accumulate(longest)):
        if tokens > max_tokens:
            return count
    return batch_size


def split_batch(
    total: int,
    *,
    processes: int,
    per_device: int | None,
    accumulation_steps: int | None,
    max_per_device: int,
) -> tuple[int, int]:
    """Return the per-device batch size and the accumulation steps, choosing whichever of them is None.

    All micro-batches have the same size, so that the mean of their losses is the loss of the whole batch.
    """
    per_process = total // processes
    if per_device is None and accumulation_steps is not None:
        per_device = per_process // accumulation_steps
    if per_device is None:
        per_device = _largest_divisor(per_process, at_most=max(1, max_per_device))
    if accumulation_steps is None:
        accumulation_steps = per_process // per_device

    if per_device * accumulation_steps * processes != total:
        raise ValueError(
            f"A batch of {total} does not split into equal micro-batches on {processes} device(s). "
            "Change the number of devices, --per_device_train_batch_size or --gradient_accumulation_steps. "
            "A new run can also change --total_batch_size."
        )
    return per_device, accumulation_steps


def _largest_divisor(number: int, at_most: int) -> int:
    return max(divisor for divisor in range(1, at_most + 1) if number % divisor == 0)
