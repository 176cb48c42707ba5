"""GPT-1's hyperparameters."""

import os
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from .checkpoints_gpt1 import CONFIG_NAMES, MODEL_CODE, SavesOwnCode, complete_auto_map, save_code, translate_config

# GPT-2's settings that have one value here.
_FIXED: dict[str, tuple[Any, ...]] = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
}


@strict
class GPT1Config(SavesOwnCode, PreTrainedConfig):
    """The defaults are the paper's. Names that are not listed here mean what they do elsewhere in transformers.

    Args:
        vocab_size: The BPE vocabulary plus `<start>`, `<delim>`, `<extract>` and `<pad>`.
        max_position_embeddings: The context, which is also the length of a pre-training block.
        lm_loss_weight: The paper's λ, the weight of the auxiliary language-model loss while a task head trains.
        symmetric: Classify a pair from the sum of its two orders: the similarity transformation.
        lstm_size: Above 0, the units of an LSTM layer that stands in for each block: the paper's baseline.
        packing: Whether the sequence and multiple-choice heads compute each token once, in one long row, which hooks on
            the blocks then see. By default they do in training mode, and not in evaluation mode.
        add_task_tokens: The sequence and multiple-choice heads put `<start>` and `<extract>` around a row that lacks
            them. Without it, they read such a row's last token, as GPT-2's do.
        token_types: Add the embeddings of `token_type_ids`, which are ids of the vocabulary, as GPT-2 does.
        transform: The input transformation that a head was fine-tuned with. Its tokenizer records the framing.
        input_columns: The columns that a head was fine-tuned on, by role, so that `gpt1 predict` finds them again.
        bos_token_id, sep_token_id, eos_token_id, pad_token_id: The ids of those four tokens. Unless given, they are
            the vocabulary's last four.
    """

    model_type = "gpt1"
    # GPT-2's names for the same settings.
    attribute_map = {old: new for old, new in CONFIG_NAMES.items() if old != new} | {"n_inner": "intermediate_size"}

    vocab_size: int = 40482
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    embedding_dropout: float | int = 0.1
    attention_dropout: float | int = 0.1
    residual_dropout: float | int = 0.1
    classifier_dropout: float | int = 0.1
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-5
    lm_loss_weight: float | int = 0.5
    symmetric: bool = False
    lstm_size: int = 0
    packing: bool | None = None
    add_task_tokens: bool = True
    token_types: bool = True
    transform: str | None = None
    input_columns: dict[str, list[str]] | None = None
    use_cache: bool = True
    tie_word_embeddings: bool = True
    bos_token_id: int | None = None
    sep_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    pad_token_id: int | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        for offset, name in enumerate(("bos_token_id", "sep_token_id", "eos_token_id", "pad_token_id"), start=-4):
            if getattr(self, name) is None:
                setattr(self, name, self.vocab_size + offset)
        for name, values in _FIXED.items():
            if kwargs.pop(name, values[0]) not in values:
                raise ValueError(f"GPT-1 has no setting {name}: it is always {values[0]!r}.")
        if kwargs.get("n_inner") is None:  # GPT-2's feed-forward layer follows its n_embd
            follows = "n_embd" in kwargs and self.intermediate_size == type(self).intermediate_size
            kwargs["n_inner"] = 4 * kwargs["n_embd"] if follows else self.intermediate_size
        self.use_cache = self.use_cache and not self.lstm_size
        super().__post_init__(**kwargs)

    def validate_architecture(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be a multiple of num_attention_heads "
                f"({self.num_attention_heads})."
            )

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the model's code too. Every model saves its config through here."""
        save_code(MODEL_CODE, save_directory)
        self.auto_map: dict[str, str] = complete_auto_map(getattr(self, "auto_map", None))
        super().save_pretrained(save_directory, *args, **kwargs)

    @classmethod
    def get_config_dict(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        values, kwargs = super().get_config_dict(pretrained_model_name_or_path, **kwargs)
        if values.get("model_type") == "openai-gpt":
            values = {"model_type": cls.model_type, **translate_config(values)}
        elif values.get("model_type", cls.model_type) != cls.model_type:
            raise ValueError(f"{pretrained_model_name_or_path} is a {values['model_type']} model, not a GPT-1.")
        elif "hidden_size" in values:
            values = cls._upgrade(values)
        return values, kwargs

    @classmethod
    def _upgrade(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Make a config of an earlier format mean today what it meant then."""
        unheeded = {*_FIXED, *cls.attribute_map}  # format 1 saved GPT-2's names without heeding them
        values = {name: value for name, value in values.items() if name not in unheeded}
        if "add_task_tokens" in values:
            return values
        # A trained head goes on reading rows as it learned them. A language model has no head to mislead.
        if any(name.endswith(("Classification", "Choice", "Answering")) for name in values.get("architectures") or ()):
            return {"add_task_tokens": False, "token_types": False} | values
        return values | {"token_types": True}
