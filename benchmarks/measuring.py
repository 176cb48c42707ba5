"""Measures a contender's time and peak memory, and the most that the machine can do."""

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn import functional as F

from modeling_gpt1 import GPT1Config
from modeling_gpt1.fast.kernels import linear

from .contenders import collate, make_step
from .timing import matrix_weights, timed
from .workloads import Example, Workload

_GPU_REPEATS = 5
_CEILING_REPEATS = 10

_cached_step = cache(make_step)  # A contender's process loads its model once.


class Sample(NamedTuple):
    seconds: float
    peak_bytes: int
    generated: list[int] | None


def own_process(device: str) -> ProcessPoolExecutor:
    """Start a process for one contender, so that the peak memory is its own."""
    # An import in the fork server may start CUDA, which does not survive a fork.
    context = multiprocessing.get_context("forkserver" if device == "cpu" else "spawn")
    context.set_forkserver_preload([__name__])
    return ProcessPoolExecutor(max_workers=1, mp_context=context, initializer=_silence_transformers)


def _silence_transformers() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def run_step(contender: str, source: str, workload: Workload, device: str, batch: list[Example]) -> Sample:
    """Time one contender on one batch."""
    step = _cached_step(contender, source, workload, device)
    inputs = collate(contender, workload, GPT1Config.from_pretrained(source), batch)
    work = partial(step, **{name: tensor.to(device) for name, tensor in inputs.items()})
    seconds, generated = timed(work, device)
    if device != "cuda":
        return Sample(seconds, _peak_resident_bytes(), generated)

    # On a GPU that call was the warm-up: it chose this shape's kernels, and reserved memory.
    repeats = 1 if generated else _GPU_REPEATS
    seconds = median(timed(work, device).seconds for _ in range(repeats))
    torch.cuda.empty_cache()  # The next contender needs the room.
    return Sample(seconds, torch.cuda.max_memory_allocated(), generated)


def _peak_resident_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024  # Linux counts in kilobytes.


@torch.inference_mode()
def measure_ceilings(config: GPT1Config, device: str) -> dict[str, float]:
    """Return the machine's best rates for a feed-forward product, and for reading all the weights."""
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    rows = 32768 if device == "cuda" else 2048
    states = torch.randn(rows, config.hidden_size, dtype=dtype, device=device)
    matrix = torch.randn(config.intermediate_size, config.hidden_size, dtype=dtype, device=device)
    weights = torch.randn(matrix_weights(config) // config.hidden_size, config.hidden_size, device=device)
    vector = weights[:1].clone()

    def fastest(*kernels: Callable[[], Any]) -> float:
        return min(timed(kernel, device).seconds for kernel in kernels for _ in range(_CEILING_REPEATS))

    product_seconds = fastest(partial(F.linear, states, matrix), partial(linear, states, matrix))
    reading_seconds = fastest(
        weights.sum,
        partial(F.linear, vector, weights),
        partial(linear, vector, weights),
    )
    return {
        "flop_per_second": 2 * rows * matrix.numel() / product_seconds,
        "bytes_per_second": weights.nbytes / reading_seconds,
    }
