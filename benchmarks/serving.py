"""Times generation and prediction in torch, CTranslate2 and ONNX Runtime, and shows what int8 costs in quality.

make bench-serving ARGS="--novel FILE --classifier FOLDER --rows FILE"
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch
from torch.nn import functional as F

import modeling_gpt1 as gpt1
from modeling_gpt1.data import CorpusSource
from modeling_gpt1.inference.head import Head
from modeling_gpt1.loading.models import load_language_model
from modeling_gpt1.support.files import write_json

from .measuring import timed

_SCORED_BLOCKS, _SINGLE_TEXTS = 10, 20


def exports(source: str, formats: list[str], scratch: Path) -> dict[str, str]:
    """The source itself, and its two exports in each format."""
    folders = {"torch fp32": source}
    for format, quantization in product(formats, (None, "int8")):
        folder = folders[f"{format} {quantization or 'fp32'}"] = str(scratch / f"{format}-{quantization}")
        gpt1.export(source, output_dir=folder, format=format, quantization=quantization)  # type: ignore[arg-type]
    return folders


def take_turns(work: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each one's median seconds, after a round that is not counted."""
    seconds = [{name: timed(call, "cpu")[0] for name, call in work.items()} for _ in range(rounds + 1)]
    return {name: median(each[name] for each in seconds[1:]) for name in work}


@torch.no_grad()
def generation(folders: dict[str, str], novel: str, rounds: int) -> dict[str, dict[str, Any]]:
    """Greedy, as many tokens as the prompt has, which is a quarter of the context."""
    loaded = {name: load_language_model(folder, takes_exports=True) for name, folder in folders.items()}
    model, tokenizer = loaded["torch fp32"]
    limit, text = model.config.max_position_embeddings, "".join(islice(CorpusSource(novel).paragraphs(), 1000))
    ids = torch.tensor(tokenizer.encode(text, verbose=False))
    blocks, count = ids[: min(len(ids) // limit, _SCORED_BLOCKS) * limit].view(-1, limit), limit // 4
    prompt = tokenizer.decode(blocks[-1, :count])
    write = {n: partial(gpt1.generate, prompt, model=x, max_new_tokens=count, temperature=0) for n, x in loaded.items()}
    seconds, ours = take_turns(dict(write), rounds), write["torch fp32"]()
    results = {}
    for name, (model, _) in loaded.items():
        loss = torch.stack([F.cross_entropy(model(block[None]).logits[0, :-1], block[1:]) for block in blocks]).mean()
        results[name] = {"tokens/s": count / seconds[name], "times torch": seconds["torch fp32"] / seconds[name]}
        results[name] |= {"perplexity": loss.exp().item(), "same text": write[name]() == ours}
    return results


def prediction(folders: dict[str, str], rows: str, rounds: int) -> dict[str, dict[str, Any]]:
    """All of `predict` but loading the model. The latency is that of a call with one row."""
    heads = {name: Head.load(folder) for name, folder in folders.items()}
    predict = {name: partial(gpt1.predict, (head.model, head.tokenizer)) for name, head in heads.items()}
    seconds, ours = take_turns({name: partial(call, rows) for name, call in predict.items()}, rounds), None
    results = {}
    for name, call in predict.items():
        answers = call(rows)
        ours = answers["prediction"] if ours is None else ours
        singles = answers.iloc[:_SINGLE_TEXTS, : list(answers).index("prediction")].to_dict("records")
        scores = gpt1.evaluate((heads[name].model, heads[name].tokenizer), rows)
        results[name] = {
            "rows/s": len(answers) / seconds[name],
            "times torch": seconds["torch fp32"] / seconds[name],
            "ms for one": 1000 * median(timed(partial(call, [row]), "cpu")[0] for row in singles),
            "% unchanged": 100 * float((answers["prediction"] == ours).mean()),
            "accuracy": 100 * scores["eval_accuracy"],
        }
    return results


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--novel", help="a text file, for generation")
    parser.add_argument("--model", default=gpt1.RELEASED_MODEL, help="the language model")
    parser.add_argument("--classifier", help="a fine-tuned classifier or multiple-choice model, for prediction")
    parser.add_argument("--rows", help="a labelled table for it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--output_dir", type=Path, default=Path("out/bench"), help="for serving.json")
    flags = parser.parse_args(argv)
    if flags.rounds < 1 or bool(flags.classifier) != bool(flags.rows) or not (flags.novel or flags.rows):
        parser.error("pass --novel, or --classifier with --rows, or both, and at least one round")

    report = {}
    with tempfile.TemporaryDirectory() as scratch:
        if flags.novel:
            folders = exports(flags.model, ["ctranslate2", "onnx"], Path(scratch, "generation"))
            report["generation"] = generation(folders, flags.novel, flags.rounds)
        if flags.rows:
            folders = exports(flags.classifier, ["onnx"], Path(scratch, "prediction"))
            report["prediction"] = prediction(folders, flags.rows, flags.rounds)
    for title, results in report.items():
        print(f"\n{title}", pd.DataFrame.from_dict(results, orient="index").round(2).to_string(), sep="\n")
    write_json(flags.output_dir / "serving.json", report)


if __name__ == "__main__":
    main()
