"""What the language model makes of a text, and the paper's analyses that build on that."""

from ..inference.scoring import score

__all__ = ["score"]
