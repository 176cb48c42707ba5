"""The paper's analyses: zero-shot heuristics, layer transfer, ablations and its tables of results."""

from ..inference.scoring import score

__all__ = ["score"]
