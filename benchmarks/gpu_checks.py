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
from transformers import PrinterCallback, Trainer, TrainingArguments, default_data_collator
from transformers.utils import is_flash_attn_2_available

from modeling_gpt1 import GPT1ForCausalLM

from .gpu_setup import MODELS, Batch, Setup, our_loss, random_batch

Result = dict[str, Any]

_NO_DROPOUT = {
    "embedding_dropout": 0.0,
    "attention_dropout": 0.0,
    "residual_dropout": 0.0,
    "classifier_dropout": 0.0,
}
_LAYERS = 2  # The width and the vocabulary choose the kernels, and the depth does not.
_BATCH_SIZE = 4
_UPDATES = 40
_LOSS_SCALE = 1024  # This keeps fp16's gradients from underflowing.
_FP32_TOLERANCE = 1e-3
_HALF_TOLERANCE = 0.05
_ATTENTION_OPERATOR = "aten::_scaled_dot_product_"


class Step(NamedTuple):
    loss: float
    gradient: Tensor


def equals_the_cpu(setup: Setup) -> Result:
    """Compare packed rows on the device with padded rows on the CPU, both in fp32."""
    cpu = replace(setup, device="cpu")
    actual = {workload: _step(setup, workload, half=False) for workload in MODELS}
    exact = {workload: _step(cpu, workload, half=False, packing=False) for workload in MODELS}
    return _compare(actual, exact, _FP32_TOLERANCE)


def half_follows_fp32(setup: Setup) -> Result:
    return _compare_half_with_fp32(setup, MODELS)


def compiled_follows_fp32(setup: Setup) -> Result:
    if setup.compiler == "none":
        return {"skipped": "nothing is compiled"}
    return _compare_half_with_fp32(setup, ["pretraining"], compiled=True)


def flash_attention_follows_fp32(setup: Setup) -> Result:
    if setup.device != "cuda" or not is_flash_attn_2_available():
        return {"skipped": "it needs CUDA and the flash-attn package"}
    return _compare_half_with_fp32(setup, MODELS, attn_implementation="flash_attention_2")


def attention_is_fused(setup: Setup) -> Result:
    """Check that SDPA has not silently fallen back to its "math" kernel, which stores all scores."""
    dropout = 0.1 if setup.device == "cuda" else 0.0  # A CPU's fused kernel has no dropout.
    kernels = {}
    for workload in MODELS:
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
    for workload in MODELS:
        model = _model(setup, workload)
        batch = _batch(setup, workload)
        with warnings.catch_warnings(record=True) as caught, setup.autocast():
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                our_loss(model, workload, batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits[workload] = sum("called a synchronizing" in str(warning.message) for warning in caught)
    return {"passed": max(waits.values()) <= 1, **waits}


def learns_and_resumes(setup: Setup) -> Result:
    """Check that the loss falls under `Trainer`, and that a resumed run ends near the uninterrupted one.

    A GPU adds in no fixed order, so the two may drift apart, by a small share of the distance that they
    travel.
    """
    with tempfile.TemporaryDirectory() as first_folder, tempfile.TemporaryDirectory() as second_folder:
        losses, final = _train(setup, first_folder)
        checkpoint = f"{first_folder}/checkpoint-{_UPDATES // 2}"
        _, resumed = _train(setup, second_folder, checkpoint)
        halfway = parameters_to_vector(GPT1ForCausalLM.from_pretrained(checkpoint).parameters())
        drift = _distance(resumed, final) / _distance(halfway, final)
    has_learned = 0 < losses[-1] < 0.75 * losses[0]
    passed = has_learned and drift < 0.01
    return {"passed": passed, "first_loss": losses[0], "last_loss": losses[-1], "drift": drift}


CHECKS: list[Callable[[Setup], Result]] = [
    equals_the_cpu,
    half_follows_fp32,
    compiled_follows_fp32,
    flash_attention_follows_fp32,
    attention_is_fused,
    waits_once_at_most,
    learns_and_resumes,
]


def _model(setup: Setup, workload: str, **settings: Any) -> nn.Module:
    torch.manual_seed(0)
    config = setup.config(num_hidden_layers=_LAYERS, **(_NO_DROPOUT | settings))
    return MODELS[workload](config).to(setup.device).train()


def _batch(setup: Setup, workload: str) -> Batch:
    return random_batch(workload, setup.config(), examples=_BATCH_SIZE, seed=0, device=setup.device)


def _step(setup: Setup, workload: str, *, half: bool, compiled: bool = False, **settings: Any) -> Step:
    """Run one forward and one backward pass of a new model whose config has these settings."""
    model = _model(setup, workload, **settings)
    batch = _batch(setup, workload)
    with setup.autocast(enabled=half):
        loss = our_loss(setup.compile(model) if compiled else model, workload, batch)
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


class _OnOneDevice(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        return min(1, super().n_gpu)


def _collate(rows: list[Batch]) -> dict[str, Any]:
    return {**default_data_collator(rows), "skip_logits": True}


def _train(setup: Setup, folder: str, checkpoint: str | None = None) -> tuple[list[float], Tensor]:
    """Train with dropout on a text that keeps counting to 50. Return the losses and the final weights."""
    config = setup.config(num_hidden_layers=_LAYERS)
    positions = torch.arange(config.max_position_embeddings)
    blocks = [(positions + first) % 50 for first in range(_BATCH_SIZE * _UPDATES)]
    args = _OnOneDevice(
        folder,
        use_cpu=setup.device == "cpu",
        bf16=setup.precision == "bfloat16",
        fp16=setup.precision == "float16",
        per_device_train_batch_size=_BATCH_SIZE,
        max_steps=_UPDATES,
        learning_rate=0.2 / config.hidden_size,  # At the paper's width, this is about the paper's rate.
        save_steps=_UPDATES // 2,
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
    )
    torch.manual_seed(0)
    model = GPT1ForCausalLM(config)
    examples = [{"input_ids": block, "labels": block} for block in blocks]
    trainer = Trainer(model, args, data_collator=_collate, train_dataset=examples)
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=checkpoint)

    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return losses, parameters_to_vector(model.parameters()).detach().cpu()
