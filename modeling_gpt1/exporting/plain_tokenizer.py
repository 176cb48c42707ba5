"""Saves our tokenizer as transformers' generic one, which gives the same ids with none of our code."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..integration.tokenizer import GPT1Tokenizer
from ..model.tokenization_gpt1 import OWN_TOKENS
from ..support.files import read_json, write_json


def write_plain_tokenizer(tokenizer: GPT1Tokenizer, folder: Path, context_length: int) -> None:
    """Write the tokenizer's files into `folder`."""
    with tempfile.TemporaryDirectory() as saved:
        tokenizer.save_pretrained(saved)
        for path in Path(saved).iterdir():
            if path.is_file() and path.suffix != ".py":
                shutil.copyfile(path, folder / path.name)

    settings = read_json(folder / "tokenizer_config.json")
    del settings["auto_map"]
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"  # Every release knows the generic class by this name.
    settings["model_input_names"] = tokenizer.model_input_names
    settings["model_max_length"] = min(tokenizer.model_max_length, context_length)
    settings["clean_up_tokenization_spaces"] = tokenizer.clean_up_tokenization_spaces

    if tokenizer.task_tokens and tokenizer.split_special_tokens is None:
        # A head's input may spell a task token, and that stays text.
        definition = read_json(folder / "tokenizer.json")
        _stop_matching_own_tokens(definition)
        write_json(folder / "tokenizer.json", definition)
        # transformers would match them again. Its setting against that would hide the user's special tokens too.
        if not any(token["special"] for token in definition["added_tokens"]):
            settings["split_special_tokens"] = True
    write_json(folder / "tokenizer_config.json", settings)


def _stop_matching_own_tokens(definition: dict[str, Any]) -> None:
    """Move the task tokens from the added tokens, which are looked for in a text, to the vocabulary."""
    added_tokens = definition["added_tokens"]
    # The user's tokens go there too, or `tokenizers` would number them anew.
    for token in added_tokens:
        definition["model"]["vocab"][token["content"]] = token["id"]
    definition["added_tokens"] = [token for token in added_tokens if token["content"] not in OWN_TOKENS]
