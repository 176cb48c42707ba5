"""Writes the language model as transformers' `OpenAIGPTLMHeadModel`, which loads without this package."""

import json
import shutil
from pathlib import Path

from tokenizers import Tokenizer
from torch import Tensor
from transformers import OpenAIGPTConfig, OpenAIGPTLMHeadModel, TokenizersBackend

from ..integration.migrations import CONFIG_NAMES, LINEAR_NAMES, NORM_NAMES
from ..integration.models import GPT1ForCausalLM
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.pretrained import load_config, load_tokenizer, load_weights
from ..model.tokenization_gpt1 import TASK_TOKENS

# Each key is a part of a weight's name in OpenAIGPT, and its value is the same part in ours.
_WEIGHT_NAMES = {
    "tokens_embed": "embed_tokens",
    "positions_embed": "embed_positions",
    "h": "layers",
    **LINEAR_NAMES,
    **NORM_NAMES,
}


def write_openai_model(checkpoint: str, folder: Path) -> list[str]:
    """Write a checkpoint's language model and tokenizer into `folder`, and return a list of what is lost."""
    config = load_config(checkpoint)
    tokenizer = load_tokenizer(checkpoint, task_tokens=False)
    if config.lstm_size or config.intermediate_size != 4 * config.hidden_size:
        raise ValueError(
            "OpenAIGPT is a Transformer whose intermediate_size is 4 * hidden_size, and this model is not."
        )

    # Tokens that a user added after the task tokens must keep their ids, so then the task tokens stay too.
    drops_task_tokens = _ends_with_task_tokens(tokenizer)
    vocab_size = len(tokenizer) - len(TASK_TOKENS) if drops_task_tokens else len(tokenizer)

    weights = _openai_weights(load_weights(GPT1ForCausalLM, checkpoint), vocab_size)
    settings = {theirs: getattr(config, ours) for theirs, ours in CONFIG_NAMES.items()}
    model = OpenAIGPTLMHeadModel(OpenAIGPTConfig(vocab_size=vocab_size, **settings))
    model.transformer.load_state_dict(weights)
    model.save_pretrained(folder)
    # safetensors leaves its file readable by its owner alone.
    shutil.copymode(folder / "config.json", folder / "model.safetensors")
    _plain_tokenizer(tokenizer, vocab_size, config.max_position_embeddings).save_pretrained(folder)

    lost = ["The key-value cache, SDPA and this package's speed."]
    if config.architectures and config.architectures[0] not in ("GPT1Model", "GPT1ForCausalLM"):
        lost.append("The task head and its label names: only the language model is written.")
    if drops_task_tokens:
        lost.append("<start>, <delim>, <extract> and <pad>, and with them padding and the framing of pairs.")
    else:
        lost.append("Padding, and the framing of pairs.")
    lost.append("The 2018 ids, if you load the tokenizer with OpenAIGPTTokenizer. AutoTokenizer keeps them.")
    return lost


def _ends_with_task_tokens(tokenizer: GPT1Tokenizer) -> bool:
    task_ids = tokenizer.convert_tokens_to_ids(list(TASK_TOKENS.values()))
    return min(task_ids) == len(tokenizer) - len(TASK_TOKENS)


def _openai_weights(model: GPT1ForCausalLM, vocab_size: int) -> dict[str, Tensor]:
    """Return the backbone's weights under OpenAIGPT's names and in its shapes."""
    weights = {}
    for name, tensor in model.model.state_dict().items():
        if name.endswith("_proj.weight"):
            tensor = tensor.T  # OpenAIGPT's `Conv1D` is a transposed `nn.Linear`.
        elif "embed_tokens" in name:
            tensor = tensor[:vocab_size]
        for theirs, ours in _WEIGHT_NAMES.items():
            name = name.replace(ours, theirs)
        weights[name] = tensor
    return weights


def _plain_tokenizer(tokenizer: GPT1Tokenizer, vocab_size: int, max_length: int) -> TokenizersBackend:
    """Return a generic tokenizer that gives the same ids, but adds no task tokens and no padding."""
    definition = json.loads(tokenizer.backend_tokenizer.to_str())
    definition.update(post_processor=None, padding=None, truncation=None)
    definition["added_tokens"] = [token for token in definition["added_tokens"] if token["id"] < vocab_size]
    return TokenizersBackend(
        tokenizer_object=Tokenizer.from_str(json.dumps(definition)),
        unk_token=tokenizer.unk_token,
        model_max_length=max_length,
    )
