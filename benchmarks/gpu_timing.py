"""Whole training steps on a device, ours and the peers'."""

import gc
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GPT2Config, GPT2LMHeadModel, OpenAIGPTConfig, OpenAIGPTLMHeadModel

from modeling_gpt1 import GPT1Config

from .gpu_setup import MODELS, Batch, Setup, our_loss, random_batch

CONTENDERS = ("OpenAIGPT", "GPT2", "modeling_gpt1")
_EXAMPLES = 32  # in a fine-tuning batch, as in the paper
_SHAPE = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings")


class Peer(nn.Module):
    """A model of transformers with our losses. Padding is on the right, so the call with no mask is exact."""

    def __init__(self, contender: str, workload: str, config: GPT1Config) -> None:
        super().__init__()
        shape, self.config = {name: getattr(config, name) for name in _SHAPE}, config
        if contender == "OpenAIGPT":
            self.language_model = OpenAIGPTLMHeadModel(OpenAIGPTConfig(**shape))
        else:
            settings = {"activation_function": "gelu_pytorch_tanh", "attn_implementation": "sdpa", "use_cache": False}
            self.language_model = GPT2LMHeadModel(GPT2Config(**shape, **settings, bos_token_id=0, eos_token_id=0))
        self.classifier = nn.Linear(config.hidden_size, 1 if workload == "story_cloze" else 2)

    def forward(self, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        if attention_mask is None:
            return self.language_model(input_ids, labels=labels).loss
        ids, real = input_ids.flatten(0, -2), attention_mask.flatten(0, -2)
        h = self.language_model.transformer(ids)[0]
        extract = h[torch.arange(len(h), device=h.device), real.sum(dim=-1) - 1]
        logits = self.classifier(F.dropout(extract, self.config.classifier_dropout, self.training))
        next_logits = self.language_model.lm_head(h[:, :-1]).flatten(0, 1)
        losses = F.cross_entropy(next_logits, ids[:, 1:].flatten(), reduction="none").view(len(ids), -1)
        auxiliary = ((losses * real[:, 1:]).sum(dim=-1) / real[:, 1:].sum(dim=-1)).mean()
        return F.cross_entropy(logits.view(len(labels), -1).float(), labels) + self.config.lm_loss_weight * auxiliary


def distinct_tokens(batch: Batch) -> int:
    """What any implementation must compute: no padding, and a shared context once."""
    ids = batch["input_ids"]
    real = batch.get("attention_mask", torch.ones_like(ids))
    shared = ((ids == ids[:, :1]).cumprod(dim=-1) * real)[:, 1:].sum() if ids.ndim == 3 else 0
    return int(real.sum() - shared)


def _seconds(work: Callable[[], Any], device: str) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def peak_flop_per_second(setup: Setup) -> float:
    """The best that a large matrix product reaches."""
    side, repeats = 8192 if setup.device == "cuda" else 256, 10
    x, y, product = torch.randn(3, side, side, dtype=getattr(torch, setup.precision), device=setup.device)
    best = min(
        _seconds(lambda: [torch.mm(x, y.T, out=product) for _ in range(repeats)], setup.device) for _ in range(3)
    )
    return 2 * side**3 * repeats / best


def time_training(setup: Setup, workload: str, contender: str, peak: float) -> dict[str, Any]:
    """Forward, backward and AdamW, with the paper's dropout. As in the recipes, only pre-training is compiled."""
    on_gpu, config, is_ours = setup.device == "cuda", setup.config(), contender == "modeling_gpt1"
    torch.compiler.reset()
    gc.collect()  # the last contender's memory
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    model = (MODELS[workload](config) if is_ours else Peer(contender, workload, config)).to(setup.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    scaler = torch.amp.GradScaler(setup.device, enabled=setup.precision == "float16")
    compiled = workload == "pretraining" and contender != "OpenAIGPT" and setup.compiler != "none"
    model = setup.compile(model) if compiled else model
    examples = setup.blocks if workload == "pretraining" else _EXAMPLES
    drawn = [random_batch(workload, config, examples, seed, setup.device) for seed in range(2 * setup.steps)]

    def train(batches: list[Batch]) -> None:
        for batch in batches:
            with setup.autocast():
                loss = our_loss(model, workload, batch) if is_ours else model(**batch)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    train(drawn[: setup.steps])  # compiles, and reserves memory
    tokens, timed = sum(map(distinct_tokens, drawn[setup.steps :])), partial(train, drawn[setup.steps :])
    # Some kernels are planned for each new shape, which only the first pass over these batches pays for.
    first, *later = (tokens / _seconds(timed, setup.device) for _ in range(3))
    rate = max(later)
    per_block = 4 * config.hidden_size + 2 * config.intermediate_size
    weights = config.hidden_size * (config.num_hidden_layers * per_block + config.vocab_size)
    return {
        "tokens_per_second": rate,
        "on_new_batches": first,
        "share_of_peak": 6 * weights * rate / peak,  # one product forward, and two back
        "peak_gb": torch.cuda.max_memory_allocated() / 1e9 if on_gpu else None,
        "compiled": compiled,
    }
