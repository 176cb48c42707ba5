"""The `TrainerCallback`s of a run: what it shows, which model it keeps, and what stops it."""

from .best_model import EarlyStopping, IgnoreFirstUpdate, PreferLaterOnTie
from .divergence import StopOnNaN
from .preemption import SaveOnSigterm
from .progress import LanguageModelLog, Progress

__all__ = [
    "EarlyStopping",
    "IgnoreFirstUpdate",
    "LanguageModelLog",
    "PreferLaterOnTie",
    "Progress",
    "SaveOnSigterm",
    "StopOnNaN",
]
