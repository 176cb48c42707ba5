"""The model that a run starts from: a new one, a checkpoint, or part of a checkpoint."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from ..data.tasks.definitions import head_config
from ..model.architecture_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..model.configuration_gpt1 import GPT1Config
from ..model.tokenization_gpt1 import TASK_TOKENS, GPT1Tokenizer

CONFIGS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "configs").glob("*.json"))}
_SAVED_KEYS = {"model_type", "auto_map", "num_labels", "_name_or_path"}  # valid, though no new config has them


def new_config(config: str | os.PathLike[str], tokenizer: GPT1Tokenizer) -> GPT1Config:
    """Read a JSON file, or the shipped `paper`, `small`, `lstm` or `small-lstm`. The vocabulary is the tokenizer's."""
    path = CONFIGS.get(str(config), Path(config).expanduser())
    if not path.is_file():
        raise FileNotFoundError(f"The config {config} is neither a file nor one of {', '.join(CONFIGS)}.")
    try:
        values = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from error
    if unknown := sorted(values.keys() - GPT1Config().to_dict().keys() - _SAVED_KEYS):
        raise ValueError(f"{path} has settings that GPT1Config does not know: {', '.join(unknown)}.")
    result = GPT1Config(**{"vocab_size": len(tokenizer), **_special_ids(tokenizer), **values})
    check_vocabulary(result, tokenizer)
    return result


def _special_ids(tokenizer: GPT1Tokenizer) -> dict[str, int]:
    return {f"{name}_id": getattr(tokenizer, f"{name}_id") for name in TASK_TOKENS}


def check_vocabulary(config: GPT1Config, tokenizer: GPT1Tokenizer) -> None:
    for name, value in {"vocab_size": len(tokenizer), **_special_ids(tokenizer)}.items():
        # Padding goes by the mask, so any token may stand for it. Trainer makes a list of several eos tokens.
        given = getattr(config, name)
        if name != "pad_token_id" and value not in (given if isinstance(given, list) else [given]):
            raise ValueError(
                f"The config's vocabulary does not fit the tokenizer: {name} is {given} in the config "
                f"and {value} in the tokenizer. Leave it out of the config, or use the matching tokenizer."
            )


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def load_language_model(checkpoint: str) -> GPT1ForCausalLM:
    """Any checkpoint holds one: a task head's output layer is its embeddings too."""
    return GPT1ForCausalLM.from_pretrained(checkpoint).to(best_device())


def head_class(transform: str) -> type[PreTrainedModel]:
    return GPT1ForMultipleChoice if transform == "multiple_choice" else GPT1ForSequenceClassification


@dataclass(frozen=True)
class Start:
    """What fine-tuning takes from a checkpoint, and what it trains. The fields are flags of `gpt1 finetune`."""

    model: str = field(default=RELEASED_MODEL, metadata={"help": "a folder or a Hub id; default: the released weights"})
    lm_loss_weight: float | None = field(default=None, metadata={"help": "λ; 0 drops the auxiliary loss; default: 0.5"})
    transfer_layers: int | None = field(
        default=None, metadata={"help": "load the embeddings and this many blocks, and start the others anew"}
    )
    from_scratch: bool = field(default=False, metadata={"help": "no pre-training: take only the shape and vocabulary"})
    freeze_backbone: bool = field(default=False, metadata={"help": "train the linear layer alone"})

    def load(self, transform: str, labels: tuple[str, ...] | None, **overrides: Any) -> PreTrainedModel:
        """New weights come from torch's global generator."""
        if self.from_scratch and self.transfer_layers is not None:
            raise ValueError("--from_scratch transfers nothing, so it does not go with --transfer_layers.")
        weight = GPT1Config.lm_loss_weight if self.lm_loss_weight is None else self.lm_loss_weight
        if weight < 0:
            raise ValueError(f"--lm_loss_weight must be 0 or more, not {weight}.")
        # The auxiliary loss reaches only the backbone.
        overrides |= head_config(transform, labels) | {"lm_loss_weight": 0.0 if self.freeze_backbone else weight}
        saved = GPT1Config.from_pretrained(self.model)
        config, head = GPT1Config.from_pretrained(self.model, **overrides), head_class(transform)
        if not 0 <= (self.transfer_layers or 0) <= config.num_hidden_layers:
            raise ValueError(f"--transfer_layers must be 0 to {config.num_hidden_layers}, the model's blocks.")

        if self.from_scratch:
            model = head(config)
        else:
            other_task = saved.num_labels != config.num_labels
            model = head.from_pretrained(self.model, config=config, dtype="float32", ignore_mismatched_sizes=other_task)
        if self.transfer_layers not in (None, config.num_hidden_layers):
            model.model.layers[self.transfer_layers :].load_state_dict(
                head(config).model.layers[self.transfer_layers :].state_dict()
            )
        model.model.requires_grad_(not self.freeze_backbone)
        return model
