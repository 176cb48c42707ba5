"""The model that fine-tuning starts from: a checkpoint or part of one, with a head for the task."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from ..data.task_data import TaskData
from ..loading.models import load_config, load_weights
from ..model.checkpoints_gpt1 import LINEAR_NAMES
from ..model.configuration_gpt1 import GPT1Config
from ..support.extras import import_extra
from ..support.interface import refuse

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InitialModel:
    """What is taken from the checkpoint `model`, and what of it trains. `finetune` explains the fields."""

    model: str
    lm_loss_weight: float | None = None
    transfer_layers: int | None = None
    from_scratch: bool = False
    freeze_backbone: bool = False
    lora_rank: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self.lm_loss_weight or 0) < math.inf:
            raise ValueError(f"--lm_loss_weight must be 0 or more, not {self.lm_loss_weight}.")
        if self.from_scratch:
            refuse("does not go with --from_scratch, which transfers nothing", transfer_layers=self.transfer_layers)
        if self.freeze_backbone:
            refuse(
                "reaches only the backbone, which --freeze_backbone fixes", lm_loss_weight=self.lm_loss_weight or None
            )
        config = load_config(self.model)
        if not 0 <= (self.transfer_layers or 0) <= config.num_hidden_layers:
            raise ValueError(f"--transfer_layers must be 0 to {config.num_hidden_layers}, the model's blocks.")
        if self.lora_rank:
            others = {name: getattr(self, name) for name in ("transfer_layers", "from_scratch", "freeze_backbone")}
            refuse("does not go with --lora_rank, which adapts the whole checkpoint", **others)
            if config.lstm_size:
                raise ValueError("--lora_rank adapts a Transformer's layers, and this model is an LSTM.")
            import_extra("peft", "--lora_rank")

    def load(self, data: TaskData) -> PreTrainedModel:
        """New weights come from torch's global generator."""
        # Under LoRA the task tokens' embeddings are fixed, and predicting them would take up the adapters.
        usual = 0.0 if self.freeze_backbone or self.lora_rank else GPT1Config.lm_loss_weight
        weight = usual if self.lm_loss_weight is None else self.lm_loss_weight
        settings = data.transformation.head_config(data.labels, data.problem_type)
        settings |= {"input_columns": data.columns, "lm_loss_weight": weight}
        settings |= {"add_task_tokens": False, "token_types": True}  # its tokenizer adds the task tokens
        config, head = load_config(self.model, **settings), data.transformation.head
        if self.from_scratch:
            model = head(config)
        else:
            model = load_weights(head, self.model, new_head=True, config=config, dtype="float32")
            self._keep_or_renew_head(model, data)
        if self.transfer_layers not in (None, config.num_hidden_layers):
            model.model.layers[self.transfer_layers :].load_state_dict(
                head(config).model.layers[self.transfer_layers :].state_dict()
            )
        model.model.requires_grad_(not self.freeze_backbone)
        model.config.architectures = [head.__name__]
        return model

    def has_head_for(self, data: TaskData) -> bool:
        """Tell whether the checkpoint's own head is for this task and these labels, so that it trains on."""
        saved, transformation = load_config(self.model), data.transformation
        is_same_kind = not self.from_scratch and saved.architectures == [transformation.head.__name__]
        is_same_task = saved.symmetric == transformation.symmetric and saved.problem_type in (None, data.problem_type)
        return is_same_kind and is_same_task and sorted(saved.id2label.values()) == sorted(data.labels or ["score"])

    @torch.no_grad()
    def _keep_or_renew_head(self, model: PreTrainedModel, data: TaskData) -> None:
        saved, config, layer = load_config(self.model), model.config, model.classifier
        theirs, ours = ([name for _, name in sorted(each.id2label.items())] for each in (saved, config))
        if self.has_head_for(data):
            logger.info(f"Training on from the head of {self.model}, which has the same labels.")
            if layer.out_features == len(ours):
                order = [theirs.index(name) for name in ours] if theirs != ours else slice(None)
                layer.load_state_dict({name: value[order].clone() for name, value in layer.state_dict().items()})
        elif any(name.endswith(("Classification", "Choice")) for name in saved.architectures or ()):
            logger.info(f"Starting a new head: that of {self.model} is for another task, with labels {theirs[:10]}.")
            layer.weight.normal_(std=config.initializer_range)
            layer.bias.zero_()

    def with_adapter(self, model: PreTrainedModel) -> Any:
        if not self.lora_rank:
            return model
        peft = import_extra("peft", "--lora_rank")
        shape = {"r": self.lora_rank, "lora_alpha": 2 * self.lora_rank, "target_modules": list(LINEAR_NAMES.values())}
        if Path(self.model).is_dir():  # each checkpoint names its base
            model.name_or_path = str(Path(self.model).resolve())
        return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", **shape))
