"""A tour in a few minutes: continue a prompt, fine-tune on a small bundled set, save, reload and predict."""

import tempfile
from collections import Counter
from pathlib import Path

from transformers import pipeline

from ..data.tables.columns import ColumnOptions
from ..data.tables.labelled import load_user_data
from ..data.tables.readers import TableOptions
from ..training.arguments import FinetuningArguments
from ..training.finetuning import finetune
from ..training.start import Start
from . import generate
from .common import Parser, keep_freed_memory, local_path

_DATA = Path(__file__).parents[1] / "demo"
_NEW_TEXTS = ["Fry the mushrooms until they are golden.", "Our ferry leaves at dawn.", "Hail is likely this evening."]


def run(argv: list[str]) -> None:
    parser = Parser("demo", __doc__)
    parser.add_model()
    parser.add_argument("--output_dir", type=local_path, help="keep the fine-tuned model here")
    (flags,) = parser.parse(argv)
    keep_freed_memory()

    print("1. Continuing a prompt\n")
    generate.run(["She opened the door and", "--model", flags.model, "--max_new_tokens", "40", "--seed", "42"])

    print("\n2. Fine-tuning on sentences about four topics, written and labelled by a model\n", flush=True)
    files = {split: str(_DATA / f"{split}.csv") for split in ("train", "validation")}
    data = load_user_data("classification", files, TableOptions(), ColumnOptions(), seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = str(flags.output_dir or scratch)
        # Small batches, for enough updates. No epoch is chosen by its score, so the held-out rows stay held out.
        args = FinetuningArguments(folder, total_batch_size=8, eval_strategy="no", save_strategy="no")
        results = finetune(data, args, Start(flags.model))
        held_out = list(data.splits["validation"]["label"])
        majority = held_out.count(Counter(data.splits["train"]["label"]).most_common(1)[0][0]) / len(held_out)
        print(
            f"\nHeld-out accuracy {results['eval_accuracy']:.1%} of {len(held_out)}, majority baseline {majority:.1%}"
        )

        print("\n3. Reloading the saved model with pipeline()\n", flush=True)
        for text, result in zip(_NEW_TEXTS, pipeline("text-classification", folder)(_NEW_TEXTS), strict=True):
            print(f"{result['label']:<8} {result['score']:.2f}  {text}")
