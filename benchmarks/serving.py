"""Times generation and prediction in torch, CTranslate2 and ONNX Runtime, and what int8 costs in quality.

make bench-serving ARGS="--novel FILE --classifier FOLDER --rows FILE"
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

import modeling_gpt1 as gpt1
from modeling_gpt1.data import CorpusSource
from modeling_gpt1.loading.models import load_head, load_language_model
from modeling_gpt1.support.files import write_json

from .timing import timed

Results = dict[str, dict[str, Any]]  # Each engine has its figures.

_BASELINE = "torch fp32"
_PARAGRAPHS = 1000
_SCORED_BLOCKS = 10
_SINGLE_ROWS = 20


def main(argv: list[str] | None = None) -> None:
    flags = parse_flags(argv)
    report = {}
    with tempfile.TemporaryDirectory() as scratch:
        if flags.novel:
            folders = export_all(flags.model, ["ctranslate2", "onnx"], Path(scratch, "generation"))
            report["generation"] = measure_generation(folders, flags.novel, flags.rounds)
        if flags.rows:
            folders = export_all(flags.classifier, ["onnx"], Path(scratch, "prediction"))
            report["prediction"] = measure_prediction(folders, flags.rows, flags.rounds)

    for title, results in report.items():
        table = pd.DataFrame.from_dict(results, orient="index")
        print(f"\n{title}\n{table.round(2).to_string()}")
    write_json(flags.output_dir / "serving.json", report)


def parse_flags(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--novel", help="a text file, for generation")
    parser.add_argument("--model", default=gpt1.RELEASED_MODEL, help="the language model")
    parser.add_argument(
        "--classifier",
        help="a fine-tuned classifier or multiple-choice model, for prediction",
    )
    parser.add_argument("--rows", help="a labelled table for it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--output_dir", type=Path, default=Path("out/bench"), help="for serving.json")
    flags = parser.parse_args(argv)
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1")
    if bool(flags.classifier) != bool(flags.rows):
        parser.error("--classifier and --rows go together")
    if not (flags.novel or flags.rows):
        parser.error("pass --novel, or --classifier with --rows, or both")
    return flags


def export_all(source: str, formats: list[Any], scratch: Path) -> dict[str, str]:
    """Export to each format in fp32 and in int8, and return the folders by name, the source's first."""
    folders = {_BASELINE: source}
    for format in formats:
        for quantization in (None, "int8"):
            name = f"{format} {quantization or 'fp32'}"
            folders[name] = str(scratch / name.replace(" ", "-"))
            gpt1.export(source, output_dir=folders[name], format=format, quantization=quantization)
    return folders


def take_turns(work: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Call each function in turn, and return its median seconds. A first round only warms up."""
    for call in work.values():
        call()
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds):
        for name, call in work.items():
            seconds[name].append(timed(call, "cpu").seconds)
    return {name: median(values) for name, values in seconds.items()}


@torch.no_grad()
def measure_generation(folders: dict[str, str], novel: str, rounds: int) -> Results:
    """Time greedy generation. The prompt and the new tokens each fill a quarter of the context."""
    loaded = {name: load_language_model(folder, takes_exports=True) for name, folder in folders.items()}
    baseline, tokenizer = loaded[_BASELINE]
    baseline.cpu()  # The engines run on the CPU, even if there is a GPU.
    context = baseline.config.max_position_embeddings
    blocks = read_blocks(novel, tokenizer, context)
    new_tokens = context // 4
    prompt = tokenizer.decode(blocks[-1, :new_tokens])

    generate = {
        name: partial(gpt1.generate, prompt, model=pair, max_new_tokens=new_tokens, temperature=0)
        for name, pair in loaded.items()
    }
    seconds = take_turns(generate, rounds)
    expected_text = generate[_BASELINE]()

    results = {}
    for name, (model, _) in loaded.items():
        results[name] = {
            "tokens/s": new_tokens / seconds[name],
            "times torch": seconds[_BASELINE] / seconds[name],
            "perplexity": perplexity(model, blocks),
            "same text": generate[name]() == expected_text,
        }
    return results


def read_blocks(novel: str, tokenizer: gpt1.GPT1Tokenizer, length: int) -> Tensor:
    """Return the novel's first blocks of ids, with the shape (blocks, length)."""
    text = "".join(islice(CorpusSource(novel).paragraphs(), _PARAGRAPHS))
    ids = torch.tensor(tokenizer.encode(text, verbose=False))
    blocks = min(len(ids) // length, _SCORED_BLOCKS)
    return ids[: blocks * length].view(blocks, length)


def perplexity(model: Any, blocks: Tensor) -> float:
    losses = []
    for block in blocks:
        logits = model(block[None]).logits[0]
        losses.append(F.cross_entropy(logits[:-1], block[1:]))
    return torch.stack(losses).mean().exp().item()


def measure_prediction(folders: dict[str, str], rows: str, rounds: int) -> Results:
    """Time all of `predict` except loading the model, on the whole table and on single rows."""
    loaded = {name: load_head(folder) for name, folder in folders.items()}
    baseline, _ = loaded[_BASELINE]
    baseline.cpu()
    seconds = take_turns({name: partial(gpt1.predict, pair, rows) for name, pair in loaded.items()}, rounds)
    expected = gpt1.predict(loaded[_BASELINE], rows)
    input_columns = expected.columns[: expected.columns.get_loc("prediction")]
    single_rows = expected[input_columns].head(_SINGLE_ROWS).to_dict("records")

    results = {}
    for name, pair in loaded.items():
        is_unchanged = gpt1.predict(pair, rows)["prediction"] == expected["prediction"]
        latencies = [timed(partial(gpt1.predict, pair, [row]), "cpu").seconds for row in single_rows]
        results[name] = {
            "rows/s": len(expected) / seconds[name],
            "times torch": seconds[_BASELINE] / seconds[name],
            "ms for one": 1000 * median(latencies),
            "% unchanged": 100 * float(is_unchanged.mean()),
            "accuracy": 100 * gpt1.evaluate(pair, rows)["eval_accuracy"],
        }
    return results


if __name__ == "__main__":
    main()
