"""Starts runs in processes of their own, watches or interrupts them, and compares what they leave."""

import os
import runpy
import signal
import sys
import weakref
from functools import partial

import pytest
from accelerate import Accelerator
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer

from modeling_gpt1.cli.main import main

from ..processes import run_processes
from ..tiny import assert_same_weights, read_json

TERMINATED = 128 + signal.SIGTERM

# For runs that are compared across hardware. A large epsilon keeps Adam from blowing up the rounding errors in
# gradients that are really zero.
STABLE_ADAM = ["--learning_rate", "1e-2", "--adam_epsilon", "1e-2"]


def as_command(argv):
    assert main([str(argument) for argument in argv]) == 0


def as_script(argv):
    sys.argv = [str(argument) for argument in argv]
    runpy.run_path(sys.argv[0], run_name="__main__")


def launch(processes, argv, *, signal_in=None, signal_number=signal.SIGTERM, stand_in=None, log=None):
    """Run the command, and return each process's exit code.

    Args:
        signal_in: The update during which a signal arrives. SIGTERM goes to the last process only.
        stand_in: A function of `stand_ins`, which each process calls first.
        log: A file for all the processes' stderr.
    """
    command = partial(_command, signal_in=signal_in, signal_number=signal_number, stand_in=stand_in, log=log)
    return run_processes(processes, command, argv)


def _command(argv, signal_in, signal_number, stand_in, log):
    if stand_in:
        stand_in()
    if log:
        sys.stderr = log.open("a", buffering=1)

    def send_signal(trainer):
        is_target = trainer.accelerator.is_last_process or signal_number != signal.SIGTERM
        if is_target and trainer.state.global_step + 1 == signal_in:
            os.kill(os.getpid(), signal_number)

    call_before(Trainer, "training_step", send_signal)
    raise SystemExit(main([str(argument) for argument in argv]))


def call_before(owner, name, observer):
    """Make a method pass its instance to `observer` first. This lasts, so use it only in a process of its own."""
    method = getattr(owner, name)

    def observed(self, *args, **kwargs):
        observer(self)
        return method(self, *args, **kwargs)

    setattr(owner, name, observed)


def assert_two_processes_equal_one(function, argv, tmp_path):
    """Run `function([*argv, folder])` alone and under DDP, compare the weights, and return both folders."""
    folders = [tmp_path / "one", tmp_path / "two"]
    for processes, folder in enumerate(folders, start=1):
        run_checking_ddp(processes, function, [*argv, folder])
    assert_same_weights(*folders, atol=1e-5)
    return folders


def run_checking_ddp(processes, function, argv):
    """Run, and check the world size, the model's wrapper, and that only the first process writes to `argv[-1]`."""
    exit_codes = run_processes(processes, _checking_ddp, processes, function, argv)
    assert exit_codes == [0] * processes, f"the exit codes are {exit_codes}"


def _checking_ddp(processes, function, argv):
    wrappers = []
    living = weakref.WeakSet()
    prepare_model = Accelerator.prepare_model

    def note_wrapper(*args, **kwargs):
        model = prepare_model(*args, **kwargs)
        wrappers.append(type(model).__name__)
        living.add(model)
        return model

    def check_that_ddp_is_gone(accelerator):
        """A wrapper that outlives its process group frees the group with the GIL held, which can deadlock Gloo."""
        assert not any(isinstance(model, DistributedDataParallel) for model in living)

    written = []

    def note_writing(event, args):
        if event == "open" and "w" in str(args[1]):
            written.append(str(args[0]))

    world_sizes = set()
    Accelerator.prepare_model = note_wrapper
    call_before(Accelerator, "backward", lambda accelerator: world_sizes.add(accelerator.num_processes))
    call_before(Accelerator, "end_training", check_that_ddp_is_gone)
    sys.addaudithook(note_writing)

    function(argv)

    assert world_sizes == {processes}
    assert (wrappers[0] == "DistributedDataParallel") == (processes > 1)
    if int(os.environ.get("RANK", "0")) > 0:
        in_folder = [path for path in written if path.startswith(str(argv[-1]))]
        assert all("rng_state" in path for path in in_folder)


def assert_same_scores(first, second):
    expected = read_json(first / "all_results.json")
    actual = read_json(second / "all_results.json")
    for name, value in expected.items():
        if name.startswith(("eval", "test")) and not name.endswith(("second", "time")):
            assert actual[name] == pytest.approx(value, rel=1e-3), name
