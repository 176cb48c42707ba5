"""GPT-1 (Radford et al. 2018) for Hugging Face transformers. Importing it registers it with the Auto classes."""

import transformers

from .model.auto_gpt1 import (
    GPT1Config,
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForSequenceClassification,
    GPT1Model,
    GPT1Tokenizer,
)
from .model.pretrained import GPT1PreTrainedModel
from .model.released import RELEASED_MODEL

__all__ = [
    "RELEASED_MODEL",
    "GPT1Config",
    "GPT1ForCausalLM",
    "GPT1ForMultipleChoice",
    "GPT1ForSequenceClassification",
    "GPT1Model",
    "GPT1PreTrainedModel",
    "GPT1Tokenizer",
]

transformers.AutoConfig.register(GPT1Config.model_type, GPT1Config, exist_ok=True)
transformers.AutoTokenizer.register(GPT1Config, GPT1Tokenizer, exist_ok=True)
transformers.AutoModel.register(GPT1Config, GPT1Model, exist_ok=True)
transformers.AutoModelForCausalLM.register(GPT1Config, GPT1ForCausalLM, exist_ok=True)
transformers.AutoModelForSequenceClassification.register(GPT1Config, GPT1ForSequenceClassification, exist_ok=True)
transformers.AutoModelForMultipleChoice.register(GPT1Config, GPT1ForMultipleChoice, exist_ok=True)
