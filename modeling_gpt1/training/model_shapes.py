"""The shapes that pre-training can start from."""

import os
from pathlib import Path

from ..model.configuration_gpt1 import GPT1Config
from ..model.tokenization_gpt1 import TASK_TOKENS, GPT1Tokenizer
from ..support.files import read_json

CONFIGS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "configs").glob("*.json"))}
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "max_position_embeddings")
_SAVED_KEYS = {"model_type", "auto_map", "num_labels", "_name_or_path"}  # valid, though no new config has them


def new_config(config: str | os.PathLike[str], tokenizer: GPT1Tokenizer) -> GPT1Config:
    """Read a JSON file, or the shipped `paper`, `small`, `lstm` or `small-lstm`. The vocabulary is the tokenizer's."""
    path = CONFIGS.get(str(config), Path(config).expanduser())
    if not path.is_file():
        raise FileNotFoundError(f"The config {config} is neither a file nor one of {', '.join(CONFIGS)}.")
    values = read_json(path)
    if unknown := sorted(values.keys() - GPT1Config().to_dict().keys() - _SAVED_KEYS):
        raise ValueError(f"{path} has settings that GPT1Config does not know: {', '.join(unknown)}.")
    if senseless := [name for name in _SIZES if isinstance(values.get(name), int) and values[name] < 1]:
        raise ValueError(f"{path}: {senseless[0]} must be at least 1.")
    rates = {name: rate for name, rate in values.items() if name.endswith("dropout") and isinstance(rate, int | float)}
    if senseless := [name for name, rate in rates.items() if not 0 <= rate < 1]:
        raise ValueError(f"{path}: {senseless[0]} must be 0 or more, and below 1.")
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
