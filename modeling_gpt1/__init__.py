"""GPT-1 (Radford et al. 2018) for Hugging Face transformers. Importing it registers it with the Auto classes."""

import transformers

from .model.architecture_gpt1 import (
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForSequenceClassification,
    GPT1ForTokenClassification,
    GPT1Model,
    GPT1PreTrainedModel,
)
from .model.checkpoints_gpt1 import RELEASED_MODEL
from .model.configuration_gpt1 import GPT1Config
from .model.tokenization_gpt1 import GPT1Tokenizer

__all__ = [
    "RELEASED_MODEL",
    "GPT1Config",
    "GPT1ForCausalLM",
    "GPT1ForMultipleChoice",
    "GPT1ForQuestionAnswering",
    "GPT1ForSequenceClassification",
    "GPT1ForTokenClassification",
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
transformers.AutoModelForTokenClassification.register(GPT1Config, GPT1ForTokenClassification, exist_ok=True)
transformers.AutoModelForQuestionAnswering.register(GPT1Config, GPT1ForQuestionAnswering, exist_ok=True)
