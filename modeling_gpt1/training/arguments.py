"""The paper's settings (section 4.1), as `TrainingArguments`. They are defined here and nowhere else."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from datasets import Dataset
from transformers import TrainingArguments
from transformers.utils import logging

from ..data.corpus.blocks import Corpus, RandomBlocks
from ..data.encoders import count_tokens
from . import devices

logger = logging.get_logger(__name__)

# A token in a training pass holds about 1 MB in fp32, and the allocator as much again: a CPU run stays within 16 GB.
_CPU_TOKENS_PER_PASS = 3072
_GPU_BYTES_PER_TOKEN = 2**21
_PAPER_WARMUP = 2000  # updates of pre-training


def _default(value: Any, help: str | None = None, name: str = "") -> Any:
    """A new default for a field of `TrainingArguments`, which keeps the help text of `name` unless it has its own."""
    return field(
        default=value, metadata={"help": help} if help else TrainingArguments.__dataclass_fields__[name].metadata
    )


def _switch(help: str) -> Any:
    """A flag whose default depends on the run. As in transformers, it needs no value to be turned on."""
    return field(default=None, metadata={"help": help, "nargs": "?", "const": True})


@dataclass
class _PaperArguments(TrainingArguments):
    """What pre-training and fine-tuning share. Adam's settings and the clipping at 1 are transformers' defaults."""

    paper_batch_size: ClassVar[int]

    use_cpu: bool = _default(False, "Default: where there is no accelerator.")
    tf32: bool | None = _switch("Default: on a GPU that has it.")
    weight_decay: float = _default(0.01, name="weight_decay")  # Trainer spares biases and norm gains
    total_batch_size: int | None = _default(
        None, "Examples in one update, over all processes and accumulation steps. Default: the paper's, or nearly."
    )
    per_device_train_batch_size: int | None = _default(
        None, "Default: what fits in memory. Given without total_batch_size, it sets the batch as in transformers."
    )
    gradient_accumulation_steps: int | None = _default(None, "Default: as many as make up total_batch_size.")
    bf16: bool | None = _switch("Default: on a GPU that has it.")
    fp16: bool | None = _switch("Default: on a GPU that lacks bf16.")
    save_total_limit: int | None = _default(2, name="save_total_limit")
    logging_steps: float = _default(10, name="logging_steps")
    logging_nan_inf_filter: bool = _default(False, name="logging_nan_inf_filter")
    hub_private_repo: bool | None = _switch("Default: a new repository is private.")
    ddp_find_unused_parameters: bool | None = _default(False, name="ddp_find_unused_parameters")

    def __post_init__(self) -> None:
        # Without use_cpu, torchrun's processes on a CPU would each train alone.
        self.use_cpu = self.use_cpu or not devices.has_accelerator()
        self._choose_precision()
        self.hub_private_repo = self.hub_private_repo is not False

        self._given_batch = (self.per_device_train_batch_size, self.gradient_accumulation_steps)
        if any(value is not None and value < 1 for value in (self.total_batch_size, *self._given_batch)):
            raise ValueError("Batch sizes and gradient_accumulation_steps must be at least 1.")
        if self.deepspeed and None in self._given_batch:
            raise ValueError("DeepSpeed needs per_device_train_batch_size and gradient_accumulation_steps.")
        self.per_device_train_batch_size, self.gradient_accumulation_steps = (n or 1 for n in self._given_batch)
        super().__post_init__()
        self.mixed_precision = "bf16" if self.bf16 else "fp16" if self.fp16 else "no"  # whatever the launcher said
        devices.check_launch(self)
        if (cards := super().n_gpu) > 1:
            logger.warning_once(
                f"Using one of {cards} GPUs. To use all, start with `torchrun --nproc_per_node {cards}`, followed by "
                "`-m modeling_gpt1` in place of `gpt1`, or by your script."
            )
        if self.total_batch_size is None:
            own = self.per_device_train_batch_size * self.gradient_accumulation_steps * self.world_size
            self.total_batch_size = own if self._given_batch[0] else self._default_batch()
        self._split_batch(most_per_pass=self.total_batch_size)

    @property
    def n_gpu(self) -> int:
        """One for each process. With more, Trainer would use `DataParallel`, and drop mixed precision."""
        return min(1, super().n_gpu)

    @classmethod
    def nearest_batch(cls, processes: int) -> int:
        """The batch nearest to the paper's that so many processes can share."""
        return processes * max(1, round(cls.paper_batch_size / processes))

    def _default_batch(self) -> int:
        batch = self.nearest_batch(self.world_size)
        if batch != self.paper_batch_size and self.process_index == 0:
            logger.warning_once(
                f"{self.world_size} processes cannot share a batch of {self.paper_batch_size}, so it is {batch}."
            )
        return batch

    def _choose_precision(self) -> None:
        usual = devices.default_precision(self._on_cuda)
        if self.fp16 is None:
            self.fp16 = usual == "fp16" and self.bf16 is None  # `--bf16 false` asks for fp32 on any card
        if self.bf16 is None:
            self.bf16 = usual == "bf16" and not self.fp16
        if self.tf32 is None and self._on_cuda and torch.version.cuda and devices.has_bf16():
            self.tf32 = True

    @property
    def _on_cuda(self) -> bool:
        return not self.use_cpu and torch.cuda.is_available()

    @property
    def _tokens_per_pass(self) -> int:
        if self._on_cuda:
            return torch.cuda.get_device_properties(self.device).total_memory // _GPU_BYTES_PER_TOKEN
        return _CPU_TOKENS_PER_PASS

    def _split_batch(self, most_per_pass: int) -> None:
        """Fill in the batch sizes that the user left open. Passes are equal, so that their mean is the batch's."""
        size, steps = self._given_batch
        total = self.total_batch_size or self.paper_batch_size
        share = total // self.world_size
        if size is None:
            size = share // steps if steps else max(n for n in range(1, max(1, most_per_pass) + 1) if share % n == 0)
        steps = steps or share // size
        if size * steps * self.world_size != total:
            raise ValueError(
                f"A batch of {total} does not split into equal passes on {self.world_size} device(s) with these "
                "settings. Change their number, --per_device_train_batch_size, --gradient_accumulation_steps or, "
                "for a new run, --total_batch_size."
            )
        self.per_device_train_batch_size, self.gradient_accumulation_steps = size, steps


@dataclass
class FinetuningArguments(_PaperArguments):
    """Batches of 32 for 3 epochs at 6.25e-5, with linear decay after warming up over 0.2% of training.

    The model is validated and saved after each epoch, and the best is kept.
    """

    paper_batch_size: ClassVar[int] = 32

    learning_rate: float = _default(6.25e-5, name="learning_rate")
    num_train_epochs: float = _default(3.0, name="num_train_epochs")
    warmup_steps: float = _default(0.002, name="warmup_steps")
    per_device_eval_batch_size: int = _default(32, name="per_device_eval_batch_size")
    eval_strategy: str | None = _default(None, "no, steps or epoch. Default: by steps if they are given.")
    save_strategy: str | None = _default(None, "no, steps, epoch or best. Default: by steps if they are given.")
    eval_steps: float | None = _default(None, "Updates between validations. Default: as save_steps.")
    save_steps: float | None = _default(None, "Updates between checkpoints. Default: as eval_steps.")
    load_best_model_at_end: bool | None = _switch("Default: whenever validated checkpoints are saved.")
    metric_for_best_model: str | None = _default(None, "Default: the task's metric.")
    greater_is_better: bool | None = _switch("Default: for every metric but the loss.")

    def __post_init__(self) -> None:
        by_steps = bool(self.eval_steps or self.save_steps) or "steps" in (self.eval_strategy, self.save_strategy)
        usual = self.logging_steps if self.eval_strategy == "steps" else TrainingArguments.save_steps
        self.save_steps = self.save_steps or self.eval_steps or usual
        if by_steps and self.eval_strategy in (None, "steps"):
            self.eval_steps = self.eval_steps or self.save_steps
        self.eval_strategy = self.eval_strategy or ("steps" if by_steps else "epoch")
        self.save_strategy = self.save_strategy or ("steps" if by_steps else "epoch")
        if self.load_best_model_at_end is None:
            self.load_best_model_at_end = self.eval_strategy != "no" and self.save_strategy in (
                self.eval_strategy,
                "best",
            )
        self._given_metric, self._given_order = self.metric_for_best_model is not None, self.greater_is_better
        self.metric_for_best_model = self.metric_for_best_model or "loss"
        super().__post_init__()

    def adapt_to(self, train_dataset: Dataset, metric: str, symmetric: bool = False) -> "FinetuningArguments":
        """Set what depends on the task, unless the user has, and return the arguments.

        Args:
            train_dataset: The encoded examples. A batch that could exceed memory is split into accumulated passes.
            metric: Chooses the best epoch.
            symmetric: The model reads each example in both orders.
        """
        if not self._given_metric:
            self.metric_for_best_model, self.greater_is_better = metric, self._given_order is not False
        longest = sorted(map(count_tokens, train_dataset["input_ids"]), reverse=True)[: self.total_batch_size]
        fitting = int((torch.tensor(longest).cumsum(dim=0) * (1 + symmetric) <= self._tokens_per_pass).sum())
        self._split_batch(most_per_pass=fitting if fitting < len(longest) else self.total_batch_size or fitting)
        return self


@dataclass
class PretrainingArguments(_PaperArguments):
    """Batches of 64 blocks for 100 epochs. The rate rises to 2.5e-4 over 2,000 updates, then falls as a cosine."""

    paper_batch_size: ClassVar[int] = 64

    learning_rate: float = _default(2.5e-4, name="learning_rate")
    num_train_epochs: float = _default(100.0, name="num_train_epochs")
    warmup_steps: float | None = _default(None, "Default: 2,000, or a tenth of the run if that is less.")
    lr_scheduler_type: str = _default("cosine", name="lr_scheduler_type")
    train_sampling_strategy: str = _default("sequential", "The blocks are random already.")
    eval_strategy: str = _default("steps", name="eval_strategy")
    eval_steps: float | None = _default(None, "Default: as save_steps.")
    per_device_eval_batch_size: int = _default(1, "With 1, several processes count each block exactly once.")
    prediction_loss_only: bool = _default(True, name="prediction_loss_only")
    torch_compile: bool | None = _switch("Default: on a GPU that Triton can compile for, unless sharded.")

    def __post_init__(self) -> None:
        self._has_default_warmup = self.warmup_steps is None
        if self._has_default_warmup:
            self.warmup_steps = _PAPER_WARMUP
        self.eval_steps = self.eval_steps or self.save_steps
        if self.greater_is_better is None and self.metric_for_best_model:
            self.greater_is_better: bool | None = False  # perplexity too
        if self.torch_compile is None:
            self.torch_compile = self._on_cuda and devices.can_compile() and not devices.sharder(self)
        super().__post_init__()

    def adapt_to(self, corpus: Corpus) -> RandomBlocks:
        """Set `max_steps` from the epochs and split a batch that could exceed memory. Return the run's blocks."""
        self._split_batch(most_per_pass=self._tokens_per_pass // corpus.block_size)
        batch = self.total_batch_size or self.paper_batch_size
        if self.max_steps <= 0:
            self.max_steps: int = math.ceil(self.num_train_epochs * corpus.train_tokens / (batch * corpus.block_size))
        if self._has_default_warmup:
            self.warmup_steps = min(_PAPER_WARMUP, self.max_steps // 10)
        return corpus.random_blocks(self.max_steps * batch, self.seed if self.data_seed is None else self.data_seed)


@dataclass
class AdaptingArguments(PretrainingArguments):
    """For a trained model and a little text: small batches at a low rate. The best of ten validations is kept."""

    paper_batch_size: ClassVar[int] = 4

    learning_rate: float = _default(6.25e-5, name="learning_rate")
    num_train_epochs: float = _default(3.0, name="num_train_epochs")
    warmup_steps: float = _default(0.05, name="warmup_steps")
    lr_scheduler_type: str = _default("linear", name="lr_scheduler_type")
    save_steps: float | None = _default(None, "Default: as eval_steps, or a tenth of the run.")
    eval_on_start: bool = _default(True, name="eval_on_start")
    load_best_model_at_end: bool = _default(True, name="load_best_model_at_end")

    def __post_init__(self) -> None:
        self.save_steps = self.save_steps or self.eval_steps or 0.1
        super().__post_init__()


@dataclass
class FastArguments(PretrainingArguments):
    """For a new model in fewer updates. `GPT1Trainer` and `make_optimizer` take `Muon` for these, in Adam's place."""

    learning_rate: float = _default(0.02, name="learning_rate")
    num_train_epochs: float = _default(4.0, name="num_train_epochs")  # few, for there is no dropout
    warmup_steps: float = _default(0.05, name="warmup_steps")
    lr_scheduler_type: str = _default("linear", name="lr_scheduler_type")
    weight_decay: float = _default(0.03, name="weight_decay")
    adam_beta2: float = _default(0.95, name="adam_beta2")
    optim: str | None = _default(None, "Not for this recipe.")

    def __post_init__(self) -> None:
        if self.optim or self.optim_args:
            raise ValueError("--recipe fast has its own optimizer, so it takes neither --optim nor --optim_args.")
        if devices.sharder(self):
            raise ValueError("--recipe fast updates whole matrices, which FSDP and DeepSpeed split up. Use DDP.")
        self.optim = "adamw_torch"  # transformers wants one of its own names
        super().__post_init__()


RECIPES: dict[str, type[PretrainingArguments]] = {
    "paper": PretrainingArguments,
    "adapt": AdaptingArguments,
    "fast": FastArguments,
}
