"""Our models and their peers, each behind the call that its users would make."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GPT2Config, GPT2LMHeadModel, OpenAIGPTLMHeadModel

from modeling_gpt1 import GPT1Config, GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification

from .workloads import Example, Workload

CONTENDERS = {"ours": "modeling_gpt1", "stock": "OpenAIGPT", "gpt2": "GPT2"}


class PeerHead(nn.Module):
    """A task head and the auxiliary loss on a peer's language model, as `OpenAIGPTDoubleHeadsModel` has them."""

    def __init__(self, language_model: Any, workload: Workload, config: GPT1Config) -> None:
        super().__init__()
        self.language_model, self.kind, self.config = language_model, workload.kind, config
        self.classifier = nn.Linear(config.hidden_size, workload.outputs)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        ids, real = input_ids.flatten(0, 1), attention_mask.flatten(0, 1)
        h = self.language_model.transformer(ids)[0]  # padding is on the right, so the faster call with no mask is exact
        extract = h[torch.arange(len(h)), real.sum(dim=-1) - 1].unflatten(0, input_ids.shape[:2])
        extract = extract if self.kind == "multiple_choice" else extract.sum(dim=1)
        logits = self.classifier(F.dropout(extract, self.config.classifier_dropout, self.training)).squeeze(-1)
        task_loss = F.mse_loss if labels.is_floating_point() else F.cross_entropy

        next_logits = self.language_model.lm_head(h[:, :-1]).flatten(0, 1)
        losses = F.cross_entropy(next_logits, ids[:, 1:].flatten(), reduction="none").view(len(ids), -1)
        auxiliary = ((losses * real[:, 1:]).sum(dim=-1) / real[:, 1:].sum(dim=-1)).mean()
        return {"loss": task_loss(logits.float(), labels) + self.config.lm_loss_weight * auxiliary}


def load(contender: str, source: str, workload: Workload) -> Any:
    """`source` is an `OpenAIGPT` checkpoint. GPT-2 takes its size from it, and has random weights."""
    config, has_head = GPT1Config.from_pretrained(source), workload.first is not None
    if contender == "ours":
        if workload.kind == "multiple_choice":
            return GPT1ForMultipleChoice.from_pretrained(source)
        if has_head:
            settings = {"num_labels": workload.outputs, "symmetric": workload.kind == "similarity"}
            return GPT1ForSequenceClassification.from_pretrained(source, **settings)
        return GPT1ForCausalLM.from_pretrained(source)
    if contender == "stock":
        model = OpenAIGPTLMHeadModel.from_pretrained(source)
        if has_head:
            model.resize_token_embeddings(config.vocab_size, mean_resizing=False)
    else:
        shape = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings")
        model = GPT2LMHeadModel(
            GPT2Config(
                **{name: getattr(config, name) for name in (*shape, "bos_token_id", "eos_token_id", "pad_token_id")},
                activation_function="gelu_pytorch_tanh",
                attn_implementation="sdpa",
                use_cache=workload.kind == "generation",
            )
        )
    return PeerHead(model, workload, config) if has_head else model


def collate(contender: str, workload: Workload, config: GPT1Config, batch: list[Example]) -> dict[str, Tensor]:
    """Padded to the batch's longest row. The peers get a similarity pair's second order made for them."""
    _, delimiter, _, pad = range(config.vocab_size - 4, config.vocab_size)
    if workload.kind == "similarity" and contender != "ours":
        places = [row.index(delimiter) for (row,) in batch]
        batch = [[r, [r[0], *r[i + 1 : -1], r[i], *r[1:i], r[-1]]] for (r,), i in zip(batch, places, strict=True)]
    width = max(len(row) for rows in batch for row in rows)
    ids = torch.tensor([[row + [pad] * (width - len(row)) for row in rows] for rows in batch])
    if workload.first is None:
        return {"input_ids": ids[:, 0]} | ({"labels": ids[:, 0]} if workload.kind == "pretraining" else {})
    ids = ids[:, 0] if contender == "ours" and workload.choices == 1 else ids
    labels = torch.arange(len(batch)) % 2
    return {
        "input_ids": ids,
        "attention_mask": (ids != pad).long(),
        "labels": labels.float() if workload.kind == "similarity" else labels,
    }


def make_step(contender: str, source: str, workload: Workload, device: str) -> Callable[..., list[int] | None]:
    """A forward and backward pass, or a generation, which returns its tokens. A GPU gets the recipes' settings."""
    model = load(contender, source, workload).to(device).train(workload.kind != "generation")
    precision = partial(torch.autocast, device, torch.bfloat16, enabled=device == "cuda")
    options = {"skip_logits": True} if (contender, workload.kind) == ("ours", "pretraining") else {}
    if device == "cuda" and workload.kind == "pretraining":
        model.compile()

    def train(**inputs: Tensor) -> None:
        model.zero_grad()
        with precision():
            loss = model(**inputs, **options)["loss"]
        loss.backward()

    def generate(input_ids: Tensor) -> list[int]:
        count = input_ids.shape[1]
        return model.generate(input_ids, do_sample=False, min_new_tokens=count, max_new_tokens=count)[0].tolist()

    return generate if workload.kind == "generation" else train
