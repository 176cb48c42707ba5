"""`convert` turns a checkpoint of transformers' `OpenAIGPT` classes into one of this package."""

from typing import Any

from transformers import PreTrainedConfig, PreTrainedModel

from ..integration.migrations import HEAD_NAMES
from ..integration.models import RELEASED_MODEL, GPT1ForCausalLM, GPT1ForMultipleChoice, find_model_class
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.names import locate
from ..loading.pretrained import load_tokenizer, load_weights
from ..model.tokenization_gpt1 import TASK_TOKENS
from ..support.interface import PathLike, subcommand
from ..support.outputs import claim


@subcommand()
def convert(
    model: PathLike = RELEASED_MODEL,
    *,
    output_dir: PathLike,
    tokenizer: PathLike | None = None,
) -> list[str]:
    """Convert the 2018 checkpoint, or one that an OpenAIGPT class saved, to this package's format.

    It returns notes on what has changed.

    Args:
        model: the OpenAIGPT checkpoint: a folder or a Hub id
        output_dir: a new or empty folder for the converted checkpoint
        tokenizer: a folder or a Hub id with the model's tokenizer; default: --model
    """
    checkpoint = locate(model)
    tokenizer_source = locate(tokenizer, "--tokenizer") if tokenizer else checkpoint

    with claim(output_dir, is_writer=True) as folder:
        folder.check_empty()
        openai_config, _ = PreTrainedConfig.get_config_dict(checkpoint)
        model_class = _matching_class(openai_config, checkpoint)
        new_tokenizer = _load_tokenizer(tokenizer_source)
        new_model = load_weights(model_class, checkpoint, new_head=True)  # Loading renames the weights.
        if len(new_tokenizer) > new_model.config.vocab_size:
            raise ValueError(
                f"The tokenizer has more tokens than the {openai_config['vocab_size']:,} "
                f"that {checkpoint} has embeddings for. Name the model's own tokenizer with --tokenizer."
            )
        _align(new_model, new_tokenizer)
        new_model.save_pretrained(folder.path)
        new_tokenizer.save_pretrained(folder.path)

    notes = ["The same ids give the same outputs. Texts are now tokenized as in the 2018 pre-training."]
    if model_class is not GPT1ForCausalLM:
        notes.append(
            "The head still reads a row's last token, so a single text gets no task tokens. "
            "A pair does get them. Check your validation score."
        )
    return notes


def _matching_class(openai_config: dict[str, Any], checkpoint: str) -> Any:
    """Return our model class with the same head as an OpenAIGPT checkpoint."""
    model_type = openai_config.get("model_type")
    if model_type != "openai-gpt":
        raise ValueError(f"{checkpoint} is a {model_type} model. Only openai-gpt models can be converted.")

    architectures = openai_config.get("architectures") or [""]
    model_class = find_model_class(HEAD_NAMES.get(architectures[0], "GPT1ForCausalLM"))
    activation = openai_config.get("summary_activation")
    if model_class is GPT1ForMultipleChoice and activation:
        raise ValueError(f"{checkpoint} has the summary_activation {activation!r}, and GPT-1's head has none.")
    return model_class


def _load_tokenizer(source: str) -> GPT1Tokenizer:
    try:
        return load_tokenizer(source)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} Name the model's tokenizer with --tokenizer.") from error


def _align(model: PreTrainedModel, tokenizer: GPT1Tokenizer) -> None:
    """Make the model and the tokenizer agree on the vocabulary, special tokens and context length."""
    # Loading gave the model a row for each task token, but the tokenizer may have had some of them already.
    model.resize_token_embeddings(len(tokenizer))

    configs = [model.config]
    if model.can_generate():
        configs.append(model.generation_config)
    for config in configs:
        for role in TASK_TOKENS:
            setting = f"{role}_id"
            if hasattr(config, setting):
                setattr(config, setting, getattr(tokenizer, setting))

    tokenizer.model_max_length = model.config.max_position_embeddings
