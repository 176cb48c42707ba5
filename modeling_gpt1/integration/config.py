"""The package's config, which opens every format and saves the model's code beside itself."""

import os
from typing import Any

from huggingface_hub.dataclasses import strict

from ..model import configuration_gpt1 as plain
from .migrations import migrate_config
from .peft_defaults import register_peft_defaults
from .saving import MODEL_CODE, SavesPlainCode, complete_auto_map, save_code


@strict
class GPT1Config(SavesPlainCode, plain.GPT1Config):
    """GPT-1's hyperparameters, with the paper's as defaults.

    Names that are not listed here mean what they do elsewhere in transformers.

    Args:
        vocab_size: The BPE vocabulary plus `<start>`, `<delim>`, `<extract>` and `<pad>`.
        max_position_embeddings: The context, which is also the length of a pre-training block.
        lm_loss_weight: The paper's λ, the weight of the auxiliary loss while a task head trains.
        symmetric: Classify a pair from the sum of its two orders: the similarity transformation.
        lstm_size: Above 0, the units of an LSTM layer that stands in for each block: the paper's baseline.
        packing: Whether the sequence and multiple-choice heads compute each token once, in one row. By default
            they do unless a hook, an adapter or a quantizer would see that.
        add_task_tokens: The sequence and multiple-choice heads add `<start>` and `<extract>` to a row that
            lacks them. Without it, they read such a row's last token, as GPT-2's do.
        token_types: Add the embeddings of `token_type_ids`, which are ids of the vocabulary, as GPT-2 does.
        no_answer_at_start: The question-answering head gives `<start>` the score of `<extract>`, which has
            read the passage. Scripts take that position for "no answer".
        transform: The input transformation that a head was fine-tuned with.
        cue: The words that the tokenizer of a fine-tuned head puts after a text, in place of `<extract>`.
        input_columns: The columns that a head was fine-tuned on, by role, so that `gpt1 predict` finds them.
        bos_token_id, sep_token_id, eos_token_id, pad_token_id: The ids of those four tokens. Unless given,
            they are the vocabulary's last four.
    """

    def to_dict(self) -> dict[str, Any]:
        register_peft_defaults()  # PEFT asks for this dict, and then looks up its `model_type`.
        return super().to_dict()

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the config and the model's code. Every model saves its config through here."""
        save_code(MODEL_CODE, save_directory)
        self.auto_map: dict[str, str] = complete_auto_map(getattr(self, "auto_map", None))
        super().save_pretrained(save_directory, *args, **kwargs)

    @classmethod
    def get_config_dict(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        values, kwargs = super().get_config_dict(pretrained_model_name_or_path, **kwargs)
        values = migrate_config(values)
        model_type = values.get("model_type", cls.model_type)
        if model_type != cls.model_type:
            raise ValueError(f"{pretrained_model_name_or_path} is a {model_type} model, not a GPT-1.")
        return values, kwargs
