"""Every call of CUDA that replay makes. All of them apply to the current device."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def random_state() -> Tensor:
    return torch.cuda.get_rng_state()


def set_random_state(state: Tensor) -> None:
    torch.cuda.set_rng_state(state)


def is_short_of_memory() -> bool:
    """Tell whether this process holds more of the GPU's memory than is still free."""
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    return torch.cuda.memory_reserved() > free


class Recorder:
    """Records graphs that share one pool of memory, so a replay may overwrite the outputs of any other."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()  # The default stream cannot be recorded.
        self.pool = torch.cuda.graph_pool_handle()

    def rehearse(self, work: Callable[[], Result]) -> Result:
        """Run the work as it would be recorded, and raise if it waits for the GPU.

        Such a wait would break a recording, which is much harder to recover from. This run also lets cuBLAS
        set itself up for the stream.
        """
        with self._on_own_stream(), _refusing_to_wait():
            return work()

    def record(self, work: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
        """Record the work without running it. Return the graph, and the outputs that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        intact_state = generator.clone_state()
        torch.clear_autocast_cache()  # The graph must cast the weights itself, because they change.

        # In the default mode, a data loader's thread would break the recording by pinning memory.
        recording = torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local")
        try:
            # If the recording is broken, torch does not return to the earlier stream by itself.
            with self._on_own_stream(), recording:
                outputs = work()
        except Exception:
            # Up to release 2.11, torch also leaves the generator and the allocator set up for recording.
            generator.graphsafe_set_state(intact_state)
            self._give_up_pool()
            raise
        return graph, outputs

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        usual_stream = torch.cuda.current_stream()
        self.stream.wait_stream(usual_stream)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            usual_stream.wait_stream(self.stream)

    def _give_up_pool(self) -> None:
        # These functions are private. The first raises if torch has ended the recording by itself.
        with suppress(AttributeError, RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self.pool)
            torch._C._cuda_releasePool(torch.cuda.current_device(), self.pool)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    earlier_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(earlier_mode)
