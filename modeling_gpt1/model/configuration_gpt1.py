"""GPT-1's hyperparameters."""

from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

# The vocabulary ends with these tokens.
_TASK_TOKEN_SETTINGS = ("bos_token_id", "sep_token_id", "eos_token_id", "pad_token_id")
# GPT-2 has these settings. GPT-1 accepts them only with the values that describe it.
FIXED_SETTINGS: dict[str, tuple[Any, ...]] = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
}


@strict
class GPT1Config(PreTrainedConfig):
    """GPT-1's hyperparameters, with the paper's as defaults."""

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

    vocab_size: int = 40482  # The last four are `<start>`, `<delim>`, `<extract>` and `<pad>`.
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
    lm_loss_weight: float | int = 0.5  # The paper's λ, the weight of the auxiliary loss.
    symmetric: bool = False  # Classify a pair from the sum of its two orders.
    lstm_size: int = 0  # Above 0, an LSTM of this width replaces each block.
    packing: bool | None = None  # Only the package's classes pack a batch. It changes no result.
    add_task_tokens: bool = True  # Without it, a head reads an unframed row's last token, as GPT-2's does.
    token_types: bool = True  # Add the embeddings of `token_type_ids`.
    no_answer_at_start: bool = True  # See `GPT1ForQuestionAnswering`.
    transform: str | None = None  # This and the next two record what a head was fine-tuned on.
    cue: str | None = None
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

        for name, accepted in FIXED_SETTINGS.items():
            if name in kwargs and kwargs.pop(name) not in accepted:
                raise ValueError(f"GPT-1 has no setting {name}: it is always {accepted[0]!r}.")

        # As in GPT-2, the feed-forward layer is four times `n_embd` wide unless its width is given.
        if kwargs.get("n_inner") is None:
            kwargs["n_inner"] = self.intermediate_size
            if "n_embd" in kwargs and self.intermediate_size == type(self).intermediate_size:
                kwargs["n_inner"] = 4 * kwargs["n_embd"]

        self.use_cache = self.use_cache and not self.lstm_size
        super().__post_init__(**kwargs)

    def validate_architecture(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"hidden_size ({self.hidden_size}) must be a multiple of num_attention_heads.")

    def in_vocabulary(self, token_id: int | list[int] | None) -> list[int]:
        """List a setting's token ids, without those that resizing has removed."""
        ids = token_id if isinstance(token_id, list) else [token_id]
        return [each for each in ids if each is not None and each < self.vocab_size]

    @property
    def expects_frame(self) -> bool:
        """Whether a head reads `<start> text <extract>`. One from `finetune` adds neither, but may expect both."""
        has_task_tokens = bool(self.in_vocabulary(self.bos_token_id) and self.in_vocabulary(self.eos_token_id))
        return has_task_tokens and (self.add_task_tokens or (self.transform is not None and not self.cue))

    def check_fits_context(self, num_tokens: int) -> None:
        """Raise if a text of this length has positions that the model lacks."""
        if num_tokens > self.max_position_embeddings:
            raise ValueError(
                f"The text has reached {num_tokens} tokens, and the model's context holds "
                f"{self.max_position_embeddings}. Shorten it (truncation=True), or generate fewer new tokens."
            )
