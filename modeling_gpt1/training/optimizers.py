"""The recipes' optimizers: AdamW as in the paper, and Muon for the fast recipe."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler
from transformers import TrainingArguments, get_scheduler

from ..fast.kernels import linear
from .arguments import FastArguments
from .devices import gpu_has_bf16

# The coefficients of Muon's polynomial, which is steep at 0 and stays near 1 once it gets there.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def make_optimizer(model: nn.Module, args: TrainingArguments, updates: int) -> tuple[Optimizer, LRScheduler]:
    """Build the optimizer and learning-rate schedule of `GPT1Trainer`, for a training loop of your own.

    The optimizer is fused AdamW, or `Muon` for `FastArguments`. Biases and LayerNorm gains have no weight
    decay. Step the schedule after each of the `updates`.
    """
    optimizer = make_muon(model, args) if isinstance(args, FastArguments) else _make_adamw(model, args)
    schedule = get_scheduler(
        args.lr_scheduler_type,
        optimizer,
        num_warmup_steps=args.get_warmup_steps(updates),
        num_training_steps=updates,
        scheduler_specific_kwargs=args.lr_scheduler_kwargs,
    )
    return optimizer, schedule


def _make_adamw(model: nn.Module, args: TrainingArguments) -> AdamW:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    matrices = [parameter for parameter in trained if parameter.ndim > 1]
    vectors = [parameter for parameter in trained if parameter.ndim <= 1]
    return AdamW(
        [{"params": matrices, "weight_decay": args.weight_decay}, {"params": vectors, "weight_decay": 0.0}],
        lr=args.learning_rate,
        betas=(args.adam_beta1, args.adam_beta2),
        eps=args.adam_epsilon,
        fused=True,
    )


def make_muon(model: nn.Module, args: TrainingArguments) -> "Muon":
    return Muon(
        model,
        lr=args.learning_rate,
        betas=(args.adam_beta1, args.adam_beta2),
        eps=args.adam_epsilon,
        weight_decay=args.weight_decay,
    )


class Muon(Optimizer):
    """Gives a model's matrices and embeddings orthogonal updates, and its biases and gains Adam's.

    This is Muon (Jordan et al., 2024), with each row normalized as in NorMuon (Li et al., 2025).

    Args:
        lr: About the spectral norm of a square matrix's update, whatever its width. The token embeddings
            take twice this learning rate, and the biases and gains a quarter.
        betas: The decay of the momentum, and of the mean square by which an update is divided.
        weight_decay: Decoupled as in AdamW, and for the matrices only.
    """

    def __init__(
        self, model: nn.Module, lr: float, betas: tuple[float, float], eps: float, weight_decay: float
    ) -> None:
        # "matrices" says how many matrices are stacked in each parameter of a group.
        groups: dict[str, dict[str, Any]] = {
            "matrix": {"params": [], "matrices": 1},
            "qkv_proj": {"params": [], "matrices": 3},
            "embed_tokens": {"params": [], "matrices": 1, "lr": 2 * lr},
            "vector": {"params": [], "matrices": 0, "lr": lr / 4, "weight_decay": 0.0},
        }
        for name, parameter in model.named_parameters():
            groups[_group_name(name, parameter)]["params"].append(parameter)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__([group for group in groups.values() if group["params"]], defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        for group in self.param_groups:
            compute_update = _muon_update if group["matrices"] else _adam_update
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                update = compute_update(parameter.grad, self.state[parameter], group)
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update, alpha=group["lr"])
        return loss


def _group_name(name: str, parameter: Tensor) -> str:
    if parameter.ndim == 1:
        return "vector"
    for module in ("qkv_proj", "embed_tokens"):
        if module in name.split("."):
            return module
    return "matrix"


def _muon_update(grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    beta1, beta2 = group["betas"]
    momentum = _moving_average(state, "momentum", grad, decay=beta1)
    nesterov = grad.lerp(momentum, beta1)
    matrices = nesterov.chunk(group["matrices"])
    update = torch.cat([orthogonalize(matrix) for matrix in matrices])

    # Every row moves about as far. Otherwise the embedding of a rare token would hardly change.
    row_squares = update.square().mean(dim=1, keepdim=True)  # (rows, 1)
    row_sizes = _moving_average(state, "square", row_squares, decay=beta2).sqrt()
    direction = _normalize(update / (row_sizes + group["eps"]))

    aspect_ratio = max(matrices[0].shape) / min(matrices[0].shape)
    return direction * (update.norm() * aspect_ratio**0.5)


def _adam_update(grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    beta1, beta2 = group["betas"]
    state["step"] = state.get("step", 0) + 1
    mean = _moving_average(state, "momentum", grad, decay=beta1) / (1 - beta1 ** state["step"])
    square = _moving_average(state, "square", grad.square(), decay=beta2) / (1 - beta2 ** state["step"])
    return mean / (square.sqrt() + group["eps"])


def orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1 by Newton-Schulz iteration, and keep the singular vectors."""
    rows, columns = matrix.shape
    if rows < columns:
        return orthogonalize(matrix.T).T

    # `torch.optim.Muon` always uses bfloat16, which is a hundred times slower on a CPU that lacks it.
    dtype = torch.bfloat16 if matrix.is_cuda and gpu_has_bf16() else torch.float32
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = _normalize(matrix).to(dtype)  # (rows, columns)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = linear(x.T, x.T)  # (columns, columns), symmetric
        x = a * x + linear(x, b * gram + c * linear(gram, gram))
    return x.to(matrix.dtype)


def _normalize(matrix: Tensor) -> Tensor:
    return matrix / matrix.norm().clamp(min=1e-12)


def _moving_average(state: dict[str, Any], name: str, value: Tensor, decay: float) -> Tensor:
    """Add `value` to the moving average in `state[name]`, which starts at zero, and return the average."""
    if name not in state:
        state[name] = torch.zeros_like(value)
    return state[name].lerp_(value, 1 - decay)
