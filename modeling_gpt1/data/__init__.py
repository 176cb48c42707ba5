"""The paper's tasks, its four input transformations, and corpora for pre-training."""

from .corpus.blocks import collate_blocks, load_corpus
from .corpus.sources import CorpusSource
from .encoders import encode_classification, encode_entailment, encode_multiple_choice, encode_similarity
from .tasks.definitions import TASKS
from .tasks.loading import load_task

__all__ = [
    "TASKS",
    "CorpusSource",
    "collate_blocks",
    "encode_classification",
    "encode_entailment",
    "encode_multiple_choice",
    "encode_similarity",
    "load_corpus",
    "load_task",
]
