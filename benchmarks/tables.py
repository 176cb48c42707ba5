"""Scores the plain call on small tables, beside TF-IDF and MiniLM with logistic regression.

    python -m benchmarks.tables TABLES --output_dir out/tables

Each folder in TABLES has `train.csv` and `test.csv`, with the columns `text` and `label`. Finished runs are skipped.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

import modeling_gpt1 as gpt1
from modeling_gpt1.analysis.report import markdown_table
from modeling_gpt1.support.files import read_json, write_json

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
REGRESSIONS: dict[str, dict[str, Any]] = {"default": {}, "balanced": {"C": 10, "class_weight": "balanced"}}
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "lora": {"lora_rank": 8},
    "paper": {"recipe": "paper"},
}


@torch.inference_mode()
def embed(texts: list[str], encoder: str) -> np.ndarray:
    """Return the normalized mean of each text's states, as sentence-transformers does."""
    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    embeddings = []
    for start in range(0, len(texts), 64):
        inputs = tokenizer(texts[start : start + 64], padding=True, truncation=True, return_tensors="pt")
        states = model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        embeddings.append(F.normalize(states.sum(dim=1)))
    return torch.cat(embeddings).numpy()


def score_peers(table: Path, encoder: str) -> dict[str, float]:
    """Return each peer's test macro-F1. They train on all the rows, and hold none out."""
    train, test = (pd.read_csv(table / f"{split}.csv", keep_default_na=False) for split in ("train", "test"))
    texts = [*train["text"], *test["text"]]
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    features = {
        "TF-IDF of words": words.fit(train["text"]).transform(texts),
        "TF-IDF of characters": characters.fit(train["text"]).transform(texts),
        "MiniLM": embed(texts, encoder),
    }
    scores = {}
    for peer, vectors in features.items():
        for name, settings in REGRESSIONS.items():
            model = LogisticRegression(max_iter=1000, **settings).fit(vectors[: len(train)], train["label"])
            guesses = model.predict(vectors[len(train) :])
            scores[f"{peer}, {name}"] = f1_score(test["label"], guesses, average="macro")
    return scores


def run_ours(table: Path, folder: Path, **options: Any) -> dict[str, Any]:
    """Return a run's results, and its `seconds` up to the saved model and its held-out scores."""
    timing = folder.with_suffix(".json")
    if not timing.exists():
        start = time.monotonic()
        gpt1.finetune(table / "train.csv", folder, **options)
        write_json(timing, {"seconds": time.monotonic() - start})
    return gpt1.finetune(table / "train.csv", folder, test_file=table / "test.csv", **options) | read_json(timing)


def report(scores: dict[str, dict[str, float]]) -> str:
    """Lay out a row for each method and a column for each table."""
    rows = []
    for method, by_table in scores.items():
        points = {name: 100 * score for name, score in by_table.items()}
        rows.append({"test macro-F1": method, **points, "mean": fmean(points.values())})
    return markdown_table(rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, help="a folder with a folder for each table")
    parser.add_argument("--output_dir", type=Path, required=True, help="for the runs")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[42, 1, 2], help="the scores are their means")
    parser.add_argument("--model", default=gpt1.RELEASED_MODEL)
    parser.add_argument("--encoder", default=MINILM, help="the peer's sentence encoder")
    args = parser.parse_args(argv)
    tables = [path.parent for path in sorted(args.tables.glob("*/train.csv"))]
    if not tables:
        parser.error(f"no folder in {args.tables} has a train.csv")

    scores: dict[str, dict[str, float]] = {}
    for table in tables:
        for peer, score in score_peers(table, args.encoder).items():
            scores.setdefault(peer, {})[table.name] = score
        for variant in args.variants:
            each_seed = []
            for seed in args.seeds:
                folder = args.output_dir / f"{table.name}-{variant}-{seed}"
                results = run_ours(table, folder, model=args.model, seed=seed, **VARIANTS[variant])
                each_seed.append(results["test_macro_f1"])
                print(
                    f"{folder.name}: macro-F1 {results['test_macro_f1']:.3f}, "
                    f"calibration error {results['test_calibration_error']:.3f}, {results['seconds']:.0f} s",
                    flush=True,
                )
            scores.setdefault(variant, {})[table.name] = fmean(each_seed)
    print(report(scores))


if __name__ == "__main__":
    main()
