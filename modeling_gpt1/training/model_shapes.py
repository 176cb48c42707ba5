"""Reads and checks the config of a model that is to be pre-trained from scratch."""

import os
from pathlib import Path
from typing import Any

from ..integration.config import GPT1Config
from ..integration.tokenizer import GPT1Tokenizer
from ..model.tokenization_gpt1 import TASK_TOKENS
from ..support.files import read_json

_CONFIG_FOLDER = Path(__file__).parents[1] / "configs"
CONFIGS = {path.stem: path for path in sorted(_CONFIG_FOLDER.glob("*.json"))}

_SIZES = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "max_position_embeddings",
)
# A saved config.json may have these keys, although a new config does not.
_SAVED_KEYS = {"model_type", "auto_map", "num_labels", "_name_or_path"}


def new_config(config: str | os.PathLike[str], tokenizer: GPT1Tokenizer) -> GPT1Config:
    """Build the config of a new model, with the tokenizer's vocabulary.

    Args:
        config: A JSON file of `GPT1Config` settings, or one of `paper`, `small`, `lstm` and `small-lstm`.
    """
    path = CONFIGS.get(str(config), Path(config).expanduser())
    if not path.is_file():
        raise FileNotFoundError(f"The config {config} is neither a file nor one of {', '.join(CONFIGS)}.")
    settings = read_json(path)
    _check_settings(settings, path)

    result = GPT1Config(**(_vocabulary_settings(tokenizer) | settings))
    check_vocabulary(result, tokenizer)
    return result


def check_vocabulary(config: GPT1Config, tokenizer: GPT1Tokenizer) -> None:
    """Raise unless the config has room for the tokenizer's vocabulary, and has its special tokens."""
    if config.vocab_size < len(tokenizer):
        raise ValueError(
            f"The model's vocabulary does not fit the tokenizer: vocab_size is {config.vocab_size}, and the tokenizer "
            f"has {len(tokenizer)} tokens. Call model.resize_token_embeddings(len(tokenizer)), or use its tokenizer."
        )
    for name, expected in _vocabulary_settings(tokenizer).items():
        if name in ("vocab_size", "pad_token_id"):  # Padding is masked, so any token may stand for it.
            continue
        actual = getattr(config, name)
        accepted = actual if isinstance(actual, list) else [actual]  # Trainer may list several EOS tokens.
        if expected not in accepted:
            raise ValueError(
                f"The config's vocabulary does not fit the tokenizer: {name} is {actual} in the config "
                f"and {expected} in the tokenizer. Correct config.json, or use the matching tokenizer."
            )


def _vocabulary_settings(tokenizer: GPT1Tokenizer) -> dict[str, Any]:
    settings = {"vocab_size": len(tokenizer)}
    for token in TASK_TOKENS:
        settings[f"{token}_id"] = getattr(tokenizer, f"{token}_id")
    return settings


def _check_settings(settings: dict[str, Any], path: Path) -> None:
    known = GPT1Config().to_dict().keys() | _SAVED_KEYS
    unknown = sorted(settings.keys() - known)
    if unknown:
        raise ValueError(f"{path} has settings that GPT1Config does not know: {', '.join(unknown)}.")

    for name, value in settings.items():
        if name in _SIZES and isinstance(value, int) and value < 1:
            raise ValueError(f"{path}: {name} must be at least 1.")
        if name.endswith("dropout") and isinstance(value, int | float) and not 0 <= value < 1:
            raise ValueError(f"{path}: {name} must be 0 or more, and below 1.")
