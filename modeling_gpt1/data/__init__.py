"""Turns users' tables, the paper's tasks and pre-training corpora into token ids.

A row of a CSV file goes one way. `load_user_data`, in user_data.py, takes it through the first three steps.

1. `open_table` reads it as a dict of cells: `{"Review": "Great fun", "Sentiment": "good"}`.
2. columns.py gives the cells their roles: `{"text": "Great fun"}`, and the label `"good"`.
3. labels.py makes a number of the label. The row is now in a `TaskData` (task_data.py).
4. `TaskData.encode` gives its texts to a `Transformation` (transformations.py), which makes `input_ids` of
   them: `<start> great fun <extract>`.
5. Trainer pads the rows with `Transformation.collator`, and passes each batch to the model, whose class is
   `Transformation.head`. Its `forward` computes the loss from the logits and the labels.

To add an input transformation, add a class to transformations.py.
"""

from typing import TYPE_CHECKING

from ..support.imports import on_first_use
from .corpus.blocks import collate_blocks
from .encoders import encode_classification, encode_entailment, encode_multiple_choice, encode_similarity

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
    "sample_rows",
]

# These load on first use, so that the trainers work without the libraries that read files.
_MODULES = {
    "TASKS": "tasks.definitions",
    "CorpusSource": "corpus.sources",
    "load_corpus": "corpus.tokenizing",
    "load_task": "tasks.loading",
    "sample_rows": "splitting",
}
if TYPE_CHECKING:
    from .corpus.sources import CorpusSource
    from .corpus.tokenizing import load_corpus
    from .splitting import sample_rows
    from .tasks.definitions import TASKS
    from .tasks.loading import load_task
else:
    __getattr__ = on_first_use(__name__, _MODULES)
