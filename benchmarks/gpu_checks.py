"""Checks that the model is right on a device.

Each check returns its figures and whether it `passed`, or why it was `skipped`.
"""

import tempfile
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from transformers.utils import is_flash_attn_2_available

from modeling_gpt1 import GPT1Config
from modeling_gpt1.training.replay import cuda

from .gpu_contenders import make_model, make_trainer
from .gpu_setup import MODELS, Batch, Result, Setup, random_batch, random_examples

_WORKLOADS = ("pretraining", "story_cloze", "rte")  # One for each kind of model.
_NO_DROPOUT = {
    "embedding_dropout": 0.0,
    "attention_dropout": 0.0,
    "residual_dropout": 0.0,
    "classifier_dropout": 0.0,
}
_LAYERS = 2  # The width and the vocabulary choose the kernels, and the depth does not.
_BATCH_SIZE = 4
_TRAINED_TASK = "story_cloze"
_TRAINING_BATCH = 8
_UPDATES = 40
_LOSS_SCALE = 1024  # This keeps fp16's gradients from underflowing.
_FP32_TOLERANCE = 1e-3
_HALF_TOLERANCE = 0.05
_ATTENTION_OPERATOR = "aten::_scaled_dot_product_"


class Step(NamedTuple):
    loss: float
    gradient: Tensor


class Training(NamedTuple):
    losses: list[float]
    weights: Tensor
    replayed_steps: int


def equals_the_cpu(setup: Setup) -> Result:
    """Compare packed rows on the device with padded rows on the CPU, both in fp32."""
    cpu = replace(setup, device="cpu")
    actual = {workload: _step(setup, workload, half=False) for workload in _WORKLOADS}
    exact = {workload: _step(cpu, workload, half=False, packing=False) for workload in _WORKLOADS}
    return _compare(actual, exact, _FP32_TOLERANCE)


def half_follows_fp32(setup: Setup) -> Result:
    return _compare_half_with_fp32(setup, _WORKLOADS)


def fp16_follows_fp32(setup: Setup) -> Result:
    return half_follows_fp32(replace(setup, precision="float16"))


def compiled_follows_fp32(setup: Setup) -> Result:
    if setup.compiler == "none":
        return {"skipped": "nothing is compiled"}
    return _compare_half_with_fp32(setup, ["pretraining"], compiled=True)


def flash_attention_follows_fp32(setup: Setup) -> Result:
    if setup.device != "cuda" or not is_flash_attn_2_available():
        return {"skipped": "it needs CUDA and the flash-attn package"}
    return _compare_half_with_fp32(setup, _WORKLOADS, attn_implementation="flash_attention_2")


def attention_is_fused(setup: Setup) -> Result:
    """Check that SDPA has not silently fallen back to its "math" kernel, which stores all scores."""
    dropout = 0.1 if setup.device == "cuda" else 0.0  # A CPU's fused kernel has no dropout.
    kernels = {}
    for workload in _WORKLOADS:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            _step(setup, workload, half=True, attention_dropout=dropout)
        operators = {event.name for event in profile.events() if "backward" not in event.name}
        attention = [name for name in operators if name.startswith(_ATTENTION_OPERATOR)]
        kernels[workload] = sorted(name.removeprefix(_ATTENTION_OPERATOR) for name in attention)
    passed = all(names and "attention_math" not in names for names in kernels.values())
    return {"passed": passed, **kernels}


def waits_once_at_most(setup: Setup) -> Result:
    """Count how often a forward pass makes the host wait for the GPU."""
    if setup.device != "cuda":
        return {"skipped": "it needs CUDA"}
    waits = {}
    for workload in _WORKLOADS:
        model = _model(setup, workload)
        batch = _batch(setup, workload)
        with warnings.catch_warnings(record=True) as caught, setup.autocast():
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model(**batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits[workload] = sum("called a synchronizing" in str(warning.message) for warning in caught)
    return {"passed": max(waits.values()) <= 1, **waits}


def replay_follows_eager(setup: Setup) -> Result:
    """Check that graphs are replayed, and that they change the weights as the eager steps do."""
    if not cuda.has_graphs(torch.device(setup.device)):
        return {"skipped": "it needs CUDA"}
    config = setup.config(num_hidden_layers=_LAYERS, **_NO_DROPOUT)
    # Adam would magnify the rounding errors of the smallest gradients.
    arguments: dict[str, Any] = {"optim": "sgd", "learning_rate": 0.01}
    with tempfile.TemporaryDirectory() as folder:
        replayed = _train(setup, "ours", config, output_dir=folder, **arguments)
        eager = _train(setup, "ours_without_graphs", config, output_dir=folder, **arguments)
    initial = _weights(make_model("ours", _TRAINED_TASK, config))
    drift = _distance(replayed.weights, eager.weights) / _distance(initial, eager.weights)
    passed = replayed.replayed_steps > 0 and drift < _HALF_TOLERANCE
    return {"passed": passed, "replayed_steps": replayed.replayed_steps, "drift": drift}


def learns_and_resumes(setup: Setup) -> Result:
    """Check that the loss falls under `GPT1Trainer`, and that a resumed run ends near the uninterrupted one.

    A GPU adds in no fixed order, so the two may drift apart, by a small share of the distance that they
    travel.
    """
    config = setup.config(num_hidden_layers=_LAYERS)
    arguments: dict[str, Any] = {
        "learning_rate": 0.2 / config.hidden_size,  # At the paper's width, this is about pre-training's rate.
        "save_strategy": "steps",
        "save_steps": _UPDATES // 2,
    }
    with tempfile.TemporaryDirectory() as first_folder, tempfile.TemporaryDirectory() as second_folder:
        whole = _train(setup, "ours", config, output_dir=first_folder, **arguments)
        checkpoint = f"{first_folder}/checkpoint-{_UPDATES // 2}"
        resumed = _train(setup, "ours", config, checkpoint, output_dir=second_folder, **arguments)
        halfway = _weights(MODELS[_TRAINED_TASK].from_pretrained(checkpoint))
    drift = _distance(resumed.weights, whole.weights) / _distance(halfway, whole.weights)
    first_loss = whole.losses[0]
    last_loss = whole.losses[-1]
    passed = 0 < last_loss < 0.75 * first_loss and drift < 0.01
    figures = {"first_loss": first_loss, "last_loss": last_loss, "drift": drift}
    return {"passed": passed, **figures, "replayed_steps": whole.replayed_steps}


def fp16_learns_and_resumes(setup: Setup) -> Result:
    if setup.device != "cuda":
        return {"skipped": "it needs CUDA"}
    return learns_and_resumes(replace(setup, precision="float16"))


# The trainers come last, because they turn TF32 on.
CHECKS: list[Callable[[Setup], Result]] = [
    equals_the_cpu,
    half_follows_fp32,
    fp16_follows_fp32,
    compiled_follows_fp32,
    flash_attention_follows_fp32,
    attention_is_fused,
    waits_once_at_most,
    replay_follows_eager,
    learns_and_resumes,
    fp16_learns_and_resumes,
]


def _model(setup: Setup, workload: str, **settings: Any) -> nn.Module:
    config = setup.config(num_hidden_layers=_LAYERS, **(_NO_DROPOUT | settings))
    return make_model("ours", workload, config).to(setup.device).train()


def _batch(setup: Setup, workload: str) -> Batch:
    return random_batch(workload, setup.config(), _BATCH_SIZE, setup.device)


def _step(setup: Setup, workload: str, *, half: bool, compiled: bool = False, **settings: Any) -> Step:
    """Run one forward and one backward pass of a new model whose config has these settings."""
    model = _model(setup, workload, **settings)
    batch = _batch(setup, workload)
    with setup.autocast(enabled=half):
        loss = (setup.compile(model) if compiled else model)(**batch).loss
    gradients = torch.autograd.grad(loss * _LOSS_SCALE, list(model.parameters()))
    return Step(loss.item(), torch.cat([gradient.flatten() for gradient in gradients]).cpu())


def _compare_half_with_fp32(setup: Setup, workloads: Collection[str], **options: Any) -> Result:
    actual = {workload: _step(setup, workload, half=True, **options) for workload in workloads}
    exact = {workload: _step(setup, workload, half=False) for workload in workloads}
    return _compare(actual, exact, _HALF_TOLERANCE)


def _compare(actual: dict[str, Step], exact: dict[str, Step], tolerance: float) -> Result:
    """Return the relative errors of each workload's loss and gradient."""
    errors = {}
    for workload, step in actual.items():
        reference = exact[workload]
        gradient_norm = reference.gradient.double().norm().item()
        errors[f"{workload}_loss"] = abs(step.loss / reference.loss - 1)
        errors[f"{workload}_gradient"] = _distance(step.gradient, reference.gradient) / gradient_norm
    passed = all(error < tolerance for error in errors.values())
    return {"passed": passed, "tolerance": tolerance, **errors}


def _distance(first: Tensor, second: Tensor) -> float:
    return (first.double() - second.double()).norm().item()


def _weights(model: nn.Module) -> Tensor:
    return parameters_to_vector(model.parameters()).detach().cpu()


def _train(
    setup: Setup, contender: str, config: GPT1Config, checkpoint: str | None = None, **arguments: Any
) -> Training:
    """Fine-tune for one epoch on texts of only a few words, which the auxiliary loss soon learns."""
    examples = random_examples(_TRAINED_TASK, config, _UPDATES * _TRAINING_BATCH, words=5)
    arguments |= {"num_train_epochs": 1, "total_batch_size": _TRAINING_BATCH, "logging_steps": 1}
    trainer = make_trainer(setup, contender, _TRAINED_TASK, config, examples, **arguments)
    trainer.train(resume_from_checkpoint=checkpoint)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return Training(losses, _weights(trainer.model), trainer.replayed_steps)
