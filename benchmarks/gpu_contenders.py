"""Our model and its peers, each with the trainer that its users would take."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import OpenAIGPTConfig, OpenAIGPTLMHeadModel, PrinterCallback, Trainer, TrainingArguments

from modeling_gpt1 import GPT1Config
from modeling_gpt1.training import FinetuningArguments, GPT1Trainer, PretrainingArguments
from modeling_gpt1.training.batch_size import tokens_that_fit
from modeling_gpt1.training.finetuning.head_trainer import HeadTrainer, balanced_weights

from .gpu_setup import FINETUNING_BATCH, MISSING, MODELS, TASKS, Example, Setup, collator
from .peers import auxiliary_loss, gpt2_like, shape_of

PEERS = ("OpenAIGPT", "GPT2")


class Peer(nn.Module):
    """Gives a model of transformers our heads and losses."""

    def __init__(self, contender: str, workload: str, config: GPT1Config) -> None:
        super().__init__()
        self.config = config
        if contender == "OpenAIGPT":
            self.language_model = OpenAIGPTLMHeadModel(OpenAIGPTConfig(**shape_of(config)))
        else:
            self.language_model = gpt2_like(config, use_cache=False, bos_token_id=0, eos_token_id=0)
        has_choices = workload in TASKS and TASKS[workload].choices > 1
        self.classifier = nn.Linear(config.hidden_size, 1 if has_choices else 2)

    def forward(
        self, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None = None, skip_logits: bool = True
    ) -> dict[str, Tensor]:
        """Return only the loss, whatever `skip_logits` says."""
        if attention_mask is None:  # Only pre-training has no padding.
            return {"loss": self.language_model(input_ids, labels=labels).loss}

        ids = input_ids.flatten(0, -2)  # (examples × choices, length)
        mask = attention_mask.flatten(0, -2)
        # The padding is on the right, so the faster call without a mask is exact.
        hidden_states = self.language_model.transformer(ids)[0]
        extracted = hidden_states[torch.arange(len(ids), device=ids.device), mask.sum(dim=-1) - 1]
        logits = self.classifier(F.dropout(extracted, self.config.classifier_dropout, self.training))

        auxiliary = auxiliary_loss(self.language_model, hidden_states, ids, mask)
        task_loss = F.cross_entropy(logits.view(len(labels), -1).float(), labels)
        return {"loss": task_loss + self.config.lm_loss_weight * auxiliary}


class _OnOneDevice(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        return min(1, super().n_gpu)


def contenders(workload: str) -> list[str]:
    """Return the peers, and then the ways in which our model can train."""
    if workload == "pretraining":
        return [*PEERS, "ours"]
    return [*PEERS, "ours_in_stock_trainer", "ours_without_graphs", "ours"]


def make_model(contender: str, workload: str, config: GPT1Config) -> nn.Module:
    torch.manual_seed(0)
    return Peer(contender, workload, config) if contender in PEERS else MODELS[workload](config)


def make_trainer(
    setup: Setup, contender: str, workload: str, config: GPT1Config, examples: list[Example], **arguments: Any
) -> Any:
    """Return a trainer of a new model. Unless the `arguments` say otherwise, it neither validates nor saves."""
    settings = {
        "use_cpu": setup.device == "cpu",
        "bf16": setup.precision == "bfloat16",
        "fp16": setup.precision == "float16",
        "eval_strategy": "no",
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": "none",
        **arguments,
    }
    rows = examples
    if workload == "pretraining":
        settings["per_device_train_batch_size"] = setup.blocks
        settings["torch_compile"] = contender != "OpenAIGPT" and setup.compiler != "none"
        settings["torch_compile_backend"] = setup.compiler if settings["torch_compile"] else None
    elif "datasets" not in MISSING:
        from datasets import Dataset

        rows = Dataset.from_list(examples)  # `finetune` pays for fetching its rows from Arrow too.

    trainer_class: Any
    if contender in (*PEERS, "ours_in_stock_trainer"):
        trainer_class = Trainer
        args = _OnOneDevice(**settings)
        if workload != "pretraining":
            args.per_device_train_batch_size = _padded_examples_that_fit(examples, args.device)
            args.gradient_accumulation_steps = FINETUNING_BATCH // args.per_device_train_batch_size
    elif workload == "pretraining":
        trainer_class = GPT1Trainer
        args = PretrainingArguments(warmup_steps=0, **settings)
    else:
        # As in the plain call, classes are weighted and choices are not.
        labels = np.array([example["label"] for example in examples])
        class_weights = balanced_weights(labels, classes=2) if TASKS[workload].choices == 1 else None
        trainer_class = partial(HeadTrainer, class_weights=class_weights)
        args = FinetuningArguments(cuda_graphs=False if contender == "ours_without_graphs" else None, **settings)
        args.adapt_to({"input_ids": [example["input_ids"] for example in examples]}, metric="loss")

    model = make_model(contender, workload, config)
    trainer = trainer_class(model, args, data_collator=collator(workload, config), train_dataset=rows)
    trainer.remove_callback(PrinterCallback)
    return trainer


def _padded_examples_that_fit(examples: list[Example], device: torch.device) -> int:
    """Halve the batch until `OpenAIGPT` can hold it, which needs about twice our memory for each token."""
    ids = [example["input_ids"] for example in examples]
    longest = max(len(each) * max(map(len, each)) if isinstance(each[0], list) else len(each) for each in ids)
    size = FINETUNING_BATCH
    while size > 1 and 2 * size * longest > tokens_that_fit(device):
        size //= 2
    return size
