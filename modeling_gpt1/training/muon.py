"""The fast recipe's optimizer: Muon (Jordan et al., 2024) with each row normalized, as in NorMuon (Li et al., 2025)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..model.kernels_gpt1 import linear
from .devices import has_bf16

_QUINTIC = (3.4445, -4.775, 2.0315)  # Muon's: steep at 0, and stays near 1 once it is there
_ITERATIONS = 5


def orthogonalize(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring the singular values near 1 by Newton-Schulz iteration."""
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = _QUINTIC
    # Not bf16 everywhere, as in `torch.optim.Muon`: a CPU without it would be a hundred times slower.
    x = _unit(matrix).to(torch.bfloat16 if matrix.is_cuda and has_bf16() else torch.float32)  # (long, short)
    for _ in range(_ITERATIONS):
        gram = linear(x.T, x.T)  # (short, short), symmetric
        x = a * x + linear(x, b * gram + c * linear(gram, gram))
    return x.to(matrix.dtype)


def _unit(x: Tensor) -> Tensor:
    return x / x.norm().clamp(min=1e-12)


class Muon(torch.optim.Optimizer):
    """Orthogonal updates for a model's matrices, the embeddings among them, and Adam's for its biases and gains.

    Args:
        lr: About the spectral norm of a square matrix's update, whatever its width. The token embeddings take twice
            this rate, and Adam a quarter.
        betas: The decay of the momentum, and of the mean square that an update is divided by.
        weight_decay: Decoupled, and on the matrices alone.
    """

    def __init__(
        self, model: nn.Module, lr: float, betas: tuple[float, float], eps: float, weight_decay: float
    ) -> None:
        kinds: dict[str, dict[str, Any]] = {
            "matrix": {"matrices": 1},
            "qkv_proj": {"matrices": 3},
            "embed_tokens": {"matrices": 1, "lr": 2 * lr},
            "vector": {"matrices": 0, "lr": lr / 4, "weight_decay": 0.0},
        }
        for name, p in model.named_parameters():
            kind = "vector" if p.ndim == 1 else next((part for part in name.split(".") if part in kinds), "matrix")
            kinds[kind].setdefault("params", []).append(p)
        groups = [group for group in kinds.values() if "params" in group]
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            direction = _muon if group["matrices"] else _adam
            for p in group["params"]:
                if p.grad is not None:
                    update = direction(p.grad, self.state[p], **group)
                    p.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])
        return loss


def _muon(grad: Tensor, state: dict, betas: tuple[float, float], eps: float, matrices: int, **_: Any) -> Tensor:
    nesterov = grad.lerp(_average(state, "momentum", grad, betas[0]), betas[0])
    parts = nesterov.chunk(matrices)
    update = torch.cat([orthogonalize(part) for part in parts])
    # Without this a rare token's row would hardly move.
    row_size = _average(state, "square", update.square().mean(dim=1, keepdim=True), betas[1]).sqrt()
    aspect = max(parts[0].shape) / min(parts[0].shape)
    return _unit(update / (row_size + eps)) * (update.norm() * aspect**0.5)


def _adam(grad: Tensor, state: dict, betas: tuple[float, float], eps: float, **_: Any) -> Tensor:
    step = state["step"] = state.get("step", 0) + 1
    mean = _average(state, "momentum", grad, betas[0]) / (1 - betas[0] ** step)
    square = _average(state, "square", grad.square(), betas[1]) / (1 - betas[1] ** step)
    return mean / (square.sqrt() + eps)


def _average(state: dict, name: str, value: Tensor, decay: float) -> Tensor:
    """Take `value` into the moving average `state[name]`, which starts at zero."""
    if name not in state:
        state[name] = torch.zeros_like(value)
    return state[name].lerp_(value, 1 - decay)
