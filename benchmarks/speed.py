"""Times each public call on a small input and on one ten times as large, beside transformers' OpenAIGPT and GPT2."""

import argparse
import gc
import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import torch
import transformers
from tabulate import tabulate

from modeling_gpt1 import RELEASED_MODEL

from .calls import CALLS, Race
from .materials import Materials
from .timing import timed

_LARGE = 10  # This many times the small input.
_MOST_ROUNDS = 7
_ENOUGH_SECONDS = 5.0


def main(argv: list[str] | None = None) -> None:
    flags = parse_flags(argv)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("modeling_gpt1").setLevel(logging.ERROR)
    text = "\n\n".join(path.read_text(encoding="utf-8") for path in flags.text)

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        materials = Materials(flags.model, text, Path(folder))
        for name in flags.only:
            for row in measure(name, materials, flags.commands):
                print(*row.values(), sep="  ", file=sys.stderr)
                rows.append(row)
    instructions = torch.backends.cpu.get_cpu_capability()
    print(f"{torch.get_num_threads()} threads with {instructions}, torch {torch.__version__}\n")
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))


def parse_flags(argv: list[str] | None) -> argparse.Namespace:
    manual = sorted(Path(__file__).parents[1].glob("docs/*.md"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", nargs="+", type=Path, default=manual, help="UTF-8 files; default: our docs")
    parser.add_argument("--only", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--model", default=RELEASED_MODEL, help="an OpenAIGPT checkpoint")
    parser.add_argument("--commands", action=argparse.BooleanOptionalAction, default=True, help="time the commands too")
    return parser.parse_args(argv)


def measure(name: str, materials: Materials, times_commands: bool) -> Iterator[dict[str, str | None]]:
    """Yield a row of the table for each size of a call's input."""
    call = CALLS[name]
    for size in (call.size, _LARGE * call.size) if call.size else (0,):
        race = call.prepare(materials, size)
        seconds = take_turns(race)
        command_seconds = None
        if race.command and times_commands:
            command = [sys.executable, "-m", "modeling_gpt1", *map(str, race.command)]
            command_seconds = timed(partial(subprocess.run, command, check=True, capture_output=True), "cpu").seconds
        ratios = {peer: f"{seconds[peer] / seconds['ours']:.2f}" for peer in race.peers}
        yield {
            "Call": call.title,
            "Input": call.unit.format(size),
            "Seconds": f"{seconds['ours']:.3g}",
            "Times `OpenAIGPT`": ratios.get("OpenAIGPT"),
            "Times `GPT2`": ratios.get("GPT2"),
            "Seconds as a command": None if command_seconds is None else f"{command_seconds:.1f}",
        }


def take_turns(race: Race) -> dict[str, float]:
    """Run ours and its peers in turn, so that a slow moment affects all alike. Return the median seconds of each."""
    gc.collect()
    gc.freeze()  # A collection of all the libraries' objects would fall to whoever's turn it is.
    contenders = {"ours": race.ours, **race.peers}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    while len(seconds["ours"]) < _MOST_ROUNDS and sum(map(sum, seconds.values())) < _ENOUGH_SECONDS:
        for name, work in contenders.items():
            seconds[name].append(timed(work, "cpu").seconds)
    gc.unfreeze()
    return {name: median(values) for name, values in seconds.items()}


if __name__ == "__main__":
    main()
