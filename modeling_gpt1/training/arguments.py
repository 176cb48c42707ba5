"""The settings of each recipe, as `TrainingArguments`. The paper's are in its section 4.1.

A checkpoint's `training_args.bin` pickles one of these classes, so they must keep their module and names.
"""

import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from transformers import TrainingArguments
from transformers.utils import logging

from ..data.corpus.blocks import Corpus, RandomBlocks
from ..data.encoders import count_tokens
from . import devices
from .batch_size import examples_that_fit, nearest_multiple, split_batch, tokens_that_fit
from .sharding import check_sharding, sharding_library

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.get_logger(__name__)

_PAPER_WARMUP_STEPS = 2000


def _override(name: str, default: Any) -> Any:
    """Give a field of `TrainingArguments` a new default, and keep its help text."""
    return field(default=default, metadata=TrainingArguments.__dataclass_fields__[name].metadata)


def _option(default: Any, help: str) -> Any:
    """Declare a field with a help text of its own."""
    return field(default=default, metadata={"help": help})


def _switch(help: str) -> Any:
    """Declare a boolean whose default depends on the run. As in transformers, the bare flag turns it on."""
    return field(default=None, metadata={"help": help, "nargs": "?", "const": True})


def _sets_non_blocking(accelerator_config: Any) -> bool:
    """Tell whether the user's settings for Accelerate have `non_blocking`. An `AcceleratorConfig` always does."""
    if accelerator_config is None:
        return False
    if isinstance(accelerator_config, str) and accelerator_config.startswith("{"):
        return "non_blocking" in json.loads(accelerator_config)
    if isinstance(accelerator_config, (str, os.PathLike)):
        return "non_blocking" in json.loads(Path(accelerator_config).read_bytes())
    if isinstance(accelerator_config, dict):
        return "non_blocking" in accelerator_config
    return True


@dataclass
class _PaperArguments(TrainingArguments):
    """Holds what all recipes share. Adam's settings and gradient clipping keep transformers' defaults."""

    paper_batch_size: ClassVar[int]

    total_batch_size: int | None = _option(
        None, "Examples in one update, over all processes and accumulation steps. Default: the recipe's."
    )
    per_device_train_batch_size: int | None = _option(
        None, "Default: what fits in memory. Without total_batch_size, it sets the batch as in transformers."
    )
    gradient_accumulation_steps: int | None = _option(None, "Default: as many as make up total_batch_size.")
    # Trainer does not decay biases and LayerNorm gains.
    weight_decay: float = _override("weight_decay", 0.01)

    use_cpu: bool = _option(False, "Default: where there is no accelerator.")
    bf16: bool | None = _switch("Default: on a GPU that has it.")
    fp16: bool | None = _switch("Default: on a GPU that lacks bf16.")
    tf32: bool | None = _switch("Default: on a GPU that has it.")
    cuda_graphs: bool | None = _switch("Replay CUDA graphs in fine-tuning. Default: wherever they can be used.")
    ddp_find_unused_parameters: bool | None = _override("ddp_find_unused_parameters", False)

    save_total_limit: int | None = _override("save_total_limit", 2)
    logging_steps: float = _override("logging_steps", 10)
    logging_nan_inf_filter: bool = _override("logging_nan_inf_filter", False)
    hub_strategy: str = _override("hub_strategy", "end")
    hub_private_repo: bool | None = _switch("Default: a new repository is private.")

    def __post_init__(self) -> None:
        if not devices.has_accelerator():
            # Without it, the processes that torchrun starts on a CPU would each train alone.
            self.use_cpu = True
        if self.cuda_graphs and not self._on_cuda:
            raise ValueError("--cuda_graphs needs a GPU with CUDA. Leave it out.")
        self._choose_precision()
        self._remember_given_batch()
        given_accelerator_config = self.accelerator_config

        super().__post_init__()
        devices.reconcile_tf32_settings()

        if self._on_cuda and self.dataloader_pin_memory and not _sets_non_blocking(given_accelerator_config):
            # The host need not wait while a batch is copied from pinned memory to the GPU.
            self.accelerator_config.non_blocking = True
        # Our flags take precedence over the launcher's setting.
        self.mixed_precision = self._precision_name()
        devices.check_processes_joined(self)
        check_sharding(self)
        self._warn_of_unused_gpus()
        if self.total_batch_size is None:
            self.total_batch_size = self._default_batch_size()
        self._split_batch(max_per_device=self.total_batch_size)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "total_batch_size" and "_max_per_device" in vars(self):  # As `hyperparameter_search` sets it.
            self._split_batch(self._max_per_device)

    @property
    def n_gpu(self) -> int:
        """Use one GPU per process. Trainer's `DataParallel` would drop mixed precision."""
        return min(1, super().n_gpu)

    def _warn_of_unused_gpus(self) -> None:
        gpus = super().n_gpu
        if gpus > 1:
            logger.warning_once(
                f"Using one of {gpus} GPUs. To use all, start with `torchrun --nproc_per_node {gpus}`, "
                "followed by `-m modeling_gpt1` in place of `gpt1`, or by your script."
            )

    @property
    def _on_cuda(self) -> bool:
        return not self.use_cpu and torch.cuda.is_available()

    def _choose_precision(self) -> None:
        default = devices.default_precision(self._on_cuda)
        if self.fp16 is None:
            # `--bf16 false` asks for fp32, even on a GPU whose default is fp16.
            self.fp16 = default == "fp16" and self.bf16 is None
        if self.bf16 is None:
            self.bf16 = default == "bf16" and not self.fp16
        if self.tf32 is None and self._on_cuda and devices.gpu_has_tf32():
            self.tf32 = True

    def _precision_name(self) -> str:
        if self.bf16:
            return "bf16"
        if self.fp16:
            return "fp16"
        return "no"

    def _remember_given_batch(self) -> None:
        """Note which batch settings the user gave, and set the others to 1 until the processes are known."""
        self._given_batch = (self.per_device_train_batch_size, self.gradient_accumulation_steps)
        for size in (self.total_batch_size, *self._given_batch):
            if size is not None and size < 1:
                raise ValueError("Batch sizes and gradient_accumulation_steps must be at least 1.")
        if self.deepspeed and None in self._given_batch:
            raise ValueError("DeepSpeed needs per_device_train_batch_size and gradient_accumulation_steps.")
        self.per_device_train_batch_size = self.per_device_train_batch_size or 1
        self.gradient_accumulation_steps = self.gradient_accumulation_steps or 1

    @classmethod
    def nearest_batch(cls, processes: int) -> int:
        """Return the batch size nearest to the recipe's that the processes can share equally."""
        return nearest_multiple(cls.paper_batch_size, processes)

    def _default_batch_size(self) -> int:
        per_device, accumulation_steps = self._given_batch
        if per_device is not None:
            return per_device * (accumulation_steps or 1) * self.world_size

        size = self.nearest_batch(self.world_size)
        if size != self.paper_batch_size and self.process_index == 0:
            logger.warning_once(
                f"{self.world_size} processes cannot share a batch of {self.paper_batch_size}, so it is {size}."
            )
        return size

    @property
    def _batch_size(self) -> int:
        """Return `total_batch_size`, which is never None once the arguments are built."""
        assert self.total_batch_size is not None
        return self.total_batch_size

    def _split_batch(self, max_per_device: int) -> None:
        """Set the per-device batch size and the accumulation steps, except where the user has."""
        self._max_per_device = max_per_device
        per_device, accumulation_steps = self._given_batch
        self.per_device_train_batch_size, self.gradient_accumulation_steps = split_batch(
            self._batch_size,
            processes=self.world_size,
            per_device=per_device,
            accumulation_steps=accumulation_steps,
            max_per_device=max_per_device,
        )


@dataclass
class FinetuningArguments(_PaperArguments):
    """Fine-tunes as the paper does: 3 epochs in batches of 32, at a learning rate of 6.25e-5.

    The learning rate warms up over 0.2% of training, and then decays linearly. The model is validated after
    each epoch, and the best is kept. `Trainer` saves each validated model. `finetune` saves every five minutes
    instead, unless it is given a setting for checkpoints.
    """

    paper_batch_size: ClassVar[int] = 32

    learning_rate: float = _override("learning_rate", 6.25e-5)
    num_train_epochs: float = _override("num_train_epochs", 3.0)
    warmup_steps: float = _override("warmup_steps", 0.002)

    per_device_eval_batch_size: int = _override("per_device_eval_batch_size", 32)
    eval_strategy: str | None = _option(None, "no, steps or epoch. Default: by steps if they are given.")
    save_strategy: str | None = _option(
        None,
        "no, steps, epoch or best. Default: by steps if they are given.",
    )
    eval_steps: float | None = _option(None, "Updates between validations. Default: as save_steps.")
    save_steps: float | None = _option(None, "Updates between checkpoints. Default: as eval_steps.")

    load_best_model_at_end: bool | None = _switch("Default: whenever validated checkpoints are saved.")
    metric_for_best_model: str | None = _option(None, "Default: the task's metric.")
    greater_is_better: bool | None = _switch("Default: for every metric but the loss.")

    def __post_init__(self) -> None:
        self._choose_intervals()
        if self.load_best_model_at_end is None:
            saves_when_validating = self.save_strategy in (self.eval_strategy, "best")
            self.load_best_model_at_end = self.eval_strategy != "no" and saves_when_validating

        # The loss stands in for the metric until `adapt_to` learns the task's.
        self._given_metric = self.metric_for_best_model is not None
        self._given_order = self.greater_is_better
        self.metric_for_best_model = self.metric_for_best_model or "loss"
        super().__post_init__()

    def _choose_intervals(self) -> None:
        """Validate and save together: after each epoch, or by steps if any flag speaks of steps."""
        has_steps = bool(self.eval_steps or self.save_steps)
        by_steps = has_steps or "steps" in (self.eval_strategy, self.save_strategy)

        # These are the intervals that transformers would take.
        default_steps = self.logging_steps if self.eval_strategy == "steps" else TrainingArguments.save_steps
        self.save_steps = self.save_steps or self.eval_steps or default_steps

        default_strategy = "steps" if by_steps else "epoch"
        self.eval_strategy = self.eval_strategy or default_strategy
        self.save_strategy = self.save_strategy or default_strategy
        if self.eval_strategy == "steps":
            self.eval_steps = self.eval_steps or self.save_steps

    def adapt_to(
        self,
        train_dataset: "Dataset",
        metric: str,
        symmetric: bool = False,
    ) -> "FinetuningArguments":
        """Set what depends on the task, unless the user has, and return the arguments.

        Args:
            train_dataset: The encoded examples. If a batch could exceed memory, gradients are accumulated.
            metric: The metric that chooses the best epoch.
            symmetric: Whether the model reads each example in both orders.
        """
        if not self._given_metric:
            self.metric_for_best_model = metric
            self.greater_is_better = self._given_order is not False

        orders = 2 if symmetric else 1
        lengths = [orders * count_tokens(ids) for ids in train_dataset["input_ids"]]
        max_tokens = tokens_that_fit(self.device)
        self._split_batch(max_per_device=examples_that_fit(lengths, max_tokens, self._batch_size))
        return self


@dataclass
class PretrainingArguments(_PaperArguments):
    """Pre-trains as the paper does: 100 epochs in batches of 64 blocks.

    The learning rate rises to 2.5e-4 over 2,000 updates, and then decays as a cosine.
    """

    paper_batch_size: ClassVar[int] = 64

    learning_rate: float = _override("learning_rate", 2.5e-4)
    num_train_epochs: float = _override("num_train_epochs", 100.0)
    warmup_steps: float | None = _option(None, "Default: 2,000, or a tenth of the run if that is less.")
    lr_scheduler_type: str = _override("lr_scheduler_type", "cosine")
    train_sampling_strategy: str = _option("sequential", "The blocks are random already.")
    torch_compile: bool | None = _switch("Default: on a GPU that Triton can compile for, unless sharded.")

    eval_strategy: str = _override("eval_strategy", "steps")
    eval_steps: float | None = _option(None, "Default: as save_steps.")
    per_device_eval_batch_size: int = _option(1, "With 1, several processes count each block exactly once.")
    prediction_loss_only: bool = _override("prediction_loss_only", True)

    def __post_init__(self) -> None:
        if self.cuda_graphs:
            raise ValueError("--cuda_graphs is for fine-tuning. Pre-training uses --torch_compile. Leave it out.")
        self._has_default_warmup = self.warmup_steps is None
        if self._has_default_warmup:
            self.warmup_steps = _PAPER_WARMUP_STEPS
        self.eval_steps = self.eval_steps or self.save_steps
        if self.greater_is_better is None and self.metric_for_best_model:
            self.greater_is_better: bool | None = False  # transformers would maximize the perplexity.
        if self.torch_compile is None:
            self.torch_compile = self._on_cuda and devices.can_compile() and not sharding_library(self)
        super().__post_init__()

    def adapt_to(self, corpus: Corpus) -> RandomBlocks:
        """Set what depends on the corpus, unless the user has, and return the blocks to train on.

        The epochs become `max_steps`. If a batch could exceed memory, gradients are accumulated.
        """
        self._split_batch(max_per_device=tokens_that_fit(self.device) // corpus.block_size)
        if self.max_steps <= 0:
            tokens_per_step = self._batch_size * corpus.block_size
            self.max_steps: int = math.ceil(self.num_train_epochs * corpus.train_tokens / tokens_per_step)
        if self._has_default_warmup:
            self.warmup_steps = min(_PAPER_WARMUP_STEPS, self.max_steps // 10)

        seed = self.seed if self.data_seed is None else self.data_seed
        return corpus.random_blocks(self.max_steps * self._batch_size, seed)


@dataclass
class AdaptingArguments(PretrainingArguments):
    """Adapts a trained model to a little text, in small batches and at a low learning rate.

    The model is validated ten times, and the best is kept.
    """

    paper_batch_size: ClassVar[int] = 4

    learning_rate: float = _override("learning_rate", 6.25e-5)
    num_train_epochs: float = _override("num_train_epochs", 3.0)
    warmup_steps: float = _override("warmup_steps", 0.05)
    lr_scheduler_type: str = _override("lr_scheduler_type", "linear")

    save_steps: float | None = _option(None, "Default: as eval_steps, or a tenth of the run.")
    eval_on_start: bool = _override("eval_on_start", True)
    load_best_model_at_end: bool = _override("load_best_model_at_end", True)

    def __post_init__(self) -> None:
        self.save_steps = self.save_steps or self.eval_steps or 0.1
        super().__post_init__()


@dataclass
class FastArguments(PretrainingArguments):
    """Pre-trains a new model in fewer updates, for which `GPT1Trainer` and `make_optimizer` use `Muon`."""

    learning_rate: float = _override("learning_rate", 0.02)
    num_train_epochs: float = _override("num_train_epochs", 4.0)  # Without dropout, more would overfit.
    warmup_steps: float = _override("warmup_steps", 0.05)
    lr_scheduler_type: str = _override("lr_scheduler_type", "linear")
    weight_decay: float = _override("weight_decay", 0.03)
    adam_beta2: float = _override("adam_beta2", 0.95)
    optim: str | None = _option(None, "Not for this recipe.")

    def __post_init__(self) -> None:
        if self.optim or self.optim_args:
            raise ValueError("--recipe fast has its own optimizer. Leave out --optim and --optim_args.")
        if sharding_library(self):
            raise ValueError("--recipe fast updates whole matrices, which FSDP and DeepSpeed split up. Use DDP.")
        self.optim = "adamw_torch"  # It is never used, but transformers insists on a name that it knows.
        super().__post_init__()


RECIPES: dict[str, type[PretrainingArguments]] = {
    "paper": PretrainingArguments,
    "adapt": AdaptingArguments,
    "fast": FastArguments,
}
