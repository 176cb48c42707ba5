"""Writes a language model or a classifier as transformers' `OPT`, which other engines know.

With `do_layer_norm_before=False`, an OPT block computes what a GPT-1 block does, and no norm follows the last.
"""

import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import OPTConfig, OPTForCausalLM, OPTForSequenceClassification
from transformers.utils import ModelOutput

from ..integration.models import GPT1ForCausalLM, GPT1ForSequenceClassification
from ..integration.tokenizer import GPT1Tokenizer
from .plain_tokenizer import write_plain_tokenizer

_OPT_CLASSES = {GPT1ForCausalLM: OPTForCausalLM, GPT1ForSequenceClassification: OPTForSequenceClassification}
_LAYER_NORM_EPS = 1e-5  # OPT has no setting for it.
_FIRST_POSITION = 2  # OPT skips the first rows of its position embeddings.

# Each key is a layer in one of our blocks, and its value is the same layer in OPT's.
_LAYER_NAMES = {
    "attention.out_proj": "self_attn.out_proj",
    "attention_norm": "self_attn_layer_norm",
    "mlp.up_proj": "fc1",
    "mlp.down_proj": "fc2",
    "mlp_norm": "final_layer_norm",
}


def check_fits_opt(model: Any, tokenizer: GPT1Tokenizer) -> None:
    """Raise, with the reason, unless OPT can give this model's logits."""
    config = model.config
    is_classifier = type(model) is GPT1ForSequenceClassification
    if type(model) not in _OPT_CLASSES:
        reason = f"it is written as a language model or a sequence classifier, and this is a {type(model).__name__}"
    elif config.layer_norm_eps != _LAYER_NORM_EPS:
        reason = f"OPT's layer_norm_eps is always {_LAYER_NORM_EPS}, and this model's is {config.layer_norm_eps}"
    elif is_classifier and config.symmetric:
        reason = "a similarity model reads both orders of a pair, and OPT reads one"
    elif is_classifier and tokenizer.pad_token in (tokenizer.eos_token, tokenizer.unk_token):
        reason = f"OPT would take a text's last {tokenizer.pad_token} for padding, and read the token before it"
    else:
        return
    raise ValueError(f"--format opt can't hold this model: {reason}. Use --format onnx.")


@torch.no_grad()
def write_opt_model(model: Any, tokenizer: GPT1Tokenizer, folder: Path) -> None:
    """Write a model that has passed `check_fits_opt`, and its tokenizer, into `folder`."""
    weights = _backbone_weights(model.model)
    if model.can_generate():
        weights["lm_head.weight"] = model.lm_head.weight
    else:
        weights.update(_classifier_weights(model))

    with torch.device("meta"):  # Random weights would only be replaced.
        opt = _OPT_CLASSES[type(model)](_opt_config(model, tokenizer))
    opt.load_state_dict(weights, assign=True)
    opt.tie_weights()
    if model.can_generate():
        opt.generation_config = model.generation_config
    opt.save_pretrained(folder)
    # safetensors leaves its file readable by its owner alone.
    shutil.copymode(folder / "config.json", folder / "model.safetensors")
    write_plain_tokenizer(tokenizer, folder, model.config.max_position_embeddings)


class SavedOpt(nn.Module):
    """Loads the export of `source` as transformers does, and takes the calls that an engine takes."""

    def __init__(self, source: Any, folder: Path) -> None:
        super().__init__()
        self.opt = _OPT_CLASSES[type(source)].from_pretrained(folder)
        self.config = source.config
        self.device = self.opt.device

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **torch_options: Any) -> ModelOutput:
        return self.opt(input_ids=input_ids, attention_mask=attention_mask, use_cache=False)


def _opt_config(model: Any, tokenizer: GPT1Tokenizer) -> OPTConfig:
    config = model.config
    head_settings = {}
    if not model.can_generate():
        head_settings = {
            "id2label": config.id2label,
            "label2id": {name: index for index, name in config.id2label.items()},
            "problem_type": config.problem_type,
            # The model card tells from these two which texts to show.
            "transform": config.transform,
            "input_columns": config.input_columns,
        }
    return OPTConfig(
        do_layer_norm_before=False,
        activation_function="gelu_new",  # This is the tanh approximation.
        vocab_size=config.vocab_size,
        hidden_size=config.hidden_size,
        num_hidden_layers=config.num_hidden_layers,
        num_attention_heads=config.num_attention_heads,
        ffn_dim=config.intermediate_size,
        max_position_embeddings=config.max_position_embeddings,
        dropout=config.residual_dropout,
        attention_dropout=config.attention_dropout,
        init_std=config.initializer_range,
        tie_word_embeddings=config.tie_word_embeddings,
        bos_token_id=config.bos_token_id,
        eos_token_id=config.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,  # The classifier reads the last token that is not this one.
        **head_settings,
    )


def _backbone_weights(backbone: Any) -> dict[str, Tensor]:
    weights = {
        "embed_tokens.weight": backbone.embed_tokens.weight,
        "embed_positions.weight": F.pad(backbone.embed_positions.weight, (0, 0, _FIRST_POSITION, 0)),
    }
    for index, block in enumerate(backbone.layers):
        for kind in ("weight", "bias"):
            for ours, theirs in _LAYER_NAMES.items():
                weights[f"layers.{index}.{theirs}.{kind}"] = block.get_parameter(f"{ours}.{kind}")
            thirds = block.get_parameter(f"attention.qkv_proj.{kind}").chunk(3)
            for name, third in zip(("q_proj", "k_proj", "v_proj"), thirds, strict=True):
                # safetensors refuses tensors that share their memory.
                weights[f"layers.{index}.self_attn.{name}.{kind}"] = third.clone()
    return {f"model.decoder.{name}": tensor for name, tensor in weights.items()}


def _classifier_weights(model: Any) -> dict[str, Tensor]:
    """Rewrite the last norm and the classifier, so that the classifier needs no bias.

    Together they compute `weight @ z + bias`, where the normalized state z sums to 0. The new norm gives `z + 1`.
    A number that is added to a whole row of `weight` meets only those ones, so each row's sum can be its bias.
    """
    norm = model.model.layers[-1].mlp_norm
    weight = model.classifier.weight * norm.weight
    bias = model.classifier(norm.bias)
    row_shifts = (bias - weight.sum(dim=1)) / model.config.hidden_size

    last_norm = f"model.decoder.layers.{model.config.num_hidden_layers - 1}.final_layer_norm"
    return {
        f"{last_norm}.weight": torch.ones_like(norm.weight),
        f"{last_norm}.bias": torch.ones_like(norm.bias),
        "score.weight": weight + row_shifts[:, None],
    }
