"""The model that fine-tuning starts from: a checkpoint or part of one, with a head for the task."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from ...data.task_data import TaskData
from ...integration.config import GPT1Config
from ...integration.migrations import LINEAR_NAMES, has_task_head
from ...loading.pretrained import load_config, load_weights
from ...support.extras import import_extra
from ...support.interface import refuse

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InitialModel:
    """What is taken from a checkpoint, and what of it is trained. `finetune` explains the options.

    Args:
        checkpoint: A folder or a Hub id.
    """

    checkpoint: str
    lm_loss_weight: float | None = None
    transfer_layers: int | None = None
    from_scratch: bool = False
    freeze_backbone: bool = False
    lora_rank: int | None = None

    def __post_init__(self) -> None:
        if self.lm_loss_weight is not None and not 0 <= self.lm_loss_weight < math.inf:
            raise ValueError(f"--lm_loss_weight must be 0 or more, not {self.lm_loss_weight}.")
        if self.from_scratch:
            refuse("does not go with --from_scratch, which transfers nothing", transfer_layers=self.transfer_layers)
        if self.freeze_backbone and self.lm_loss_weight:
            raise ValueError("--lm_loss_weight reaches only the backbone, which --freeze_backbone fixes.")

        config = load_config(self.checkpoint)
        if self.transfer_layers is not None and not 0 <= self.transfer_layers <= config.num_hidden_layers:
            raise ValueError(f"--transfer_layers must be 0 to {config.num_hidden_layers}, the model's blocks.")
        if self.lora_rank:
            self._check_lora(config)

    def load(
        self, data: TaskData, default_lm_loss_weight: float = GPT1Config.lm_loss_weight, cue: str | None = None
    ) -> PreTrainedModel:
        """Load the model with a head for `data`. New weights are drawn from torch's global generator."""
        model_class = data.transformation.head
        config = load_config(
            self.checkpoint,
            **data.transformation.head_config(data.labels, data.problem_type),
            input_columns=data.columns,
            lm_loss_weight=self._choose_lm_loss_weight(default_lm_loss_weight),
            add_task_tokens=False,  # The tokenizer adds them.
            token_types=True,
            cue=cue,
        )
        if cue:
            config.classifier_dropout = 0.0  # The fitted layer reads small differences, which dropout would drown.
        if self.from_scratch:
            model = model_class(config)
        else:
            model = load_weights(model_class, self.checkpoint, new_head=True, config=config, dtype="float32")
            self._keep_or_reset_head(model, data)

        if self.transfer_layers is not None and self.transfer_layers < config.num_hidden_layers:
            new_layers = model_class(config).model.layers[self.transfer_layers :]
            model.model.layers[self.transfer_layers :].load_state_dict(new_layers.state_dict())
        model.model.requires_grad_(not self.freeze_backbone)
        model.config.architectures = [model_class.__name__]
        return model

    def with_adapter(self, model: PreTrainedModel) -> Any:
        """Wrap the model in LoRA adapters, or return it as it is if there is no `lora_rank`."""
        if not self.lora_rank:
            return model
        peft = import_extra("peft", "--lora_rank")
        if Path(self.checkpoint).is_dir():
            # PEFT writes this name into each checkpoint, which should open from any working directory.
            model.name_or_path = str(Path(self.checkpoint).resolve())
        lora_config = peft.LoraConfig(
            task_type="SEQ_CLS",
            r=self.lora_rank,
            lora_alpha=2 * self.lora_rank,
            target_modules=list(LINEAR_NAMES.values()),
        )
        return peft.get_peft_model(model, lora_config)

    def has_head_for(self, data: TaskData) -> bool:
        """Tell whether the checkpoint has a head for this kind of task and these labels, which can train on."""
        if self.from_scratch:
            return False
        saved = load_config(self.checkpoint)
        return (
            saved.architectures == [data.transformation.head.__name__]
            and saved.symmetric == data.transformation.symmetric
            and saved.problem_type in (None, data.problem_type)
            and sorted(saved.id2label.values()) == sorted(data.labels or ["score"])
        )

    def saved_cue(self) -> str | None:
        return load_config(self.checkpoint).cue

    def learns_task_tokens(self) -> bool:
        """Tell whether the task tokens are new to a pre-trained model whose embeddings will be trained."""
        # A LoRA checkpoint holds no embeddings, so it must work with those of its base.
        if self.from_scratch or self.freeze_backbone or self.lora_rank:
            return False
        return not has_task_head(load_config(self.checkpoint).architectures)

    def _check_lora(self, config: GPT1Config) -> None:
        refuse(
            "does not go with --lora_rank, which adapts the whole checkpoint",
            transfer_layers=self.transfer_layers,
            from_scratch=self.from_scratch,
            freeze_backbone=self.freeze_backbone,
        )
        if config.lstm_size:
            raise ValueError("--lora_rank adapts a Transformer's layers, and this model is an LSTM.")
        import_extra("peft", "--lora_rank")

    def _choose_lm_loss_weight(self, default: float) -> float:
        if self.lm_loss_weight is not None:
            return self.lm_loss_weight
        # Under LoRA the task tokens' embeddings are fixed, and predicting those tokens would use up the adapters.
        if self.freeze_backbone or self.lora_rank:
            return 0.0
        return default

    @torch.no_grad()
    def _keep_or_reset_head(self, model: PreTrainedModel, data: TaskData) -> None:
        saved = load_config(self.checkpoint)
        saved_labels = _labels_in_order(saved)
        labels = _labels_in_order(model.config)
        layer = model.classifier

        if self.has_head_for(data):
            logger.info(f"Training on from the head of {self.checkpoint}, which has the same labels.")
            # A multiple-choice head has one output for all of its labels.
            if saved_labels != labels and layer.out_features == len(labels):
                order = [saved_labels.index(label) for label in labels]
                layer.weight.copy_(layer.weight[order])
                layer.bias.copy_(layer.bias[order])
        elif has_task_head(saved.architectures):
            logger.info(
                f"Starting a new head: that of {self.checkpoint} is for another task, with labels {saved_labels[:10]}."
            )
            layer.weight.normal_(std=model.config.initializer_range)
            layer.bias.zero_()


def _labels_in_order(config: GPT1Config) -> list[str]:
    return [config.id2label[index] for index in sorted(config.id2label)]
