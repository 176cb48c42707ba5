"""`GPT1Trainer`: the stock `Trainer`, except where that would drop the auxiliary loss or a fast path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..fast.loss import IGNORED
from ..fast.plainness import is_plain
from ..integration.models import GPT1ForSequenceClassification, GPT1TaskModel
from .arguments import FastArguments
from .optimizers import make_muon
from .replay import ReplayingTrainer
from .sharding import prepare_sharding


class GPT1Trainer(ReplayingTrainer):
    """Takes the arguments of transformers' `Trainer`, and differs from it in these ways.

    - A task head keeps its auxiliary loss under `label_smoothing_factor` and `compute_loss_func`.
    - Label smoothing applies to training only, so `eval_loss` is the true loss.
    - `evaluate` and `predict` take every row, in order, whatever the settings for training batches.
    - On a GPU with CUDA, a task head's steps are replayed from CUDA graphs, unless `args.cuda_graphs` is False.
    - With `FastArguments`, the optimizer is `Muon`.
    - Under FSDP, `save_model` always writes an ordinary model.
    - `push_to_hub` sends what `upload` sends, and nothing else from the output folder.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.label_smoother is not None and self.compute_loss_func is None:
            if "labels" not in self.label_names or self._is_regression():
                raise ValueError("label_smoothing_factor needs labels that are classes or tokens.")
            self.compute_loss_func: Any = self._smoothed_loss
        prepare_sharding(self)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None and isinstance(self.args, FastArguments):
            self.optimizer: torch.optim.Optimizer | None = make_muon(self.model, self.args)
        return super().create_optimizer(model)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        """Return the loss of a micro-batch, with the auxiliary loss even under `compute_loss_func`."""
        count = kwargs.get("num_items_in_batch")
        if self.is_fsdp_enabled and torch.is_tensor(count) and count.is_floating_point():
            kwargs["num_items_in_batch"] = count.round().long()  # FSDP would cast a float to half precision.

        if self.args.torch_compile and self._can_pack():
            inputs = {"packing": True, **inputs}  # A compiled head would not break its graph to pack unasked.

        trains_with_custom_loss = model.training and self.compute_loss_func is not None
        if not (trains_with_custom_loss and self._contains(GPT1TaskModel)):
            return super().compute_loss(model, inputs, return_outputs, **kwargs)

        # Trainer keeps the labels for `compute_loss_func`, so the model returns only the auxiliary loss.
        inputs = {**inputs, "auxiliary_loss": True}
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if outputs.get("loss") is not None:
            # Trainer does not scale the result of `compute_loss_func` for gradient accumulation.
            loss = loss + outputs["loss"].mean() / self.current_gradient_accumulation_steps
        return (loss, outputs) if return_outputs else loss

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        with self._every_row_in_order():
            return super().get_eval_dataloader(*args, **kwargs)

    def get_test_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        with self._every_row_in_order():
            return super().get_test_dataloader(*args, **kwargs)

    @contextmanager
    def _every_row_in_order(self) -> Iterator[None]:
        """Set aside the settings for training batches that Trainer would apply to the other batches too."""
        args = self.args
        training_settings = (args.dataloader_drop_last, args.train_sampling_strategy)
        args.dataloader_drop_last, args.train_sampling_strategy = (False, "sequential")
        try:
            yield
        finally:
            args.dataloader_drop_last, args.train_sampling_strategy = training_settings

    def _smoothed_loss(
        self,
        outputs: Any,
        labels: Tensor,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor:
        """Return the cross-entropy, with label smoothing in training."""
        logits = outputs["logits"]
        if self.model.can_generate():
            # Each position predicts the next token. A learned prompt comes first, without labels.
            logits = logits[:, -labels.shape[1] : -1]
            labels = labels[:, 1:]
        if labels.ndim > 1:
            # Many tokens have no label. Dropping them waits for the GPU, so a replayed step must not come here.
            logits = logits[labels != IGNORED]
            labels = labels[labels != IGNORED]
        is_labelled = labels != IGNORED  # (items,)
        logits = logits.float()  # (items, classes)

        log_probs = logits.log_softmax(dim=-1)
        label_loss = F.nll_loss(log_probs, labels, ignore_index=IGNORED, reduction="sum")
        is_offered = ~is_missing_choice(logits)
        mean_log_probs = log_probs.where(is_offered, 0).sum(dim=-1) / is_offered.sum(dim=-1)
        uniform_loss = -mean_log_probs.where(is_labelled, 0).sum()

        smoothing = self.args.label_smoothing_factor if self.model.training else 0.0
        loss = (1 - smoothing) * label_loss + smoothing * uniform_loss
        return average_over_batch(loss, is_labelled.sum(), num_items_in_batch)

    def _can_pack(self) -> bool:
        is_allowed = self._contains(GPT1TaskModel) and self.model.config.packing is None
        return is_allowed and is_plain(self.model.get_decoder(), allows_lora=True)

    def _is_regression(self) -> bool:
        config = self.model.config
        has_one_output = config.num_labels == 1 and self._contains(GPT1ForSequenceClassification)
        return config.problem_type == "regression" or has_one_output

    def _contains(self, model_class: type[nn.Module]) -> bool:
        """Tell whether the model is of this class, or wraps one that is, as PEFT does."""
        return any(isinstance(module, model_class) for module in self.model.modules())


def is_missing_choice(logits: Tensor) -> Tensor:
    """Mark the choices that a row does not offer. The model gives them the lowest value of its precision."""
    return logits <= torch.finfo(torch.float16).min


def average_over_batch(loss: Tensor, items: Tensor | int, num_items_in_batch: Tensor | int | None) -> Tensor:
    """Divide a micro-batch's summed loss by the items in the whole batch, or else by its own `items`."""
    if num_items_in_batch is None:
        return loss / torch.as_tensor(items).clamp(min=1)
    # Under DataParallel, Trainer repeats the count for each GPU.
    return loss / torch.as_tensor(num_items_in_batch).max()
