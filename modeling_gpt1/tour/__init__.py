"""`demo` tours the package on a small bundled set of model-written, model-labelled sentences."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from transformers import pipeline

from ..inference.generation import generate
from ..integration.models import RELEASED_MODEL
from ..loading.models import Model, as_checkpoint
from ..support.interface import PathLike, subcommand
from ..support.outputs import output_path
from ..training.finetuning.finetune import finetune

logger = logging.getLogger(__name__)

_TRAIN_FILE = Path(__file__).with_name("train.csv")
_VALIDATION_FILE = Path(__file__).with_name("validation.csv")
_NEW_TEXTS = [
    "Fry the mushrooms until they are golden.",
    "Our ferry leaves at dawn.",
    "Hail is likely this evening.",
]
_PROMPT = "She opened the door and"


@subcommand()
def demo(output_dir: PathLike | None = None, *, model: Model = RELEASED_MODEL) -> dict[str, Any]:
    """Try the package in a few minutes: fine-tune a topic classifier, predict, and continue a prompt.

    It returns the run's `results`, the `predictions` of the saved model, and the generated `text`.

    Args:
        output_dir: a folder to keep the fine-tuned model in; default: it is not kept
        model: the pre-trained model: a folder or a Hub id
    """
    with tempfile.TemporaryDirectory() as scratch, as_checkpoint(model) as pretrained:
        folder = output_path(scratch if output_dir is None else output_dir)

        logger.info("Fine-tuning on sentences about four topics, written and labelled by a model.")
        results = finetune(
            _TRAIN_FILE,
            folder,
            validation_file=_VALIDATION_FILE,
            model=pretrained,
            # No epoch is chosen by its score, so the validation rows judge the model fairly.
            eval_strategy="no",
            save_strategy="no",
        )

        classifier = pipeline("text-classification", str(folder))
        predictions = dict(zip(_NEW_TEXTS, classifier(_NEW_TEXTS), strict=True))

        text = generate(_PROMPT, model=pretrained, max_new_tokens=40, seed=42)
    return {"results": results, "predictions": predictions, "text": text}
