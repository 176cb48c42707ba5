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

_BYTES_PER_BLOCK = 1.2e9  # an estimate for OpenAIGPT, which keeps all attention scores and logits


def choose_setup(flags: argparse.Namespace) -> Setup:
    """What the card can do, unless a flag says otherwise."""
    has_bf16, has_triton, blocks = True, False, 2
    if flags.device == "cuda":
        card = torch.cuda.get_device_properties()
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        has_triton = card.major >= 7 and find_spec("triton") is not None
        blocks = next((n for n in (64, 32, 16, 8, 4, 2) if n * _BYTES_PER_BLOCK < card.total_memory), 1)
    compiler = flags.compiler or ("inductor" if has_triton else "none")
    precision = "bfloat16" if has_bf16 else "float16"
    return Setup(flags.device, flags.size, precision, compiler, flags.batch_size or blocks, flags.steps)


def attempt(work: Callable[..., Result], *args: Any) -> Result:
    """One fault must not cost the other results."""
    try:
        return work(*args)
    except Exception as error:
        traceback.print_exc()
        return {"passed": False, "error": repr(error)}


def describe(result: Result) -> str:
    shown = {name: value for name, value in result.items() if name != "passed" and value is not None}
    figures = (
        f"{name}: {value:{',.0f' if value >= 100 else '.3g'}}" if isinstance(value, float) else f"{name}: {value}"
        for name, value in shown.items()
    )
    return {True: "ok. ", False: "FAILED. ", None: ""}[result.get("passed")] + ", ".join(figures)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", choices=SIZES, default="paper")
    parser.add_argument("--batch_size", type=int, help="in pre-training; default: 64, or less on a smaller card")
    parser.add_argument("--steps", type=int, default=10, help="timed, after as many untimed; default: 10")
    parser.add_argument("--compiler", choices=["inductor", "aot_eager", "none"], help="default: inductor, with Triton")
    parser.add_argument("--output_dir", type=Path, default=Path("out/bench"), help="for gpu.json")
    flags = parser.parse_args(argv)
    if flags.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device. To try the command without one, add --device cpu --size tiny.")
    if flags.steps < 1 or (flags.batch_size is not None and flags.batch_size < 1):
        parser.error("--steps and --batch_size must be at least 1.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    setup, path = choose_setup(flags), flags.output_dir / "gpu.json"
    path.parent.mkdir(parents=True, exist_ok=True)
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
            rate, stock = (x.get("tokens_per_second") for x in (result, results.get("OpenAIGPT", result)))
            record(results, contender, result | ({"times_stock": rate / stock} if rate and stock else {}))

    ours = [*report["checks"].values(), *(results["modeling_gpt1"] for results in report["speed"].values())]
    failures = sum(result.get("passed") is False for result in ours)
    print(f"\n{failures or 'None'} failed. Wrote {path}.")
    return min(failures, 1)


if __name__ == "__main__":
    raise SystemExit(main())
