"""Runs the GPU's tests, checks the model at full width, and times training beside OpenAIGPT and GPT2.

It uses one GPU and random weights, and needs only torch, transformers, accelerate and pytest.
"""

import argparse
import json
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import accelerate
import torch
import transformers

from .gpu_checks import CHECKS
from .gpu_contenders import PEERS, contenders
from .gpu_setup import MODELS, SIZES, Result, Setup
from .gpu_timing import peak_flop_per_second, time_command, time_training

_PARTS = ["tests", "checks", *MODELS, "command"]
_HEADING_BY_FIGURE = {
    "ms_per_update": "Update, ms",
    "times_OpenAIGPT": "Times `OpenAIGPT`",
    "times_GPT2": "Times `GPT2`",
    "peak_gb": "Peak GB",
    "share_replayed": "Share replayed",
    "share_of_peak": "Share of the card's peak",
}
_BYTES_PER_BLOCK = 1.2e9  # This is an estimate for OpenAIGPT, which keeps all attention scores and logits.


def main(argv: list[str] | None = None) -> int:
    flags = parse_flags(argv)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    path = flags.output_dir / "gpu.json"
    path.parent.mkdir(parents=True, exist_ok=True)

    setup = choose_setup(flags)
    peak = peak_flop_per_second(setup)
    report: dict[str, Any] = {
        "machine": torch.cuda.get_device_name() if setup.device == "cuda" else "CPU",
        "versions": {library.__name__: library.__version__ for library in (torch, transformers, accelerate)},
        "setup": asdict(setup),
        "peak_flop_per_second": peak,
        "results": {},
    }
    print(f"{report['machine']}, at most {peak / 1e12:.3g} TFLOP/s. {describe(report['setup'])}")

    failures = 0
    for part in flags.only:
        print(f"\n{part}")
        results = report["results"][part] = {}
        for name, result in run_part(part, setup, peak):
            results[name] = result
            print(f"  {name:<30}{describe(result)}", flush=True)
            path.write_text(json.dumps(report, indent=2) + "\n")
            path.with_suffix(".md").write_text(markdown_table(report))
            if result.get("passed") is False and name not in PEERS:
                failures += 1
    print(f"\n{failures or 'None'} failed. Wrote {path}, and the table for docs/speed.md beside it.")
    return 1 if failures else 0


def run_part(part: str, setup: Setup, peak: float) -> Iterator[tuple[str, Result]]:
    """Yield each result of a part with its name, as soon as it is known."""
    if part == "tests":
        yield "pytest", run_tests()
    elif part == "checks":
        for check in CHECKS:
            yield check.__name__, attempt(check, setup)
    elif part == "command":
        yield "finetune", attempt(time_command, setup)
    else:
        yield from compare_speeds(part, setup, peak)


def run_tests() -> Result:
    """Run the tests that need a GPU, in a process of their own."""
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "--quiet", "--tb=short"]
    return {"passed": subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 0}


def compare_speeds(workload: str, setup: Setup, peak: float) -> Iterator[tuple[str, Result]]:
    """Time each contender, and say how many times as fast as each peer it is."""
    peer_rates: dict[str, float] = {}
    for contender in contenders(workload):
        result = attempt(time_training, setup, workload, contender, peak)
        if "tokens_per_second" in result:
            rate = result["tokens_per_second"]
            result = {f"times_{peer}": rate / peer_rate for peer, peer_rate in peer_rates.items()} | result
            if contender in PEERS:
                peer_rates[contender] = rate
        yield contender, result


def parse_flags(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS, help="default: all")
    parser.add_argument("--size", choices=SIZES, default="paper")
    parser.add_argument(
        "--batch_size",
        type=int,
        help="in pre-training; default: 64, or less on a smaller GPU",
    )
    parser.add_argument("--steps", type=int, default=50, help="in each of three epochs; default: 50")
    parser.add_argument(
        "--compiler",
        choices=["inductor", "aot_eager", "none"],
        help="default: inductor, with Triton",
    )
    parser.add_argument("--output_dir", type=Path, default=Path("out/bench"), help="for gpu.json and gpu.md")
    flags = parser.parse_args(argv)
    if flags.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device. To try the command without one, add --device cpu --size tiny.")
    if flags.steps < 1:
        parser.error("--steps must be at least 1.")
    if flags.batch_size is not None and flags.batch_size < 1:
        parser.error("--batch_size must be at least 1.")
    return flags


def choose_setup(flags: argparse.Namespace) -> Setup:
    """Choose the best settings that the device supports, except where a flag gives one."""
    precision = "bfloat16"
    compiler = "none"
    blocks = 2
    if flags.device == "cuda":
        gpu = torch.cuda.get_device_properties()
        if not torch.cuda.is_bf16_supported(including_emulation=False):
            precision = "float16"
        if gpu.major >= 7 and find_spec("triton") is not None:
            compiler = "inductor"
        fitting = [count for count in (2, 4, 8, 16, 32, 64) if count * _BYTES_PER_BLOCK < gpu.total_memory]
        blocks = max(fitting, default=1)
    return Setup(
        device=flags.device,
        size=flags.size,
        precision=precision,
        compiler=flags.compiler or compiler,
        blocks=flags.batch_size or blocks,
        steps=flags.steps,
    )


def attempt(work: Callable[..., Result], *args: Any) -> Result:
    """Call `work`, and turn an exception into a failed result, so that the rest still runs."""
    try:
        return work(*args)
    except Exception as error:
        traceback.print_exc()
        return {"passed": False, "error": repr(error)}


def describe(result: Result) -> str:
    """Format a result on one line, with its verdict first."""
    verdict = ""
    if "passed" in result:
        verdict = "ok. " if result["passed"] else "FAILED. "
    figures = []
    for name, value in result.items():
        if name != "passed" and value is not None:
            figures.append(f"{name}: {format_figure(value)}")
    return verdict + ", ".join(figures)


def markdown_table(report: dict[str, Any]) -> str:
    """Format the training speeds that have been measured so far."""
    rows = [["Work", "Model", *_HEADING_BY_FIGURE.values()], ["---", "---", *["--:"] * len(_HEADING_BY_FIGURE)]]
    for workload in MODELS:
        for contender, result in report["results"].get(workload, {}).items():
            rows.append([workload, contender, *(format_figure(result.get(name, "")) for name in _HEADING_BY_FIGURE)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{report['machine']}, {describe(report['versions'])}\n\n{table}"


def format_figure(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    raise SystemExit(main())
