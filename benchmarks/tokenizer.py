"""Compares our tokenizer with transformers' OpenAIGPTTokenizer: speed on a novel, and ids against those of 2018."""

import argparse
import json
import lzma
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

from transformers import OpenAIGPTTokenizer

from modeling_gpt1 import RELEASED_MODEL, GPT1Tokenizer

from .measuring import timed


def print_speed(novel: Path, rounds: int = 7) -> None:
    text = novel.read_text(encoding="utf-8")
    for title, texts in {"one text": [text], "paragraphs": text.split("\n\n")}.items():
        seconds = defaultdict(list)
        for _ in range(rounds):
            for name, tokenizer in load_both().items():  # anew, with an empty cache of words
                seconds[name].append(timed(partial(tokenizer, texts, verbose=False), "cpu")[0])
        print(f"{title:<14}", *(f"{name} {median(values):.3f} s" for name, values in seconds.items()), sep="  ")


def print_agreement(reference: Path) -> None:
    """On the odd rows. The text rules are developed on the even ones."""
    by_source, tokenizers = defaultdict(list), load_both()
    for row in map(json.loads, lzma.decompress(reference.read_bytes()).splitlines()[1::2]):
        by_source[row["source"]].append(row)
    for source, rows in by_source.items():
        shares = (
            f"{name} {mean(tokenizer(row['text'], verbose=False)['input_ids'] == row['ids'] for row in rows):.2%}"
            for name, tokenizer in tokenizers.items()
        )
        print(f"{source:<14}{len(rows):>6} texts", *shares, sep="  ")


def load_both() -> dict[str, Any]:
    classes = {"ours": GPT1Tokenizer, "stock": OpenAIGPTTokenizer}
    return {name: tokenizer.from_pretrained(RELEASED_MODEL) for name, tokenizer in classes.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--novel", type=Path, help="a UTF-8 text")
    parser.add_argument("--reference", type=Path, help="xz JSON Lines of source, text and the 2018 encoder's ids")
    flags = parser.parse_args()
    if flags.novel:
        print_speed(flags.novel)
    if flags.reference:
        print_agreement(flags.reference)
