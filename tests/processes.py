"""Real processes, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import socket

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    ["modeling_gpt1.cli.main", "modeling_gpt1.training.finetuning", "modeling_gpt1.training.pretraining", "pytest"]
)


def _enter(environment, function, args):
    os.environ.update(environment)
    function(*args)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_processes(count, function, *args):
    """Run `function(*args)` with the environment that torchrun would set, and return the exit codes."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    ranks = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(count)] if count > 1 else [{}]
    environments = [dict(os.environ) | {name: str(value) for name, value in own.items()} for own in ranks]
    processes = [context.Process(target=_enter, args=(own, function, args)) for own in environments]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
        process.join()
    return [process.exitcode for process in processes]
