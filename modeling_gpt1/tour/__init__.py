"""A tour of the package, on a small bundled set of model-written, model-labelled sentences."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from transformers import pipeline

from ..inference.generation import generate
from ..loading.models import Model, as_checkpoint
from ..model.checkpoints_gpt1 import RELEASED_MODEL
from ..support.interface import PathLike, subcommand
from ..support.outputs import output_path
from ..training.finetuning import finetune

logger = logging.getLogger(__name__)

_NEW_TEXTS = ["Fry the mushrooms until they are golden.", "Our ferry leaves at dawn.", "Hail is likely this evening."]


@subcommand()
def demo(output_dir: PathLike | None = None, *, model: Model = RELEASED_MODEL) -> dict[str, Any]:
    """A tour in a few minutes: fine-tune on sentences about four topics, save, reload, predict and continue a prompt.

    It returns the run's `results`, the `predictions` of the reloaded model, and the generated `text`.

    Args:
        output_dir: keep the fine-tuned model here
        model: a folder or a Hub id
    """
    train, validation = (Path(__file__).with_name(f"{split}.csv") for split in ("train", "validation"))
    with tempfile.TemporaryDirectory() as scratch, as_checkpoint(model) as start:
        folder = output_path(scratch if output_dir is None else output_dir)
        logger.info("Fine-tuning on sentences about four topics, written and labelled by a model.")
        # No epoch is chosen by its score, so the held-out rows judge the model fairly.
        results = finetune(
            train, folder, validation_file=validation, model=start, eval_strategy="no", save_strategy="no"
        )
        answers = pipeline("text-classification", str(folder))(_NEW_TEXTS)
        text = generate("She opened the door and", model=start, max_new_tokens=40, seed=42)
    return {"results": results, "predictions": dict(zip(_NEW_TEXTS, answers, strict=True)), "text": text}
