"""The paper's tasks and its four input transformations."""

from .loading import load_task
from .tasks import TASKS
from .transformations import encode_classification, encode_entailment, encode_multiple_choice, encode_similarity

__all__ = [
    "TASKS",
    "encode_classification",
    "encode_entailment",
    "encode_multiple_choice",
    "encode_similarity",
    "load_task",
]
