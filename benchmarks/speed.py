"""Times training and generation beside transformers' OpenAIGPT ("stock") and GPT2, taking turns on the same batches."""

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
from .measuring import Sample, matrix_weights, measure_ceilings, own_process, run_step
from .report import HEADER, chart, summarize, table_rows
from .workloads import WORKLOADS, distinct_tokens, generated_examples, real_examples


def find_weights(name: str, scratch: str) -> str:
    """`name` or, where the released weights are out of reach, a checkpoint of their size with random ones."""
    try:
        OpenAIGPTLMHeadModel.from_pretrained(name)
    except OSError:
        if name != RELEASED_MODEL:
            raise
        OpenAIGPTLMHeadModel(OpenAIGPTConfig()).save_pretrained(scratch)
        return scratch
    return name


def measure(name: str, source: str, flags: argparse.Namespace, ceilings: dict[str, float]) -> dict[str, Any]:
    workload, config, on_gpu = WORKLOADS[name], GPT1Config.from_pretrained(source), flags.device == "cuda"
    size = workload.gpu_batch if on_gpu else workload.cpu_batch
    if flags.data_dir:
        tokenizer = GPT1Tokenizer.from_pretrained(flags.model)
        examples = real_examples(name, size * flags.rounds, config, tokenizer, flags.data_dir)
    else:
        examples = generated_examples(name, size * flags.rounds, config)
    batches = [examples[start : start + size] for start in range(0, len(examples), size)]
    # A CPU only needs its weights paged in. A GPU warms up on each batch.
    short = examples[0] if workload.kind == "similarity" else [row[-16:] for row in examples[0]]
    warm_up = [] if on_gpu else [[short]]

    samples: dict[str, list[Sample]] = {contender: [] for contender in CONTENDERS}
    with ExitStack() as stack:
        processes = {contender: stack.enter_context(own_process()) for contender in CONTENDERS}
        for batch in warm_up + batches:
            for contender, process in processes.items():
                step = process.submit(run_step, contender, source, workload, flags.device, batch)
                if isinstance(step.exception(), BrokenExecutor):
                    raise SystemExit(
                        f"{CONTENDERS[contender]} was killed on {workload.title}, most likely for want of memory. "
                        "Name the other --workloads to go on without it."
                    )
                samples[contender].append(step.result())
    samples = {contender: own[len(warm_up) :] for contender, own in samples.items()}

    tokens = [distinct_tokens(workload, batch) for batch in batches]
    result: dict[str, Any] = {"title": workload.title, "batch_size": size, "tokens": tokens}
    ceiling = ceilings["flop_per_second"] / (6 * matrix_weights(config))  # one product forward, and two back
    if workload.kind == "generation":
        ceiling = ceilings["bytes_per_second"] / (4 * matrix_weights(config))  # each token reads every weight
        ours, stock = ([sample.generated for sample in samples[contender]] for contender in ("ours", "stock"))
        result["same_tokens_as_stock"] = ours == stock
    return result | {contender: summarize(own, samples["stock"], tokens, ceiling) for contender, own in samples.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="the folder of the tasks' downloads; default: generated batches")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="batches of each workload; default: 3")
    parser.add_argument("--model", default=RELEASED_MODEL, help="an OpenAIGPT checkpoint")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output_dir", type=Path, default=Path("out/bench"), help="for speed.json and speed.png")
    flags = parser.parse_args(argv)
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1")

    cpu = f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    with tempfile.TemporaryDirectory() as scratch:
        source = find_weights(flags.model, scratch)
        ceilings = measure_ceilings(GPT1Config.from_pretrained(source), flags.device)
        report: dict[str, Any] = {
            "machine": torch.cuda.get_device_name() if flags.device == "cuda" else cpu,
            "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
            "weights": "random" if source == scratch else source,
            "batches": "real" if flags.data_dir else "generated",
            "ceilings": ceilings,
            "workloads": {},
        }
        print("{machine}. Weights: {weights}. Batches: {batches}.".format(**report))
        print("Ceilings: {:,.0f} GFLOP/s, {:,.1f} GB/s.\n".format(*(value / 1e9 for value in ceilings.values())))
        print(HEADER, flush=True)
        for name in flags.workloads:
            report["workloads"][name] = measure(name, source, flags, ceilings)
            print(table_rows(report["workloads"][name]), flush=True)
            write_json(flags.output_dir / "speed.json", report)
    chart(report).savefig(flags.output_dir / "speed.png")
    print(f"\nWrote speed.json and speed.png to {flags.output_dir}.")


if __name__ == "__main__":
    main()
