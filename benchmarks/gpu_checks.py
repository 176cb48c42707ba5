"""Whether the model is right on a device. Each check returns its figures and `passed`, or why it was `skipped`."""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from transformers import PrinterCallback, Trainer, TrainingArguments, default_data_collator
from transformers.utils import is_flash_attn_2_available

from modeling_gpt1 import GPT1ForCausalLM

from .gpu_setup import MODELS, Setup, our_loss, random_batch

Result = dict[str, Any]
Step = tuple[float, Tensor]  # the loss, and the gradient

_NO_DROPOUT = dict.fromkeys(("embedding_dropout", "attention_dropout", "residual_dropout", "classifier_dropout"), 0.0)
_BLOCKS, _EXAMPLES, _UPDATES = 2, 4, 40  # the width and the vocabulary choose the kernels, and the depth does not
_LOSS_SCALE = 1024  # keeps fp16's gradients from underflowing
_FP32_TOLERANCE, _HALF_TOLERANCE = 1e-3, 0.05


def _model(setup: Setup, workload: str, **settings: Any) -> nn.Module:
    torch.manual_seed(0)
    config = setup.config(num_hidden_layers=_BLOCKS, **_NO_DROPOUT | settings)
    return MODELS[workload](config).to(setup.device).train()


def _step(setup: Setup, workload: str, half: bool, compiled: bool = False, **settings: Any) -> Step:
    model = _model(setup, workload, **settings)
    batch = random_batch(workload, setup.config(), _EXAMPLES, 0, setup.device)
    with setup.autocast(half):
        loss = our_loss(setup.compile(model) if compiled else model, workload, batch)
    gradients = torch.autograd.grad(loss * _LOSS_SCALE, list(model.parameters()))
    return loss.item(), torch.cat([x.flatten() for x in gradients]).cpu()


def _distance(x: Tensor, y: Tensor) -> float:
    return (x.double() - y.double()).norm().item()


def _compare(steps: dict[str, tuple[Step, Step]], tolerance: float) -> Result:
    """The relative errors of each workload's first step against its second."""
    errors = {}
    for workload, ((loss, gradient), (exact_loss, exact)) in steps.items():
        errors[f"{workload}_loss"] = abs(loss / exact_loss - 1)
        errors[f"{workload}_gradient"] = _distance(gradient, exact) / exact.double().norm().item()
    return {"passed": all(error < tolerance for error in errors.values()), "tolerance": tolerance, **errors}


def equals_the_cpu(setup: Setup) -> Result:
    """In fp32, packed on the device against plain rows on the CPU."""
    cpu = replace(setup, device="cpu")
    steps = {name: (_step(setup, name, half=False), _step(cpu, name, half=False, packing=False)) for name in MODELS}
    return _compare(steps, _FP32_TOLERANCE)


def half_follows_fp32(setup: Setup) -> Result:
    steps = {name: (_step(setup, name, half=True), _step(setup, name, half=False)) for name in MODELS}
    return _compare(steps, _HALF_TOLERANCE)


def compiled_follows_fp32(setup: Setup) -> Result:
    if setup.compiler == "none":
        return {"skipped": "nothing is compiled"}
    steps = _step(setup, "pretraining", half=True, compiled=True), _step(setup, "pretraining", half=False)
    return _compare({"pretraining": steps}, _HALF_TOLERANCE)


def flash_attention_follows_fp32(setup: Setup) -> Result:
    if setup.device != "cuda" or not is_flash_attn_2_available():
        return {"skipped": "it needs CUDA and the flash-attn package"}
    flash = {"attn_implementation": "flash_attention_2"}
    steps = {name: (_step(setup, name, True, False, **flash), _step(setup, name, half=False)) for name in MODELS}
    return _compare(steps, _HALF_TOLERANCE)


def attention_is_fused(setup: Setup) -> Result:
    """SDPA falls back in silence to its "math" kernel, which holds all the scores."""
    kernels, prefix = {}, "aten::_scaled_dot_product_"
    for workload in MODELS:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            _step(setup, workload, half=True, attention_dropout=0.1 * (setup.device == "cuda"))  # a CPU's has none
        names = {event.name for event in profile.events() if "backward" not in event.name}
        kernels[workload] = sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return {"passed": all(names and "attention_math" not in names for names in kernels.values()), **kernels}


def waits_once_at_most(setup: Setup) -> Result:
    """How often a forward pass makes the host wait for the device."""
    if setup.device != "cuda":
        return {"skipped": "it needs CUDA"}
    waits = {}
    for workload in MODELS:
        model, batch = _model(setup, workload), random_batch(workload, setup.config(), _EXAMPLES, 0, setup.device)
        with warnings.catch_warnings(record=True) as caught, setup.autocast():
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                our_loss(model, workload, batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits[workload] = sum("called a synchronizing" in str(warning.message) for warning in caught)
    return {"passed": max(waits.values()) <= 1, **waits}


class _OnOneDevice(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        return min(1, super().n_gpu)


def _train(setup: Setup, folder: str, checkpoint: str | None = None) -> tuple[list[float], Tensor]:
    """`Trainer`, with dropout, on a text that counts up to 50 and begins again. Returns the losses and the weights."""
    config = setup.config(num_hidden_layers=_BLOCKS)
    blocks = (torch.arange(_EXAMPLES * _UPDATES)[:, None] + torch.arange(config.max_position_embeddings)) % 50
    args = _OnOneDevice(
        folder,
        use_cpu=setup.device == "cpu",
        bf16=setup.precision == "bfloat16",
        fp16=setup.precision == "float16",
        per_device_train_batch_size=_EXAMPLES,
        max_steps=_UPDATES,
        learning_rate=0.2 / config.hidden_size,  # the paper's, at its width
        save_steps=_UPDATES // 2,
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
    )
    torch.manual_seed(0)
    model, examples = GPT1ForCausalLM(config), [{"input_ids": block, "labels": block} for block in blocks]
    trainer = Trainer(model, args, lambda rows: default_data_collator(rows) | {"skip_logits": True}, examples)
    trainer.remove_callback(PrinterCallback)
    trainer.train(checkpoint)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return losses, parameters_to_vector(model.parameters()).detach().cpu()


def learns_and_resumes(setup: Setup) -> Result:
    """A GPU adds in no fixed order, so a resumed run may drift, by a small share of the way that it goes."""
    with tempfile.TemporaryDirectory() as whole, tempfile.TemporaryDirectory() as rest:
        halfway = f"{whole}/checkpoint-{_UPDATES // 2}"
        losses, weights = _train(setup, whole)
        _, resumed = _train(setup, rest, halfway)
        saved = parameters_to_vector(GPT1ForCausalLM.from_pretrained(halfway).parameters())
        drift = _distance(resumed, weights) / _distance(saved, weights)
    passed = 0 < losses[-1] < 0.75 * losses[0] and drift < 0.01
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
