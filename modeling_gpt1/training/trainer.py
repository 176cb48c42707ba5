"""The stock `Trainer`, except where it would take a loss or a fast path away from the model."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Trainer

from ..model.architecture_gpt1 import GPT1ForSequenceClassification, GPT1TaskModel
from ..model.layout_gpt1 import IGNORED
from ..support.quiet import not_logging
from .arguments import FastArguments
from .optimization import make_muon
from .sharding import load_sharded_optimizer, prepare_sharding


@functools.cache
def _load_onto_numbered_cpus() -> None:
    """An older Trainer resumes several CPU processes onto the device "cpu:0", which `torch.load` does not know."""
    torch.serialization.register_package(99, lambda _: None, lambda data, to: data if to.startswith("cpu:") else None)


class GPT1Trainer(Trainer):
    """Takes `Trainer`'s arguments, and differs from it in these ways.

    - A head keeps its auxiliary loss under `label_smoothing_factor` and `compute_loss_func`.
    - Label smoothing applies to training alone, so `eval_loss` is the true loss.
    - A head is evaluated packed, unless its config has `packing=False`.
    - With `FastArguments` the optimizer is `Muon`.
    - Under FSDP, `save_model` always writes an ordinary model, with the tied matrix once.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.label_smoother is not None and self.compute_loss_func is None:
            config = self.model.config
            one_score = config.num_labels == 1 and any(
                isinstance(m, GPT1ForSequenceClassification) for m in self.model.modules()
            )
            if "labels" not in self.label_names or config.problem_type == "regression" or one_score:
                raise ValueError("label_smoothing_factor needs labels that are classes or tokens, and these are not.")
            self.compute_loss_func: Any = self._smoothed_loss

        prepare_sharding(self)
        if self.args.world_size > 1 and self.args.device.type == "cpu":
            _load_onto_numbered_cpus()

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None and isinstance(self.args, FastArguments):
            self.optimizer: torch.optim.Optimizer | None = make_muon(self.model, self.args)
        return super().create_optimizer(model)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        # The output layer is the token embedding, which a checkpoint stores once.
        with not_logging("transformers.trainer", "missing keys in the checkpoint model loaded: ['lm_head.weight']."):
            return super().train(*args, **kwargs)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if self.is_fsdp_enabled and self.accelerator.state.fsdp_plugin.state_dict_type.name != "FULL_STATE_DICT":
            weights = self.accelerator.get_state_dict(self.model)
            if self.args.should_save:  # Trainer would write nothing
                self._save(output_dir, weights)
        super().save_model(output_dir, _internal_call)

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if state_dict and self.model.config.tie_word_embeddings:
            state_dict.pop("lm_head.weight", None)  # gathered from shards, it is a second copy of the embedding
        super()._save(output_dir, state_dict)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint and self.accelerator.is_fsdp2 and (shards := Path(checkpoint, "optimizer_0")).is_dir():
            load_sharded_optimizer(self, shards)

    def _load_scaler(self, checkpoint: str | None) -> None:
        if self.accelerator.scaler is not None:  # a run may have begun in fp16, and go on without
            super()._load_scaler(checkpoint)

    def unshard(self, model: nn.Module) -> None:
        """Once training is over, evaluate and save this whole model in place of the sharded one."""
        self.is_fsdp_enabled = self.is_deepspeed_enabled = False
        self.model = self.model_wrapped = self.accelerator.prepare_model(model, True, evaluation_mode=True)

    def _smoothed_loss(self, outputs: Any, labels: Tensor, num_items_in_batch: Tensor | int | None = None) -> Tensor:
        logits = outputs["logits"]
        if self.model.can_generate():  # a learnt prompt's places come first, and have no labels
            logits, labels = logits[:, -labels.shape[1] : -1], labels[:, 1:]
        counted = labels != IGNORED
        logits, labels = logits[counted].float(), labels[counted]
        log_p, share = logits.log_softmax(dim=-1), self.args.label_smoothing_factor * self.model.training
        offered = logits > -torch.finfo(torch.float16).max  # a missing choice gets no share
        uniform = -(log_p.where(offered, 0).sum(dim=-1) / offered.sum(dim=-1)).sum()
        loss = (1 - share) * F.nll_loss(log_p, labels, reduction="sum") + share * uniform
        return loss / (max(1, len(labels)) if num_items_in_batch is None else torch.as_tensor(num_items_in_batch).max())

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        count = kwargs.get("num_items_in_batch")
        if self.is_fsdp_enabled and torch.is_tensor(count) and count.is_floating_point():
            kwargs["num_items_in_batch"] = count.round().long()  # FSDP would round a float to half precision
        if self.compute_loss_func is None or not (self._has_task_head and model.training):
            return super().compute_loss(model, inputs, return_outputs, **kwargs)
        loss, outputs = super().compute_loss(model, {**inputs, "auxiliary_loss": True}, True, **kwargs)
        if outputs.get("loss") is not None:  # Trainer leaves it to `compute_loss_func` to allow for accumulation
            loss = loss + outputs["loss"].mean() / self.current_gradient_accumulation_steps
        return (loss, outputs) if return_outputs else loss

    def prediction_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if self._has_task_head and self.model.config.packing is None:
            inputs = {"packing": True, **inputs}
        return super().prediction_step(model, inputs, *args, **kwargs)

    @property
    def _has_task_head(self) -> bool:
        return any(isinstance(module, GPT1TaskModel) for module in self.model.modules())
