"""Labels texts by the names of the classes alone, so that a head can be fitted to a table that has no labels."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale

from ...data.encoders import encode_classification
from ...data.task_data import TaskData
from ...inference.head import Head
from ...loading.models import best_device
from ...loading.pretrained import load_tokenizer
from .cue import CUE, set_cue
from .head_fitting import read_states
from .initial_model import InitialModel
from .ridge_head import mean_embeddings

logger = logging.getLogger(__name__)

_MOST_ROWS = 2048
_BATCH_SIZE = 32
_WEIGHT_OF_WORDS = 0.5


def guess_labels(data: TaskData, initial_model: InitialModel) -> TaskData:
    """Give each training row the class that three signs favour together.

    Each sign is standardized over the rows, so that a name gains nothing by being a common word.
    """
    rows = data.splits["train"]
    rows = rows.select(np.unique(np.linspace(0, len(rows) - 1, _MOST_ROWS).astype(int)))
    texts = rows["text"][:]
    names = data.names_as_texts()

    tokenizer = load_tokenizer(initial_model.checkpoint, task_tokens=True)
    set_cue(tokenizer, CUE)
    model = initial_model.load(data, cue=CUE).to(best_device())
    head = Head(model, tokenizer, has_choices=False, transform=None)
    examples = encode_classification(tokenizer, texts + names, max_length=head.max_length)
    all_states, _ = read_states(head, examples, _BATCH_SIZE)
    states, states_of_names = np.split(all_states, [len(texts)])
    name_embeddings = _centred(mean_embeddings(head, names))

    expects_name = states @ name_embeddings.T  # Each sign is (rows, classes).
    resembles_name = cosine_similarity(_centred(states), _centred(states_of_names))
    shares_words = cosine_similarity(_centred(mean_embeddings(head, texts)), name_embeddings)
    signs = [scale(sign.astype(np.float64)) for sign in (expects_name, resembles_name, shares_words)]
    labels = (signs[0] + signs[1] + _WEIGHT_OF_WORDS * signs[2]).argmax(axis=1).tolist()

    counts = ", ".join(f"{names[index]!r} ({count:,})" for index, count in Counter(labels).most_common(20))
    logger.info(f"The rows have no labels, so the model has guessed them from the classes' names: {counts}.")
    return replace(data.with_splits(train=rows.add_column("label", labels)), has_guessed_labels=True)


def _centred(vectors: np.ndarray) -> np.ndarray:
    return vectors - vectors.mean(axis=0)
