"""Checks that the model is right on a GPU, and times its training beside transformers' OpenAIGPT and GPT2.

It uses one GPU and random weights, and needs only torch, transformers and accelerate.
"""

import argparse
import json
import traceback
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import accelerate
import torch
import transformers

from .gpu_checks import CHECKS, Result
from .gpu_setup import MODELS, SIZES, Setup
from .gpu_timing import CONTENDERS, peak_flop_per_second, time_training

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
        "checks": {},
        "speed": {workload: {} for workload in MODELS},
    }
    print(f"{report['machine']}, at most {peak / 1e12:.3g} TFLOP/s. {describe(report['setup'])}\n")

    def record(section: dict[str, Result], name: str, result: Result) -> None:
        section[name] = result
        print(f"  {name:<30}{describe(result)}", flush=True)
        path.write_text(json.dumps(report, indent=2) + "\n")

    print("checks")
    for check in CHECKS:
        record(report["checks"], check.__name__, attempt(check, setup))

    for workload, results in report["speed"].items():
        print(workload)
        for contender in CONTENDERS:
            result = attempt(time_training, setup, workload, contender, peak)
            stock = result if contender == "OpenAIGPT" else results["OpenAIGPT"]
            if "tokens_per_second" in result and "tokens_per_second" in stock:
                result["times_stock"] = result["tokens_per_second"] / stock["tokens_per_second"]
            record(results, contender, result)

    failures = count_our_failures(report)
    print(f"\n{failures or 'None'} failed. Wrote {path}.")
    return 1 if failures else 0


def parse_flags(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", choices=SIZES, default="paper")
    parser.add_argument(
        "--batch_size",
        type=int,
        help="in pre-training; default: 64, or less on a smaller GPU",
    )
    parser.add_argument("--steps", type=int, default=10, help="timed, after as many untimed; default: 10")
    parser.add_argument(
        "--compiler",
        choices=["inductor", "aot_eager", "none"],
        help="default: inductor, with Triton",
    )
    parser.add_argument("--output_dir", type=Path, default=Path("out/bench"), help="for gpu.json")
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


def format_figure(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def count_our_failures(report: dict[str, Any]) -> int:
    """Count the failed checks and our failed timings. A peer's failure does not count."""
    results = list(report["checks"].values())
    results += [contenders["modeling_gpt1"] for contenders in report["speed"].values()]
    return sum(result.get("passed") is False for result in results)


if __name__ == "__main__":
    raise SystemExit(main())
