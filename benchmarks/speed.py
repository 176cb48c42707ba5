"""Times training and generation beside transformers' OpenAIGPT ("stock") and GPT2, on the same batches."""

import argparse
import platform
import tempfile
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import OpenAIGPTConfig, OpenAIGPTLMHeadModel

from modeling_gpt1 import RELEASED_MODEL, GPT1Config, GPT1Tokenizer
from modeling_gpt1.support.files import write_json

from .contenders import CONTENDERS
from .measuring import Sample, measure_ceilings, own_process, run_step
from .report import HEADER, chart, summarize, table_rows
from .timing import FLOP_PER_WEIGHT, matrix_weights
from .workloads import WORKLOADS, Example, Workload, distinct_tokens, generated_examples, real_examples


def main(argv: list[str] | None = None) -> None:
    flags = parse_flags(argv)
    with tempfile.TemporaryDirectory() as scratch:
        source = find_weights(flags.model, scratch)
        ceilings = measure_ceilings(GPT1Config.from_pretrained(source), flags.device)
        report: dict[str, Any] = {
            "machine": describe_machine(flags.device),
            "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
            "weights": "random" if source == scratch else source,
            "batches": "real" if flags.data_dir else "generated",
            "ceilings": ceilings,
            "workloads": {},
        }
        gigaflops = ceilings["flop_per_second"] / 1e9
        gigabytes = ceilings["bytes_per_second"] / 1e9
        print(f"{report['machine']}. Weights: {report['weights']}. Batches: {report['batches']}.")
        print(f"Ceilings: {gigaflops:,.0f} GFLOP/s, {gigabytes:,.1f} GB/s.\n")
        print(HEADER, flush=True)

        for name in flags.workloads:
            result = measure(name, source, flags, ceilings)
            print(table_rows(result), flush=True)
            report["workloads"][name] = result
            write_json(flags.output_dir / "speed.json", report)

    chart(report).savefig(flags.output_dir / "speed.png")
    print(f"\nWrote speed.json and speed.png to {flags.output_dir}.")


def parse_flags(argv: list[str] | None) -> argparse.Namespace:
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="the folder of the tasks' downloads; default: generated batches")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="batches of each workload; default: 3")
    parser.add_argument("--model", default=RELEASED_MODEL, help="an OpenAIGPT checkpoint")
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument(
        "--output_dir",
        type=Path,
        default=Path("out/bench"),
        help="for speed.json and speed.png",
    )
    flags = parser.parse_args(argv)
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1")
    return flags


def find_weights(name: str, scratch: str) -> str:
    """Return `name` or, if the released weights cannot be downloaded, `scratch` with random ones."""
    try:
        OpenAIGPTLMHeadModel.from_pretrained(name)
    except OSError:
        if name != RELEASED_MODEL:
            raise
        OpenAIGPTLMHeadModel(OpenAIGPTConfig()).save_pretrained(scratch)
        return scratch
    return name


def describe_machine(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU with {instructions}, {torch.get_num_threads()} threads"


def measure(name: str, source: str, flags: argparse.Namespace, ceilings: dict[str, float]) -> dict[str, Any]:
    """Time every contender on one workload, and return its part of the report."""
    workload = WORKLOADS[name]
    config = GPT1Config.from_pretrained(source)
    batch_size = workload.gpu_batch if flags.device == "cuda" else workload.cpu_batch
    batches = make_batches(name, batch_size, config, flags)
    samples = take_turns(workload, batches, source, flags.device)

    tokens = [distinct_tokens(workload, batch) for batch in batches]
    result: dict[str, Any] = {"title": workload.title, "batch_size": batch_size, "tokens": tokens}
    if workload.kind == "generation":
        # Each new token reads every weight, of 4 bytes.
        ceiling = ceilings["bytes_per_second"] / (4 * matrix_weights(config))
        ours = [sample.generated for sample in samples["ours"]]
        stock = [sample.generated for sample in samples["stock"]]
        result["same_tokens_as_stock"] = ours == stock
    else:
        ceiling = ceilings["flop_per_second"] / (FLOP_PER_WEIGHT * matrix_weights(config))
    for contender in CONTENDERS:
        result[contender] = summarize(samples[contender], samples["stock"], tokens, ceiling)
    return result


def make_batches(
    name: str,
    batch_size: int,
    config: GPT1Config,
    flags: argparse.Namespace,
) -> list[list[Example]]:
    count = batch_size * flags.rounds
    if flags.data_dir:
        tokenizer = GPT1Tokenizer.from_pretrained(flags.model)
        examples = real_examples(name, count, config, tokenizer, flags.data_dir)
    else:
        examples = generated_examples(name, count, config)
    return [examples[start : start + batch_size] for start in range(0, len(examples), batch_size)]


def take_turns(
    workload: Workload,
    batches: list[list[Example]],
    source: str,
    device: str,
) -> dict[str, list[Sample]]:
    """Run each batch on every contender in turn, so that a slow moment affects all alike."""
    with ExitStack() as stack:
        processes = {contender: stack.enter_context(own_process(device)) for contender in CONTENDERS}

        def run(contender: str, batch: list[Example]) -> Sample:
            future = processes[contender].submit(run_step, contender, source, workload, device, batch)
            try:
                return future.result()
            except BrokenExecutor:
                raise SystemExit(
                    f"{CONTENDERS[contender]} was killed on {workload.title}, most likely for lack of memory. "
                    "Name the other --workloads to go on without it."
                ) from None

        # A CPU only needs its weights paged in. A GPU warms up on each batch, in `run_step`.
        if device == "cpu":
            for contender in CONTENDERS:
                run(contender, [shorten(workload, batches[0][0])])

        samples: dict[str, list[Sample]] = {contender: [] for contender in CONTENDERS}
        for batch in batches:
            for contender in CONTENDERS:
                samples[contender].append(run(contender, batch))
    return samples


def shorten(workload: Workload, example: Example) -> Example:
    if workload.kind == "similarity":  # A pair must keep its delimiter.
        return example
    return [row[-16:] for row in example]


if __name__ == "__main__":
    main()
