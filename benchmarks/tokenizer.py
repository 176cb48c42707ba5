"""Compares our tokenizer with OpenAIGPTTokenizer, in speed and in agreement with the ids of 2018."""

import argparse
import json
import lzma
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median
from typing import Any

from transformers import OpenAIGPTTokenizer

from modeling_gpt1 import RELEASED_MODEL, GPT1Tokenizer

_ROUNDS = 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--novel", type=Path, help="a UTF-8 text")
    parser.add_argument(
        "--reference",
        type=Path,
        help="xz JSON Lines of source, text and the 2018 encoder's ids",
    )
    flags = parser.parse_args()
    if flags.novel:
        print_speed(flags.novel)
    if flags.reference:
        print_agreement(flags.reference)


def load_tokenizers() -> dict[str, Any]:
    return {
        "ours": GPT1Tokenizer.from_pretrained(RELEASED_MODEL),
        "stock": OpenAIGPTTokenizer.from_pretrained(RELEASED_MODEL),
    }


def print_speed(novel: Path) -> None:
    """Print the CPU time, summed over threads, that each tokenizer takes for the novel in each kind of call."""
    text = novel.read_text(encoding="utf-8")
    paragraphs = text.split("\n\n")
    calls: dict[str, dict[str, Any]] = {
        "one text": {"text": text},
        "paragraphs": {"text": paragraphs},
        "pairs": {"text": paragraphs[:-1:2], "text_pair": paragraphs[1::2]},
    }
    for title, arguments in calls.items():
        seconds = defaultdict(list)
        for _ in range(_ROUNDS):
            # Each round loads them again, so that their caches of words are empty.
            for name, tokenizer in load_tokenizers().items():
                start = time.process_time()
                tokenizer(**arguments, verbose=False)
                seconds[name].append(time.process_time() - start)
        figures = [f"{name} {median(values):.3f} s" for name, values in seconds.items()]
        print(f"{title:<14}", *figures, sep="  ")


def print_agreement(reference: Path) -> None:
    """Print the share of each source's texts for which each tokenizer gives exactly the ids of 2018."""
    lines = lzma.decompress(reference.read_bytes()).splitlines()
    rows_by_source = defaultdict(list)
    # The text rules are developed on the even rows, so only the odd ones are scored.
    for line in lines[1::2]:
        row = json.loads(line)
        rows_by_source[row["source"]].append(row)

    tokenizers = load_tokenizers()
    for source, rows in rows_by_source.items():
        figures = []
        for name, tokenizer in tokenizers.items():
            share = mean(tokenizer(row["text"], verbose=False)["input_ids"] == row["ids"] for row in rows)
            figures.append(f"{name} {share:.2%}")
        print(f"{source:<14}{len(rows):>6} texts", *figures, sep="  ")


if __name__ == "__main__":
    main()
