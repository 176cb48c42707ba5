"""Untrained task heads, saved as a user's own script would save them."""

import torch

from modeling_gpt1 import GPT1ForSequenceClassification, GPT1Tokenizer


def make_head(base, tokenizer_options=None, **config):
    """Return a (model, tokenizer) pair. By default the tokenizer frames a text as the paper does."""
    if tokenizer_options is None:
        tokenizer_options = {"task_tokens": True}
    torch.manual_seed(0)
    model = GPT1ForSequenceClassification.from_pretrained(base, **config)
    return model, GPT1Tokenizer.from_pretrained(base, **tokenizer_options)


def save_head(base, folder, tokenizer_options=None, **config):
    for part in make_head(base, tokenizer_options, **config):
        part.save_pretrained(folder)
    return folder
