"""Fine-tunes on a GPU by replaying CUDA graphs, so that the host need not launch each kernel.

`planning.py` gives each batch one of a few shapes. `graphs.py` records, checks and replays a graph for each
shape, through `cuda.py`, and `gradients.py` holds what the graphs add to. `obstacles.py` says what rules graphs out,
and `trainer.py` joins it all to `Trainer`.
"""

from .planning import MAX_REPLAYED_TOKENS, PlanningCollator, plan_batch
from .trainer import ReplayingTrainer

__all__ = ["MAX_REPLAYED_TOKENS", "PlanningCollator", "ReplayingTrainer", "plan_batch"]
