"""Where a checkpoint's `auto_map` points. transformers fetches this file's imports with it: all of the model."""

from .backbone import GPT1Model
from .causal_lm import GPT1ForCausalLM
from .config import GPT1Config
from .heads import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from .tokenizer import GPT1Tokenizer

__all__ = [
    "GPT1Config",
    "GPT1ForCausalLM",
    "GPT1ForMultipleChoice",
    "GPT1ForSequenceClassification",
    "GPT1Model",
    "GPT1Tokenizer",
]
