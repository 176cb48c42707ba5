"""Fine-tunes a head on a task with the stock `Trainer`, as the examples do, and scores every split."""

import json
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import DataCollatorForMultipleChoice, PreTrainedModel, Trainer, TrainingArguments, set_seed

from ..data.task_data import TaskData
from ..data.tasks import head_config
from ..model.heads import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from ..model.released import RELEASED_MODEL
from ..model.tokenizer import GPT1Tokenizer
from .arguments import FinetuningArguments
from .evaluation import length_order, score_split
from .metrics import load_metric
from .plots import plot_learning_curve
from .runs import Run, digest, digest_weights


def head_class(transform: str) -> type[PreTrainedModel]:
    return GPT1ForMultipleChoice if transform == "multiple_choice" else GPT1ForSequenceClassification


def task_trainer(
    model: PreTrainedModel, tokenizer: GPT1Tokenizer, args: TrainingArguments, metric: str | None, **datasets: Dataset
) -> Trainer:
    return Trainer(
        model,
        args,
        data_collator=DataCollatorForMultipleChoice(tokenizer) if isinstance(model, GPT1ForMultipleChoice) else None,
        processing_class=tokenizer,
        compute_metrics=load_metric(metric) if metric else None,
        **datasets,
    )


def finetune(data: TaskData, args: FinetuningArguments, start: str = RELEASED_MODEL, **config: Any) -> dict[str, Any]:
    """Train from the checkpoint `start`, or resume, and return what `all_results.json` then holds."""
    set_seed(args.seed)
    tokenizer = GPT1Tokenizer.from_pretrained(start, task_tokens=True)
    config = head_config(data.transform, data.labels) | config
    model = head_class(data.transform).from_pretrained(start, **config)
    tokenizer.model_max_length = model.config.max_position_embeddings
    splits = data.encode(tokenizer, tokenizer.model_max_length)

    args.adapt_to(splits["train"], data.metric, model.config.symmetric)
    validation = splits["validation"].select(length_order(splits["validation"]))
    trainer = task_trainer(model, tokenizer, args, data.metric, train_dataset=splits["train"], eval_dataset=validation)
    about = {"kind": "finetune", "base_model": start, "transform": data.transform, "metric": data.metric}
    inputs = {f"{split} data": _digest_rows(rows) for split, rows in splits.items()}
    inputs |= {"starting weights": digest_weights(model), "eval_strategy": args.eval_strategy, "eval_steps": args.eval_steps}
    run = Run(trainer, about | {"task": data.task, "dataset": data.dataset}, inputs)
    if run.results is not None:
        return run.results

    results = run.train() | {"train_samples": len(splits["train"])}
    folder = Path(str(args.output_dir))
    if args.should_save:
        plot_learning_curve(trainer.state.log_history, data.metric).savefig(folder / "learning_curve.png")
    for split, rows in splits.items():
        if split != "train":
            results |= score_split(trainer, data, split, rows, folder)
    return run.finish(results)


def _digest_rows(rows: Dataset) -> str:
    return digest(json.dumps([batch["input_ids"], batch.get("label")]).encode() for batch in rows.iter(1000))
