"""Reads the 2018 checkpoint, and any other that transformers' `OpenAIGPT*` classes saved."""

from typing import Any

import torch
from transformers.core_model_loading import ConversionOps, Transpose, WeightConverter, WeightRenaming

RELEASED_MODEL = "openai-community/openai-gpt"
NUM_TASK_TOKENS = 4

# Theirs to ours.
CONFIG_NAMES = {
    "n_embd": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "embd_pdrop": "embedding_dropout",
    "attn_pdrop": "attention_dropout",
    "resid_pdrop": "residual_dropout",
    "summary_first_dropout": "classifier_dropout",
    "layer_norm_epsilon": "layer_norm_eps",
    "initializer_range": "initializer_range",
}
LINEAR_NAMES = {
    "attn.c_attn": "attention.qkv_proj",
    "attn.c_proj": "attention.out_proj",
    "mlp.c_fc": "mlp.up_proj",
    "mlp.c_proj": "mlp.down_proj",
}
NORM_NAMES = {"ln_1": "attention_norm", "ln_2": "mlp_norm"}


def translate_config(old: dict[str, Any]) -> dict[str, Any]:
    if old.get("afn", "gelu") != "gelu":
        raise ValueError(f"This checkpoint's activation is {old['afn']!r}, and GPT-1's is 'gelu'.")
    new = {ours: old[theirs] for theirs, ours in CONFIG_NAMES.items() if theirs in old}
    new |= {name: old[name] for name in ("id2label", "label2id", "problem_type") if name in old}
    return new | {"vocab_size": old["vocab_size"] + NUM_TASK_TOKENS, "intermediate_size": 4 * old["n_embd"]}


class AppendTaskTokens(ConversionOps):
    """Gives an embedding table rows for the task tokens, the same ones on every load."""

    def convert(
        self, input_dict: dict[str, Any], source_patterns: list[str], target_patterns: list[str], **kwargs: Any
    ) -> dict[str, Any]:
        ((table,),) = input_dict.values()
        if len(table) + NUM_TASK_TOKENS == kwargs["config"].vocab_size:
            generator = torch.Generator().manual_seed(0)
            noise = 0.02 * torch.randn(NUM_TASK_TOKENS, table.shape[1], generator=generator, device="cpu")
            # Near the mean, the language model finds them unlikely. Near zero, it would give them up to 2%.
            table = torch.cat([table, table.mean(dim=0) + noise.to(table)])
        return {target_patterns[0]: table}


def weight_conversions() -> list[WeightConverter | WeightRenaming]:
    """Their names all differ from ours but for `lm_head`, so our own checkpoints pass through unchanged."""
    return [
        WeightRenaming(r"^transformer\.", ""),
        WeightRenaming(r"^h\.", "layers."),
        WeightRenaming(r"^score\.", "classifier."),
        WeightRenaming(r"^multiple_choice_head\.summary\.", "choice_classifier."),
        WeightRenaming("positions_embed", "embed_positions"),
        *(WeightRenaming(theirs, ours) for theirs, ours in NORM_NAMES.items()),
        *(WeightRenaming(f"{theirs}.bias", f"{ours}.bias") for theirs, ours in LINEAR_NAMES.items()),
        # They store a matrix as (in, out).
        *(WeightConverter(f"{old}.weight", f"{new}.weight", [Transpose()]) for old, new in LINEAR_NAMES.items()),
        WeightConverter("tokens_embed.weight", "embed_tokens.weight", [AppendTaskTokens()]),
        WeightConverter("lm_head.weight", "lm_head.weight", [AppendTaskTokens()]),
    ]
