"""Starts the task tokens as words that the model knows.

Pre-training never shows the model `<start>`, `<delim>` or `<extract>`, and a few hundred updates hardly move their
embeddings. Left as noise, they give a slow start to a task that compares texts.
"""

import torch
from transformers import PreTrainedModel

from ...integration.tokenizer import GPT1Tokenizer
from ...model.tokenization_gpt1 import END_OF_WORD

# In the pre-training text, a newline comes before each paragraph.
_BEFORE_A_TEXT = "\n"
# After this word the model is about to judge what it has read, as in the paper's zero-shot heuristic for sentiment.
_AFTER_THE_TEXTS = "very"
# An exact copy would not do: a head that gets `inputs_embeds` tells the task tokens by their embeddings.
_SHARE_OF_WORD = 0.9


@torch.no_grad()
def start_as_words(model: PreTrainedModel, tokenizer: GPT1Tokenizer) -> None:
    """Move each task token's embedding to that of its word, if the vocabulary has the word."""
    words = {
        tokenizer.bos_token_id: _BEFORE_A_TEXT,
        tokenizer.sep_token_id: _BEFORE_A_TEXT,
        tokenizer.eos_token_id: _AFTER_THE_TEXTS,
    }
    vocabulary = tokenizer.get_vocab()
    embeddings = model.get_input_embeddings().weight
    for token_id, word in words.items():
        word_id = vocabulary.get(word + END_OF_WORD)
        if word_id is not None:
            embeddings[token_id].lerp_(embeddings[word_id], _SHARE_OF_WORD)
