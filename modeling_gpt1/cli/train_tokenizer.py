"""Learn a BPE vocabulary from a corpus, with GPT-1's text rules and task tokens."""

import json

from ..data.corpus.sources import CorpusSource
from ..data.corpus.vocabulary import PAPER_MERGES, train_tokenizer
from .common import Parser, local_path, positive


def run(argv: list[str]) -> None:
    parser = Parser("train-tokenizer", __doc__)
    parser.add_argument("--output_dir", type=local_path, required=True)
    parser.add_argument("--merges", type=positive, default=PAPER_MERGES, help="default: %(default)s, as in the paper")
    flags, source = parser.parse(argv, CorpusSource)
    if (flags.output_dir / "tokenizer.json").exists():
        raise FileExistsError(
            f"{flags.output_dir} already has a tokenizer, which a model may need. Use another folder."
        )
    tokenizer = train_tokenizer(source.paragraphs(), flags.merges)
    tokenizer.save_pretrained(flags.output_dir)
    merges = len(json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])
    print(f"Wrote {len(tokenizer):,} tokens, with {merges:,} merges, to {flags.output_dir}.")
