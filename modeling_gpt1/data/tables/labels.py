# MOVED: this whole file is a shim for data/labels.py, which has the same names.
from ..labels import MOST_CLASSES, choice_names

__all__ = ["MOST_CLASSES", "choice_names"]
