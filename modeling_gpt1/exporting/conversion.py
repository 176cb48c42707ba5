"""Converts between our checkpoints and those of transformers' `OpenAIGPT*` classes."""

import json
import shutil
from pathlib import Path

from tokenizers import Tokenizer
from transformers import OpenAIGPTConfig, OpenAIGPTLMHeadModel, PreTrainedConfig, TokenizersBackend

from ..loading.models import load_config, load_tokenizer, load_weights, locate
from ..model import architecture_gpt1
from ..model.architecture_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice
from ..model.checkpoints_gpt1 import CONFIG_NAMES, HEAD_NAMES, LINEAR_NAMES, NORM_NAMES, RELEASED_MODEL
from ..model.tokenization_gpt1 import TASK_TOKENS
from ..support.interface import PathLike, subcommand
from ..support.outputs import claim

_EMBEDDING_NAMES = {"embed_tokens": "tokens_embed", "embed_positions": "positions_embed"}


@subcommand()
def convert(model: PathLike = RELEASED_MODEL, *, output_dir: PathLike, tokenizer: PathLike | None = None) -> list[str]:
    """Write the 2018 checkpoint, or one that an OpenAIGPT class saved, in this package's format.

    It returns notes on what has changed.

    Args:
        model: a folder or a Hub id
        output_dir: a new or empty folder
        tokenizer: default: that of --model
    """
    source, vocabulary = locate(model), locate(tokenizer, "--tokenizer") if tokenizer else None
    with claim(output_dir, is_writer=True) as folder:
        folder.check_empty()
        return _convert(source, folder.path, vocabulary)


def _convert(source: str, folder: Path, vocabulary: str | None) -> list[str]:
    old, _ = PreTrainedConfig.get_config_dict(source)
    if old.get("model_type") != "openai-gpt":
        raise ValueError(f"{source} is a {old.get('model_type')} model. This converts openai-gpt ones.")
    head = getattr(architecture_gpt1, HEAD_NAMES.get((old.get("architectures") or [""])[0], "GPT1ForCausalLM"))
    if head is GPT1ForMultipleChoice and old.get("summary_activation"):
        raise ValueError(
            f"{source} has the summary_activation {old['summary_activation']!r}, and GPT-1's head has none."
        )
    try:
        tokenizer = load_tokenizer(vocabulary or source)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} Name the model's tokenizer with --tokenizer.") from error
    model = load_weights(head, source, new_head=True)
    if len(tokenizer) > model.config.vocab_size:
        raise ValueError(
            f"The tokenizer has more tokens than the {old['vocab_size']:,} that {source} has embeddings for."
        )

    # Their tokenizer may hold a task token already, which then needs no new row, or have its own for that role.
    model.resize_token_embeddings(len(tokenizer))
    for config in filter(None, (model.config, getattr(model, "generation_config", None))):
        for name in TASK_TOKENS:
            if hasattr(config, f"{name}_id"):
                setattr(config, f"{name}_id", getattr(tokenizer, f"{name}_id"))
    tokenizer.model_max_length = model.config.max_position_embeddings
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    notes = ["The same ids give the same outputs. A text's ids are now those of 2018, as in pre-training."]
    if head is not GPT1ForCausalLM:
        notes.append(
            "The head still reads a row's last token, so the tokenizer frames no single text. "
            "It does frame pairs. Check your validation score."
        )
    return notes


def write_openai(source: str, folder: Path) -> list[str]:
    """Write a language model that transformers loads with no code of ours. Return what is lost."""
    config, tokenizer = load_config(source), load_tokenizer(source, task_tokens=False)
    if config.lstm_size or config.intermediate_size != 4 * config.hidden_size:
        raise ValueError(
            "OpenAIGPT is a Transformer whose intermediate_size is 4 * hidden_size, and this model is not."
        )
    lost = ["The key-value cache, SDPA and this package's speed."]
    if config.architectures and config.architectures[0] not in ("GPT1Model", "GPT1ForCausalLM"):
        lost.append("The task head and its label names: only the language model is written.")

    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {
        "post_processor": None,
        "padding": None,
        "truncation": None,
    }
    size = len(tokenizer) - len(TASK_TOKENS)
    if sorted(tokenizer.convert_tokens_to_ids(list(TASK_TOKENS.values()))) == list(range(size, len(tokenizer))):
        rules["added_tokens"] = [token for token in rules["added_tokens"] if token["id"] < size]
        lost.append("<start>, <delim>, <extract> and <pad>, and with them padding and the framing of pairs.")
    else:  # other tokens follow them, and must keep their ids
        size = len(tokenizer)
        lost.append("Padding, and the framing of pairs.")

    names = _EMBEDDING_NAMES | {"layers": "h"} | {ours: theirs for theirs, ours in (LINEAR_NAMES | NORM_NAMES).items()}
    weights = {}
    for name, tensor in load_weights(GPT1ForCausalLM, source).model.state_dict().items():
        tensor = tensor.T if name.endswith("_proj.weight") else tensor[:size] if "embed_tokens" in name else tensor
        for ours, theirs in names.items():
            name = name.replace(ours, theirs)
        weights[name] = tensor
    model = OpenAIGPTLMHeadModel(
        OpenAIGPTConfig(vocab_size=size, **{theirs: getattr(config, ours) for theirs, ours in CONFIG_NAMES.items()})
    )
    model.transformer.load_state_dict(weights)
    model.save_pretrained(folder)
    shutil.copymode(folder / "config.json", folder / "model.safetensors")  # which safetensors makes private
    TokenizersBackend(
        tokenizer_object=Tokenizer.from_str(json.dumps(rules)),
        unk_token=tokenizer.unk_token,
        model_max_length=config.max_position_embeddings,
    ).save_pretrained(folder)
    return [*lost, "The 2018 ids, if you load the tokenizer with OpenAIGPTTokenizer. AutoTokenizer keeps them."]
