"""Scores `finetune` on small tables, beside TF-IDF and two sentence encoders with logistic regression.

    python -m benchmarks.tables TABLES --output_dir out/tables

Each folder in TABLES has `train.csv` and `test.csv`, with the columns `text` and `label`.
Finished runs are skipped.
"""

import argparse
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_union
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

import modeling_gpt1 as gpt1
from modeling_gpt1.analysis.report import markdown_table
from modeling_gpt1.support.files import read_json, write_json

ENCODERS = ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"]
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "frozen": {"freeze_backbone": True},
    "no_labels": {},
    "lora": {"lora_rank": 8},
    "paper": {"recipe": "paper"},
}
_WITHOUT_RANDOMNESS = ("frozen", "no_labels")
_ENCODER_BATCH_SIZE = 64


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    scores: dict[str, dict[str, float]] = defaultdict(dict)  # by method, then by table
    for table in find_tables(args.tables):
        for baseline, score in score_baselines(table, args.encoders).items():
            scores[baseline][table.name] = score
        for variant in args.variants:
            seeds = args.seeds[:1] if variant in _WITHOUT_RANDOMNESS else args.seeds
            runs = [finetune_once(table, variant, seed, args.model, args.output_dir) for seed in seeds]
            for figure in runs[0]:
                scores[f"{variant}: {figure}"][table.name] = fmean(run[figure] for run in runs)
    print(report(scores))


def parse_args(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, help="a folder with a subfolder for each table")
    parser.add_argument("--output_dir", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["plain", "frozen", "no_labels"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[42, 1, 2], help="seeds to average over")
    parser.add_argument("--model", default=gpt1.RELEASED_MODEL, help="the model to fine-tune")
    parser.add_argument("--encoders", nargs="*", default=ENCODERS, help="the peers' sentence encoders")
    args = parser.parse_args(argv)
    if not find_tables(args.tables):
        parser.error(f"no folder in {args.tables} has a train.csv")
    return args


def find_tables(folder: Path) -> list[Path]:
    return [path.parent for path in sorted(folder.glob("*/train.csv"))]


def finetune_once(table: Path, variant: str, seed: int, model: str, output_dir: Path) -> dict[str, float]:
    """Fine-tune unless the run is finished, print a line about it, and return its figures on the test rows."""
    folder = output_dir / f"{table.name}-{variant}-{seed}"
    rows = pd.read_csv(table / "train.csv", keep_default_na=False)
    options = VARIANTS[variant]
    if variant == "no_labels":
        options = {"labels": sorted(set(map(str, rows.pop("label"))))}
    finetune = partial(gpt1.finetune, rows, folder, model=model, seed=seed, **options)

    # The time ends at the saved model and its validation scores. A second call scores the test file.
    timing_file = folder.with_suffix(".json")
    if not timing_file.exists():
        start = time.monotonic()
        finetune()
        write_json(timing_file, {"seconds": time.monotonic() - start})
    seconds = read_json(timing_file)["seconds"]
    results = finetune(test_file=table / "test.csv")

    figures = {"macro-F1": results["test_macro_f1"], "calibration error": results["test_calibration_error"]}
    if "eval_macro_f1" in results:
        figures["error of the printed score"] = abs(results["eval_macro_f1"] - results["test_macro_f1"])
    listed = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
    print(f"{folder.name}: {listed}, {seconds:.0f} s", flush=True)
    return figures


def score_baselines(table: Path, encoders: list[str]) -> dict[str, float]:
    """Return the test macro-F1 of logistic regression on each kind of features."""
    train = pd.read_csv(table / "train.csv", keep_default_na=False)
    test = pd.read_csv(table / "test.csv", keep_default_na=False)
    texts = [*train["text"], *test["text"]]
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    features = {"TF-IDF": make_union(words, characters).fit(train["text"]).transform(texts)}
    for encoder in encoders:
        features[Path(encoder).name] = embed(texts, encoder)

    scores = {}
    for name, vectors in features.items():
        regression = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
        regression.fit(vectors[: len(train)], train["label"])
        predictions = regression.predict(vectors[len(train) :])
        scores[f"{name}: macro-F1"] = f1_score(test["label"], predictions, average="macro")
    return scores


@torch.inference_mode()
def embed(texts: list[str], encoder: str) -> np.ndarray:
    """Return the normalized mean of each text's hidden states, as sentence-transformers does."""
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    model = AutoModel.from_pretrained(encoder)
    embeddings = []
    for start in range(0, len(texts), _ENCODER_BATCH_SIZE):
        batch = texts[start : start + _ENCODER_BATCH_SIZE]
        inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        states = model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        embeddings.append(F.normalize(states.sum(dim=1)))
    return torch.cat(embeddings).numpy()


def report(scores: dict[str, dict[str, float]]) -> str:
    """Format the scores with a row for each method and a column for each table."""
    rows = []
    for method, by_table in scores.items():
        points = {name: 100 * score for name, score in by_table.items()}
        rows.append({"on the test rows": method, **points, "mean": fmean(points.values())})
    return markdown_table(rows)


if __name__ == "__main__":
    main()
