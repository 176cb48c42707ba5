"""Our models and their peers, each behind the call that its users would make."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import OpenAIGPTLMHeadModel

from modeling_gpt1 import GPT1Config, GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification

from .peers import auxiliary_loss, gpt2_like
from .workloads import Example, Workload

CONTENDERS = {"ours": "modeling_gpt1", "stock": "OpenAIGPT", "gpt2": "GPT2"}


class PeerHead(nn.Module):
    """Adds a task head and the auxiliary loss to a peer, as `OpenAIGPTDoubleHeadsModel` does."""

    def __init__(self, language_model: Any, workload: Workload, config: GPT1Config) -> None:
        super().__init__()
        self.language_model = language_model
        self.kind = workload.kind
        self.config = config
        self.classifier = nn.Linear(config.hidden_size, workload.outputs)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        ids = input_ids.flatten(0, 1)  # (examples × rows, length)
        mask = attention_mask.flatten(0, 1)
        # The padding is on the right, so the faster call without a mask is exact.
        hidden_states = self.language_model.transformer(ids)[0]

        extracted = hidden_states[torch.arange(len(ids)), mask.sum(dim=-1) - 1]
        extracted = extracted.unflatten(0, input_ids.shape[:2])  # (examples, rows, hidden)
        if self.kind != "multiple_choice":
            extracted = extracted.sum(dim=1)  # A similarity pair has a row for each order.
        extracted = F.dropout(extracted, self.config.classifier_dropout, self.training)
        logits = self.classifier(extracted).squeeze(-1)

        loss_function = F.mse_loss if labels.is_floating_point() else F.cross_entropy
        auxiliary = auxiliary_loss(self.language_model, hidden_states, ids, mask)
        return {"loss": loss_function(logits.float(), labels) + self.config.lm_loss_weight * auxiliary}


def load(contender: str, source: str, workload: Workload) -> Any:
    """Load a contender from an `OpenAIGPT` checkpoint. GPT-2 takes only its size, and has random weights."""
    if contender == "ours":
        return _load_ours(source, workload)

    config = GPT1Config.from_pretrained(source)
    if contender == "stock":
        model = OpenAIGPTLMHeadModel.from_pretrained(source)
        if workload.has_head:
            # It lacks the task tokens.
            model.resize_token_embeddings(config.vocab_size, mean_resizing=False)
    else:
        model = gpt2_like(
            config,
            bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
            pad_token_id=config.pad_token_id,
            use_cache=workload.kind == "generation",
        )
    return PeerHead(model, workload, config) if workload.has_head else model


def _load_ours(source: str, workload: Workload) -> Any:
    if not workload.has_head:
        return GPT1ForCausalLM.from_pretrained(source)
    if workload.kind == "multiple_choice":
        return GPT1ForMultipleChoice.from_pretrained(source)
    return GPT1ForSequenceClassification.from_pretrained(
        source, num_labels=workload.outputs, symmetric=workload.kind == "similarity"
    )


def collate(
    contender: str,
    workload: Workload,
    config: GPT1Config,
    batch: list[Example],
) -> dict[str, Tensor]:
    """Pad a batch to its longest row, and return the contender's inputs."""
    _, delimiter, _, pad = range(config.vocab_size - 4, config.vocab_size)
    if workload.kind == "similarity" and contender != "ours":  # Our model makes the second order itself.
        batch = [[row, _swap_texts(row, delimiter)] for (row,) in batch]
    width = max(len(row) for example in batch for row in example)
    padded = [[row + [pad] * (width - len(row)) for row in example] for example in batch]
    ids = torch.tensor(padded)  # (examples, rows, width)

    if workload.kind == "generation":
        return {"input_ids": ids[:, 0]}
    if workload.kind == "pretraining":
        return {"input_ids": ids[:, 0], "labels": ids[:, 0]}

    if contender == "ours" and workload.choices == 1:
        ids = ids[:, 0]
    labels = torch.arange(len(batch)) % 2
    if workload.kind == "similarity":
        labels = labels.float()
    return {"input_ids": ids, "attention_mask": (ids != pad).long(), "labels": labels}


def _swap_texts(row: list[int], delimiter: int) -> list[int]:
    start, *texts, extract = row
    middle = texts.index(delimiter)
    return [start, *texts[middle + 1 :], delimiter, *texts[:middle], extract]


def make_step(
    contender: str,
    source: str,
    workload: Workload,
    device: str,
) -> Callable[..., list[int] | None]:
    """Return a function that generates and returns tokens, or one that runs a forward and a backward pass.

    On a GPU it has the recipes' settings: bfloat16, and a compiled model for pre-training.
    """
    model = load(contender, source, workload).to(device)
    if workload.kind == "generation":
        model.eval()

        def generate(input_ids: Tensor) -> list[int]:
            count = input_ids.shape[1]
            output = model.generate(input_ids, do_sample=False, min_new_tokens=count, max_new_tokens=count)
            return output[0].tolist()

        return generate

    model.train()
    options = {}
    if workload.kind == "pretraining" and contender == "ours":
        options["skip_logits"] = True
    if workload.kind == "pretraining" and device == "cuda":
        model.compile()

    def train(**inputs: Tensor) -> None:
        model.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(**inputs, **options)["loss"]
        loss.backward()

    return train
