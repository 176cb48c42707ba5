"""GPT-1's hyperparameters."""

import os
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from .migration_gpt1 import migrate_config
from .saving_gpt1 import MODEL_CODE, SavesOwnCode, complete_auto_map, save_code

# The vocabulary ends with these tokens.
_TASK_TOKEN_SETTINGS = ("bos_token_id", "sep_token_id", "eos_token_id", "pad_token_id")
# GPT-2 has these settings. GPT-1 accepts them only with the values that describe it.
_FIXED_SETTINGS: dict[str, tuple[Any, ...]] = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
}


@strict
class GPT1Config(SavesOwnCode, PreTrainedConfig):
    """GPT-1's hyperparameters, with the paper's as defaults.

    Names that are not listed here mean what they do elsewhere in transformers.

    Args:
        vocab_size: The BPE vocabulary plus `<start>`, `<delim>`, `<extract>` and `<pad>`.
        max_position_embeddings: The context, which is also the length of a pre-training block.
        lm_loss_weight: The paper's λ, the weight of the auxiliary loss while a task head trains.
        symmetric: Classify a pair from the sum of its two orders: the similarity transformation.
        lstm_size: Above 0, the units of an LSTM layer that stands in for each block: the paper's baseline.
        packing: Whether the sequence and multiple-choice heads compute each token once, in one row, which
            hooks on the blocks then see. By default they do in training mode, and not in evaluation mode.
        add_task_tokens: The sequence and multiple-choice heads add `<start>` and `<extract>` to a row that
            lacks them. Without it, they read such a row's last token, as GPT-2's do.
        token_types: Add the embeddings of `token_type_ids`, which are ids of the vocabulary, as GPT-2 does.
        no_answer_at_start: The question-answering head gives `<start>` the score of `<extract>`, which has
            read the passage. Scripts take that position for "no answer".
        transform: The input transformation that a head was fine-tuned with.
        input_columns: The columns that a head was fine-tuned on, by role, so that `gpt1 predict` finds them.
        bos_token_id, sep_token_id, eos_token_id, pad_token_id: The ids of those four tokens. Unless given,
            they are the vocabulary's last four.
    """

    model_type = "gpt1"
    # GPT-2's names for the same settings work too.
    attribute_map = {
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "n_inner": "intermediate_size",
        "n_positions": "max_position_embeddings",
        "embd_pdrop": "embedding_dropout",
        "attn_pdrop": "attention_dropout",
        "resid_pdrop": "residual_dropout",
        "summary_first_dropout": "classifier_dropout",
        "layer_norm_epsilon": "layer_norm_eps",
    }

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
    no_answer_at_start: bool = True
    transform: str | None = None
    input_columns: dict[str, list[str]] | None = None
    use_cache: bool = True
    tie_word_embeddings: bool = True
    bos_token_id: int | None = None
    sep_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    pad_token_id: int | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        first_task_token = self.vocab_size - len(_TASK_TOKEN_SETTINGS)
        for token_id, name in enumerate(_TASK_TOKEN_SETTINGS, start=first_task_token):
            if getattr(self, name) is None:
                setattr(self, name, token_id)

        for name, accepted in _FIXED_SETTINGS.items():
            if name in kwargs and kwargs.pop(name) not in accepted:
                raise ValueError(f"GPT-1 has no setting {name}: it is always {accepted[0]!r}.")

        # As in GPT-2, the feed-forward layer is four times `n_embd` wide unless its width is given.
        if kwargs.get("n_inner") is None:
            kwargs["n_inner"] = self.intermediate_size
            if "n_embd" in kwargs and self.intermediate_size == type(self).intermediate_size:
                kwargs["n_inner"] = 4 * kwargs["n_embd"]

        if self.lstm_size:
            self.use_cache = False
        super().__post_init__(**kwargs)

    def validate_architecture(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be a multiple of num_attention_heads "
                f"({self.num_attention_heads})."
            )

    def check_fits_context(self, num_tokens: int) -> None:
        """Raise if a text of this length has positions that the model lacks."""
        if num_tokens > self.max_position_embeddings:
            raise ValueError(
                f"The text has reached {num_tokens} tokens, and the model's context holds "
                f"{self.max_position_embeddings}. "
                "Shorten it (truncation=True), or generate fewer new tokens."
            )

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
        gpt2_settings = {*_FIXED_SETTINGS, *cls.attribute_map}
        values = migrate_config(values, model_type=cls.model_type, gpt2_settings=gpt2_settings)
        model_type = values.get("model_type", cls.model_type)
        if model_type != cls.model_type:
            raise ValueError(f"{pretrained_model_name_or_path} is a {model_type} model, not a GPT-1.")
        return values, kwargs
