"""Compares our tokenizer with OpenAIGPTTokenizer, in agreement with the ids of 2018."""

import argparse
import json
import lzma
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

from transformers import OpenAIGPTTokenizer

from modeling_gpt1 import RELEASED_MODEL, GPT1Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=Path, required=True, help="xz JSON Lines of source, text and 2018 ids")
    print_agreement(parser.parse_args().reference)


def load_tokenizers() -> dict[str, Any]:
    return {
        "ours": GPT1Tokenizer.from_pretrained(RELEASED_MODEL),
        "stock": OpenAIGPTTokenizer.from_pretrained(RELEASED_MODEL),
    }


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
