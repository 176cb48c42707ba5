"""Runs functions in real processes, which are forked from a server that has done the slow imports once.

The processes see only the CPU. There may be more of them than there are GPUs, and CUDA does not survive a fork.
"""

import gc
import multiprocessing
import os
import socket

import pytest
from matplotlib.figure import Figure
from torch.distributed import ProcessGroupGloo

from modeling_gpt1.metrics import problems, results
from modeling_gpt1.training.finetuning import finetune
from modeling_gpt1.training.pretraining import pretrain

from .machines import only_the_cpu

_TIMEOUT = 120  # seconds

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        "modeling_gpt1.cli.main",
        "modeling_gpt1.training.finetuning.finetune",
        "modeling_gpt1.training.pretraining.pretrain",
        "matplotlib.backends.backend_agg",
        "torch.distributed.checkpoint.state_dict",
        "torch.distributed.run",
        "pytest",
    ]
)


def run_processes(count, function, *args):
    """Run `function(*args)` in each process, with the environment that torchrun sets. Return the exit codes."""
    port = free_port()
    processes = []
    for rank in range(count):
        environment = dict(os.environ)
        if count > 1:
            environment.update(_torchrun_environment(rank, count, port))
        processes.append(context.Process(target=_enter, args=(environment, function, args)))

    with only_the_cpu():  # The first process also starts the server.
        for process in processes:
            process.start()
    hung_ranks = []
    for rank, process in enumerate(processes):
        process.join(_TIMEOUT)
        if process.is_alive():
            hung_ranks.append(rank)
            process.kill()
            process.join()
    assert not hung_ranks, f"the ranks {hung_ranks} still ran after {_TIMEOUT} seconds"
    return [process.exitcode for process in processes]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _blank_picture(*args, **kwargs):
    return Figure(figsize=(0.1, 0.1))


def shorten_reports(patch):
    """Leave the pictures blank and the standard errors rough. In full they take a third of a tiny run."""
    patch.setattr(Figure, "draw", lambda figure, renderer: None)
    patch.setattr(results, "plot_confusion", _blank_picture)
    patch.setattr(results, "plot_scores", _blank_picture)
    patch.setattr(finetune, "plot_learning_curve", _blank_picture)
    patch.setattr(pretrain, "plot_learning_curve", _blank_picture)
    patch.setattr(problems, "_BOOTSTRAP_SAMPLES", 5)


def _give_gloo_one_worker():
    """Avoid a race in torch that corrupts the heap when a CPU stands in for sharding GPUs.

    Gloo's two workers both assign `lastCompletedWorkName` with no lock (`ProcessGroupGloo::runLoop`, torch 2.13).
    The name of the gather that DTensor uses is long enough to be allocated, so it can be freed twice.
    """
    construct = ProcessGroupGloo.__init__

    def with_one_worker(self, store, rank, size, timeout):
        options = ProcessGroupGloo._Options()
        options._devices = [ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = timeout
        options._threads = 1
        construct(self, store, rank, size, options)

    ProcessGroupGloo.__init__ = with_one_worker


def _torchrun_environment(rank, count, port):
    return {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
    }


def _enter(environment, function, args):
    gc.freeze()  # Trainer collects garbage, and would walk through every imported library each time.
    shorten_reports(pytest.MonkeyPatch())
    _give_gloo_one_worker()
    os.environ.update(environment)
    with only_the_cpu():
        function(*args)
