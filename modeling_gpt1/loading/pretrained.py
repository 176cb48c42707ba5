"""Calls `from_pretrained` for a config, a tokenizer or weights, and says plainly what is wrong."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from ..integration.config import GPT1Config
from ..integration.tokenizer import GPT1Tokenizer
from ..support.quiet import no_warnings_from
from .damage import naming_damage

logger = logging.getLogger(__name__)

# A checkpoint may have another head than the model that reads it, so these weights may go unused.
_HEAD_WEIGHTS = ("classifier.", "qa_outputs.", "lm_head.")
_MOST_LISTED_WEIGHTS = 5


def load_config(checkpoint: str, **overrides: Any) -> GPT1Config:
    """Load the config of a folder or a Hub id."""
    if Path(checkpoint).is_dir() and not Path(checkpoint, "config.json").exists():
        raise FileNotFoundError(f"{checkpoint} has no config.json. Name a finished run or a checkpoint.")
    with naming_damage(checkpoint):
        return GPT1Config.from_pretrained(checkpoint, **overrides)


def load_tokenizer(checkpoint: str, **overrides: Any) -> GPT1Tokenizer:
    """Load the tokenizer of a folder or a Hub id. Raise `FileNotFoundError` if it has none."""
    try:
        with naming_damage(checkpoint):
            return GPT1Tokenizer.from_pretrained(checkpoint, **overrides)
    except OSError as error:
        # transformers hides the tokenizer's error, which names the missing files, behind a general one.
        general_error = error.__cause__ or error
        if isinstance(general_error.__context__, FileNotFoundError):
            raise general_error.__context__ from None
        raise error from None


def has_tokenizer(checkpoint: str) -> bool:
    """Tell whether a folder or a Hub id has a tokenizer's files."""
    try:
        load_tokenizer(checkpoint)
    except FileNotFoundError:
        return False
    return True


def load_weights(
    model_class: Any,
    checkpoint: str,
    new_head: bool = False,
    config: GPT1Config | None = None,
    **options: Any,
) -> PreTrainedModel:
    """Load a model, and refuse a checkpoint that lacks some of its weights.

    Args:
        new_head: Allow the task head's weights to be missing, or of another shape.
        config: It replaces the checkpoint's.
        options: Further keywords of `from_pretrained`.
    """
    if config is None:
        config = load_config(checkpoint)
    # `_check_report` takes the place of the table that transformers logs.
    with naming_damage(checkpoint), no_warnings_from("transformers.modeling_utils"):
        model, report = model_class.from_pretrained(
            checkpoint, config=config, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    _check_report(report, checkpoint, new_head)
    return model


def _check_report(report: dict[str, Any], checkpoint: str, new_head: bool) -> None:
    """Raise for weights that would start at random, and warn of weights that go unused."""
    mismatched = {name for name, *_shapes in report["mismatched_keys"]}
    missing = set(report["missing_keys"])
    in_head = {name for name in missing | mismatched if name.startswith("classifier.")}

    if in_head and not new_head:
        raise ValueError(f"{checkpoint} lacks the weights of the head that its config.json describes.")
    if mismatched - in_head:
        name = min(mismatched - in_head)
        raise ValueError(f"{checkpoint}: the shape of {name} is not the one that config.json describes.")
    if lacking := missing - in_head:
        raise ValueError(f"{checkpoint} lacks {len(lacking)} weight(s) that its config describes: {_list(lacking)}.")

    unused = sorted(name for name in report["unexpected_keys"] if not name.startswith(_HEAD_WEIGHTS))
    if unused:
        logger.warning(f"{checkpoint} has {len(unused)} weight(s) that this model does not use: {_list(unused)}.")


def _list(names: Collection[str]) -> str:
    listed = ", ".join(sorted(names)[:_MOST_LISTED_WEIGHTS])
    return f"{listed}, ..." if len(names) > _MOST_LISTED_WEIGHTS else listed
