"""Frames a single text so that the language model is about to sum it up: a newline, the text, and a cue."""

import json

from tokenizers import Tokenizer
from tokenizers.models import BPE

from ...integration.tokenizer import GPT1Tokenizer

CUE = 'in one word : "'


def set_cue(tokenizer: GPT1Tokenizer, cue: str | None) -> None:
    """Make the tokenizer frame a text with this cue or, without one, with the paper's task tokens.

    The frame goes into tokenizer.json, so `pipeline` and every export add it too.
    """
    if tokenizer.init_kwargs.pop("keeps_both_ends", False):  # An earlier run has left its cue.
        tokenizer.task_tokens = False
        tokenizer.task_tokens = True
    if cue is None:
        return
    tokenizer.init_kwargs["keeps_both_ends"] = True

    # `TemplateProcessing` would read the cue's colon as a token type, so the template is edited as JSON.
    holder = Tokenizer(BPE())
    holder.post_processor = tokenizer.backend_tokenizer.post_processor
    definition = json.loads(holder.to_str())
    frame = definition["post_processor"]

    def pieces(ids: list[int]) -> list[dict]:
        known_ids = [token_id for token_id in ids if token_id != tokenizer.unk_token_id]
        tokens = tokenizer.convert_ids_to_tokens(known_ids)
        for token, token_id in zip(tokens, known_ids, strict=True):
            frame["special_tokens"][token] = {"id": token, "ids": [token_id], "tokens": [token]}
        return [{"SpecialToken": {"id": token, "type_id": 0}} for token in tokens]

    before = pieces([tokenizer.newline_token_id])  # In the pre-training text, it comes before each paragraph.
    after = pieces(tokenizer.encode(cue, add_special_tokens=False))
    frame["single"] = [*before, {"Sequence": {"id": "A", "type_id": 0}}, *after]
    tokenizer.backend_tokenizer.post_processor = Tokenizer.from_str(json.dumps(definition)).post_processor
