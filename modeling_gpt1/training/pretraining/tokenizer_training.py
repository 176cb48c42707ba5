"""Learns a vocabulary from a corpus, and saves it as a tokenizer."""

from collections.abc import Sequence
from typing import Unpack

from ...data.corpus import vocabulary
from ...data.corpus.sources import CorpusSource
from ...data.keywords import CorpusKeywords
from ...data.tables import TableSource
from ...integration.tokenizer import GPT1Tokenizer
from ...support.interface import PathLike, Positive, subcommand
from ...support.outputs import claim, output_path


@subcommand(CorpusSource, input_file="corpus")
def train_tokenizer(
    corpus: TableSource | Sequence[str],
    output_dir: PathLike,
    *,
    merges: Positive = vocabulary.PAPER_MERGES,
    **options: Unpack[CorpusKeywords],
) -> GPT1Tokenizer:
    """Learn a BPE vocabulary from a corpus, with GPT-1's text rules and task tokens.

    It returns the tokenizer that it saves.

    Args:
        corpus: a text file, a table, a folder of them, or a Hub dataset
            In Python, also a DataFrame, a Dataset or a list of documents.
        output_dir: the folder for the tokenizer
        merges: the number of BPE merges to learn
    """
    source = CorpusSource(corpus, **options)
    with claim(output_path(output_dir), source.files()) as folder:
        # Even a tokenizer of ours is not replaced, since a model may depend on it.
        existing = folder.find("tokenizer.json", "tokenizer_config.json", "config.json")
        if existing:
            raise FileExistsError(f"{existing[0]} exists, so the folder has a tokenizer or a model. Use another.")

        tokenizer = vocabulary.train_tokenizer(source.paragraphs(), merges)
        if folder.is_writer:
            tokenizer.save_pretrained(folder.path)
    return tokenizer
