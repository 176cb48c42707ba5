"""Times whole training steps on a device, for our models and for their peers."""

import gc
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import OpenAIGPTConfig, OpenAIGPTLMHeadModel

from modeling_gpt1 import GPT1Config

from .gpu_setup import MODELS, Batch, Setup, our_loss, random_batch
from .peers import auxiliary_loss, gpt2_like, shape_of
from .timing import FLOP_PER_WEIGHT, matrix_weights, timed

CONTENDERS = ("OpenAIGPT", "GPT2", "modeling_gpt1")
_FINETUNING_BATCH = 32  # as in the paper
_ROUNDS = 3


class Peer(nn.Module):
    """Gives a model of transformers our heads and losses."""

    def __init__(self, contender: str, workload: str, config: GPT1Config) -> None:
        super().__init__()
        self.config = config
        if contender == "OpenAIGPT":
            self.language_model = OpenAIGPTLMHeadModel(OpenAIGPTConfig(**shape_of(config)))
        else:
            self.language_model = gpt2_like(config, use_cache=False, bos_token_id=0, eos_token_id=0)
        outputs = 1 if workload == "story_cloze" else 2
        self.classifier = nn.Linear(config.hidden_size, outputs)

    def forward(self, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        if attention_mask is None:  # Only pre-training has no padding.
            return self.language_model(input_ids, labels=labels).loss

        ids = input_ids.flatten(0, -2)  # (examples × choices, length)
        mask = attention_mask.flatten(0, -2)
        # The padding is on the right, so the faster call without a mask is exact.
        hidden_states = self.language_model.transformer(ids)[0]
        extracted = hidden_states[torch.arange(len(ids), device=ids.device), mask.sum(dim=-1) - 1]
        logits = self.classifier(F.dropout(extracted, self.config.classifier_dropout, self.training))

        auxiliary = auxiliary_loss(self.language_model, hidden_states, ids, mask)
        task_loss = F.cross_entropy(logits.view(len(labels), -1).float(), labels)
        return task_loss + self.config.lm_loss_weight * auxiliary


def time_training(setup: Setup, workload: str, contender: str, peak: float) -> dict[str, Any]:
    """Time the forward pass, the backward pass and AdamW, with the paper's dropout.

    Args:
        peak: The device's best FLOP per second.
    """
    config = setup.config()
    is_ours = contender == "modeling_gpt1"
    # As in the recipes, only pre-training is compiled.
    is_compiled = workload == "pretraining" and contender != "OpenAIGPT" and setup.compiler != "none"
    _release_memory(setup.device)

    torch.manual_seed(0)
    model = MODELS[workload](config) if is_ours else Peer(contender, workload, config)
    model.to(setup.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    scaler = torch.amp.GradScaler(setup.device, enabled=setup.precision == "float16")
    if is_compiled:
        model = setup.compile(model)

    def train(batches: list[Batch]) -> None:
        for batch in batches:
            with setup.autocast():
                loss = our_loss(model, workload, batch) if is_ours else model(**batch)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    examples = setup.blocks if workload == "pretraining" else _FINETUNING_BATCH
    batches = [random_batch(workload, config, examples, seed, setup.device) for seed in range(2 * setup.steps)]
    train(batches[: setup.steps])  # This compiles the model, and reserves its memory.

    timed_batches = batches[setup.steps :]
    tokens = sum(distinct_tokens(batch) for batch in timed_batches)
    # Some kernels are planned for each new shape, and only the first round pays for that.
    rates = [tokens / timed(lambda: train(timed_batches), setup.device).seconds for _ in range(_ROUNDS)]
    rate = max(rates[1:])
    return {
        "tokens_per_second": rate,
        "on_new_batches": rates[0],
        "share_of_peak": FLOP_PER_WEIGHT * matrix_weights(config) * rate / peak,
        "peak_gb": torch.cuda.max_memory_allocated() / 1e9 if setup.device == "cuda" else None,
        "compiled": is_compiled,
    }


def _release_memory(device: str) -> None:
    """Free what the previous contender left, so that it does not count towards the next one's peak."""
    torch.compiler.reset()
    gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def distinct_tokens(batch: Batch) -> int:
    """Count the tokens that any implementation must compute: no padding, and a shared context once."""
    ids = batch["input_ids"]
    mask = batch.get("attention_mask", torch.ones_like(ids))
    if ids.ndim == 2:
        return int(mask.sum())
    # A choice repeats the first choice up to the first token at which they differ.
    is_repeated = (ids == ids[:, :1]).cumprod(dim=-1) * mask  # (examples, choices, length)
    return int(mask.sum() - is_repeated[:, 1:].sum())


def peak_flop_per_second(setup: Setup) -> float:
    """Return the best rate that a large matrix product reaches on the device."""
    side = 8192 if setup.device == "cuda" else 256
    repeats = 10
    left, right, product = torch.randn(3, side, side, dtype=setup.dtype, device=setup.device)

    def multiply() -> None:
        for _ in range(repeats):
            torch.mm(left, right.T, out=product)

    seconds = min(timed(multiply, setup.device).seconds for _ in range(_ROUNDS))
    return 2 * side**3 * repeats / seconds
