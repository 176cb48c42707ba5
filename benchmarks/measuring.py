"""Clocks, peak memory and the machine's ceilings."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn import functional as F

from modeling_gpt1 import GPT1Config
from modeling_gpt1.model.kernels_gpt1 import linear

from .contenders import collate, make_step
from .workloads import Example, Workload

_GPU_REPEATS = 5


class Sample(NamedTuple):
    seconds: float
    peak_bytes: int
    generated: list[int] | None


def timed(work: Callable[[], Any], device: str) -> tuple[float, Any]:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    result = work()
    wait()
    return time.perf_counter() - start, result


def own_process() -> ProcessPoolExecutor:
    """For one contender, so that the peak memory is its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return ProcessPoolExecutor(1, context, initializer=_quieten)


def _quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


_loaded_step = cache(make_step)


def run_step(contender: str, source: str, workload: Workload, device: str, batch: list[Example]) -> Sample:
    step = _loaded_step(contender, source, workload, device)
    inputs = collate(contender, workload, GPT1Config.from_pretrained(source), batch)
    work = partial(step, **{name: x.to(device) for name, x in inputs.items()})
    seconds, generated = timed(work, device)
    if device == "cuda":  # that call chose kernels for this shape, and took its memory from the driver
        seconds = median(timed(work, device)[0] for _ in range(1 if generated else _GPU_REPEATS))
        torch.cuda.empty_cache()  # the next contender needs the room
        return Sample(seconds, torch.cuda.max_memory_allocated(), generated)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Sample(seconds, resident * (1 if sys.platform == "darwin" else 1024), generated)


@torch.inference_mode()
def measure_ceilings(config: GPT1Config, device: str) -> dict[str, float]:
    """Each is the best of several tries and kernels: a feed-forward product, and one reading of all the weights."""
    dtype, rows = (torch.bfloat16, 32768) if device == "cuda" else (torch.float32, 2048)
    x = torch.randn(rows, config.hidden_size, dtype=dtype, device=device)
    matrix = torch.randn(config.intermediate_size, config.hidden_size, dtype=dtype, device=device)
    weights = torch.randn(matrix_weights(config) // config.hidden_size, config.hidden_size, device=device)
    vector = weights[:1].clone()

    def best(*kernels: Callable[[], Any]) -> float:
        return min(timed(kernel, device)[0] for kernel in kernels for _ in range(10))

    product = best(partial(F.linear, x, matrix), partial(linear, x, matrix))
    reading = best(weights.sum, partial(F.linear, vector, weights), partial(linear, vector, weights))
    return {"flop_per_second": 2 * rows * matrix.numel() / product, "bytes_per_second": weights.nbytes / reading}


def matrix_weights(config: GPT1Config) -> int:
    """The weights that each token is multiplied by."""
    per_block = 4 * config.hidden_size + 2 * config.intermediate_size
    return config.hidden_size * (config.num_hidden_layers * per_block + config.vocab_size)
