"""GPT-1 (Radford et al. 2018) for Hugging Face transformers. Importing it registers it with the Auto classes."""

from typing import TYPE_CHECKING

from .support.imports import importing, on_first_use

with importing():
    import transformers

    from .integration.config import GPT1Config
    from .integration.migrations import register_weight_migrations
    from .integration.models import (
        RELEASED_MODEL,
        GPT1ForCausalLM,
        GPT1ForMultipleChoice,
        GPT1ForQuestionAnswering,
        GPT1ForSequenceClassification,
        GPT1ForTokenClassification,
        GPT1Model,
        GPT1PreTrainedModel,
    )
    from .integration.tokenizer import GPT1Tokenizer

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
    "ablate",
    "app",
    "convert",
    "demo",
    "evaluate",
    "explain",
    "export",
    "finetune",
    "generate",
    "perplexity",
    "predict",
    "pretrain",
    "reproduce",
    "surprisal",
    "train_tokenizer",
    "transfer",
    "upload",
    "zero_shot",
]

register_weight_migrations()
transformers.AutoConfig.register(GPT1Config.model_type, GPT1Config, exist_ok=True)
transformers.AutoTokenizer.register(GPT1Config, GPT1Tokenizer, exist_ok=True)
transformers.AutoModel.register(GPT1Config, GPT1Model, exist_ok=True)
transformers.AutoModelForCausalLM.register(GPT1Config, GPT1ForCausalLM, exist_ok=True)
transformers.AutoModelForSequenceClassification.register(GPT1Config, GPT1ForSequenceClassification, exist_ok=True)
transformers.AutoModelForMultipleChoice.register(GPT1Config, GPT1ForMultipleChoice, exist_ok=True)
transformers.AutoModelForTokenClassification.register(GPT1Config, GPT1ForTokenClassification, exist_ok=True)
transformers.AutoModelForQuestionAnswering.register(GPT1Config, GPT1ForQuestionAnswering, exist_ok=True)

# The subcommands' functions load on first use: they bring datasets, pandas and matplotlib with them.
_MODULES = {
    "ablate": "analysis.experiments",
    "app": "page.launching",
    "convert": "exporting.conversion",
    "demo": "tour",
    "evaluate": "inference.evaluation",
    "explain": "inference.explanation",
    "export": "exporting.export",
    "finetune": "training.finetuning.finetune",
    "generate": "inference.generation",
    "perplexity": "inference.perplexity",
    "predict": "inference.prediction",
    "pretrain": "training.pretraining.pretrain",
    "reproduce": "analysis.experiments",
    "surprisal": "inference.surprisal",
    "train_tokenizer": "training.pretraining.tokenizer_training",
    "transfer": "analysis.experiments",
    "upload": "hub.publishing",
    "zero_shot": "analysis.zero_shot",
}

# Type checkers and editors see the functions themselves, and no `__getattr__` that would allow any name.
if TYPE_CHECKING:
    from .analysis.experiments import ablate, reproduce, transfer
    from .analysis.zero_shot import zero_shot
    from .exporting.conversion import convert
    from .exporting.export import export
    from .hub.publishing import upload
    from .inference.evaluation import evaluate
    from .inference.explanation import explain
    from .inference.generation import generate
    from .inference.perplexity import perplexity
    from .inference.prediction import predict
    from .inference.surprisal import surprisal
    from .page.launching import app
    from .tour import demo
    from .training.finetuning.finetune import finetune
    from .training.pretraining.pretrain import pretrain
    from .training.pretraining.tokenizer_training import train_tokenizer
else:
    __getattr__ = on_first_use(__name__, _MODULES)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
