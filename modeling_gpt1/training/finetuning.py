"""Fine-tunes a head on a task, as the examples do, and scores every split."""

import json
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import set_seed

from ..data.task_data import TaskData
from ..inference.evaluation import length_order, score_split, task_trainer
from ..model.tokenization_gpt1 import GPT1Tokenizer
from .arguments import FinetuningArguments
from .plots import plot_learning_curve
from .runs import Run, digest, digest_weights, hub_id
from .start import Start, check_vocabulary


def finetune(data: TaskData, args: FinetuningArguments, start: Start) -> dict[str, Any]:
    """Train, or resume, and return what `all_results.json` then holds."""
    set_seed(args.seed)
    tokenizer = GPT1Tokenizer.from_pretrained(start.model, task_tokens=True)
    model = start.load(data.transform, data.labels, input_columns=data.columns)
    check_vocabulary(model.config, tokenizer)
    tokenizer.model_max_length = model.config.max_position_embeddings
    splits = data.encode(tokenizer, tokenizer.model_max_length)

    args.adapt_to(splits["train"], data.metric, model.config.symmetric)
    validation = splits["validation"].select(length_order(splits["validation"]))
    trainer = task_trainer(model, tokenizer, args, data.metric, train_dataset=splits["train"], eval_dataset=validation)
    about = {"kind": "finetune", "base_model": None if start.from_scratch else hub_id(start.model)}
    about |= {"transform": data.transform, "metric": data.metric, "task": data.task, "dataset": data.dataset}
    inputs: dict[str, Any] = {f"{split} data": _digest_rows(rows) for split, rows in splits.items()}
    inputs |= {
        "starting weights": digest_weights(model),
        "eval_strategy": args.eval_strategy,
        "eval_steps": args.eval_steps,
    }
    inputs |= {"freeze_backbone": start.freeze_backbone, "from_scratch": start.from_scratch}
    if start.transfer_layers not in (None, model.config.num_hidden_layers):
        inputs["transfer_layers"] = start.transfer_layers
    run = Run(trainer, about, inputs)
    if run.results is not None:
        return run.results

    results = run.train() | {"train_samples": len(splits["train"]), "train_steps": trainer.state.global_step}
    folder = Path(args.output_dir)
    if args.should_save:
        plot_learning_curve(trainer.state.log_history, data.metric).savefig(folder / "learning_curve.png")
    for split, rows in splits.items():
        if split != "train":
            results |= score_split(trainer, data, split, rows, folder)
    return run.finish(results)


def _digest_rows(rows: Dataset) -> str:
    return digest(json.dumps([batch["input_ids"], batch.get("label")]).encode() for batch in rows.iter(1000))
