"""Keeps a command from giving figures for text that the model cannot read."""

import logging
from collections.abc import Iterable
from typing import Any

from ..integration.tokenizer import GPT1Tokenizer
from .encoders import bare_ids

logger = logging.getLogger(__name__)

_REPORTED_SHARE = 0.001
_MOST_TEXTS = 2000
_CHARACTERS_OF_A_TEXT = 1000


def check_readable(tokenizer: GPT1Tokenizer, texts: Iterable[Any], name: str) -> None:
    """Refuse texts that are mostly `<unk>`, and report a smaller share. An item may also be a list of choices."""
    rows = bare_ids(tokenizer, _sample(texts))
    unknown_id = tokenizer.unk_token_id
    check_unknown_share(sum(ids.count(unknown_id) for ids in rows) / max(1, sum(map(len, rows))), name)


def check_unknown_share(share: float, name: str) -> None:
    if share > 0.5:
        raise ValueError(
            f"The model cannot read {name}: {share:.0%} of the tokens are <unk>, for symbols outside its vocabulary. "
            "The released weights read English."
        )
    if share > _REPORTED_SHARE:
        logger.warning(f"{share:.1%} of the tokens of {name} are not in the vocabulary, and are read as <unk>.")


def _sample(texts: Iterable[Any]) -> list[str]:
    """Return the beginnings of evenly spaced texts, so that the check costs little however many there are."""
    sample = []
    step = 1
    for index, text in enumerate(texts):
        if index % step == 0:
            whole = text if isinstance(text, str) else " ".join(filter(None, text))
            sample.append(whole[:_CHARACTERS_OF_A_TEXT])
        if len(sample) == _MOST_TEXTS:
            sample = sample[::2]
            step *= 2
    return sample
