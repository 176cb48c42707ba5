"""The training keywords of `finetune` and `pretrain`, as editors and type checkers see them."""

from typing import Any

from typing_extensions import TypedDict

from ...data.keywords import CorpusKeywords, LabelKeywords


# Any other field of `TrainingArguments` works too, which `extra_items` (PEP 728) says. mypy does not read it yet.
class TrainingKeywords(TypedDict, total=False, extra_items=Any):  # type: ignore[call-arg]
    learning_rate: float
    lr_scheduler_type: str
    warmup_steps: float
    num_train_epochs: float
    max_steps: int
    total_batch_size: int
    per_device_train_batch_size: int
    per_device_eval_batch_size: int
    gradient_accumulation_steps: int
    gradient_checkpointing: bool
    optim: str
    weight_decay: float
    max_grad_norm: float
    label_smoothing_factor: float
    seed: int
    data_seed: int
    bf16: bool
    fp16: bool
    use_cpu: bool
    torch_compile: bool
    eval_strategy: str
    eval_steps: float
    save_strategy: str
    save_steps: float
    save_total_limit: int
    load_best_model_at_end: bool
    metric_for_best_model: str
    resume_from_checkpoint: str
    logging_steps: float
    report_to: str | list[str]
    push_to_hub: bool
    hub_model_id: str


class FinetuneKeywords(LabelKeywords, TrainingKeywords, total=False):
    dataset_config: str | None
    cuda_graphs: bool | None


class PretrainKeywords(CorpusKeywords, TrainingKeywords, total=False):
    keep_newlines: bool
