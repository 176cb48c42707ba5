"""Fine-tunes on a GPU by replaying CUDA graphs, so that the host need not launch each kernel.

`planning.py` gives each batch one of a few shapes.
"""

from .planning import MAX_REPLAYED_TOKENS, PlanningCollator, plan_batch

__all__ = ["MAX_REPLAYED_TOKENS", "PlanningCollator", "plan_batch"]
