"""One fine-tuning run, as the examples do it, and the scores of the model that it saves."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset, DatasetDict
from transformers import set_seed

from ..data.task_data import TaskData
from ..data.transformations import ONE_CLASS, SCORES
from ..inference.evaluation import score_head
from ..inference.head import Head, length_order
from ..loading.models import load_tokenizer, load_weights
from ..metrics.results import RESULTS, files_of, problem_of
from ..metrics.tfidf import compare_with_tfidf
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..runs.migrations import Rules, rules_of
from ..runs.records import Record, digest, digest_weights, hub_id, run_to_follow, saved_run, setups
from ..support.interface import refuse
from ..support.outputs import RUN_RECORD, claim
from .argument_checks import check_metric, make_arguments
from .arguments import FinetuningArguments
from .calibration import calibrate
from .callbacks import Patience, PreferLater
from .devices import sharder
from .head_fitting import fit_head
from .head_trainer import HeadTrainer, balanced_weights
from .initial_model import InitialModel
from .model_shapes import check_vocabulary
from .plots import plot_learning_curve
from .recipes import Recipe, Steps, choose_steps, recipe_settings
from .runs import CURVE, Run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskRun:
    """All that decides a run but its folder. `finetune` explains the fields.

    Args:
        training: The `FinetuningArguments` that the user gave.
        inputs: The files that were read.
        split_seed: Of the held-out and sampled rows, unless there is a `data_seed`. By default it is the `seed`.
    """

    data: TaskData
    start: InitialModel
    training: Mapping[str, Any] = field(default_factory=dict)
    inputs: Sequence[Any] = ()
    max_train_samples: int | None = None
    max_eval_samples: int | None = None
    max_length: int | None = None
    class_weights: str | None = None
    early_stopping_patience: int | None = None
    fit_head: bool | None = None
    recipe: Recipe = "paper"
    split_seed: int | None = None

    def check(self, path: Path) -> None:
        """Raise now what `run` would before it trains, as far as that needs no model."""
        args = self._arguments(path, saved_run(path))
        with claim(path, self.inputs, args.should_save) as folder:
            Run(folder, self.files(self.data), args.push_to_hub)

    @staticmethod
    def files(data: TaskData) -> list[str]:
        held_out = replace(data, splits=DatasetDict({"validation": data.splits["train"]} | dict(data.splits)))
        return [name for split in held_out.splits if split != "train" for name in files_of(held_out, split)]

    def run(self, path: Path, other_seeds: Sequence[Path] = ()) -> dict[str, Any]:
        """Train, or resume, and return what `all_results.json` then holds."""
        earlier = run_to_follow(path, self.training, other_seeds)
        args = self._arguments(path, earlier)
        data = self._split(args, rules_of(earlier))
        with claim(path, self.inputs, args.should_save) as folder:
            run = Run(folder, self.files(data), args.push_to_hub)
            trainer, splits, inputs = self._set_up(data, args)
            base_model = None if self.start.from_scratch else hub_id(self.start.model)
            about = {"kind": "finetune", "base_model": base_model, "transform": data.transformation.name}
            about |= {"metric": data.metric, "task": data.task, "dataset": data.dataset}
            run.begin(trainer, about, inputs, self.training, other_seeds)
            unscored = [split for split in splits if split != "train"]
            if run.results is None:
                data.warn_of_weak_splits()
                logger.info(self._describe(args))
                if self._steps.fits_head and not run.last:
                    fit_head(trainer, splits["train"], data.transformation.has_choices)
                return run.finish(self._train(run, data) | self._score(run, data, splits, unscored))
            settings = (run.earlier or {})["settings"]
            if not (unscored := [split for split in unscored if f"{split} data" not in settings]):
                return run.results
            folder.check(RUN_RECORD, RESULTS, *(name for split in unscored for name in files_of(data, split)))
            results = run.finish(run.results | self._score(run, data, splits, unscored))
            folder.write_json(RUN_RECORD, run.record)
            return results

    @cached_property
    def _steps(self) -> Steps:
        return choose_steps(self.recipe, self.data, self.start, self.fit_head, self.class_weights)

    def _recipe_settings(self, earlier: Record | None) -> dict[str, Any]:
        rows = len(self.data.splits["train"])
        rows = min(rows, self.max_train_samples or rows)
        # A resumed run keeps the batch that suited the processes with which it began.
        processes = setups(earlier)[0]["world_size"] if earlier else int(os.environ.get("WORLD_SIZE", "1"))
        given = {**self.training, "early_stopping_patience": self.early_stopping_patience}
        return recipe_settings(self.recipe, self.data, rows, processes, bool(self.start.lora_rank), given)

    def _describe(self, args: FinetuningArguments) -> str:
        length = f"{args.max_steps:,} updates" if args.max_steps > 0 else f"{args.num_train_epochs:g} epochs"
        parts = [f"{length} in batches of {args.total_batch_size}", f"learning rate {args.learning_rate:g}"]
        if self._steps.fits_head:
            parts.append("the head fitted first")
        if self._steps.weighs_classes:
            parts.append("balanced class weights")
        return f"Recipe {self.recipe}: {', '.join(parts)}."

    def _arguments(self, path: Path, earlier: Record | None) -> FinetuningArguments:
        data = self.data
        args = make_arguments(FinetuningArguments, path, self.training, earlier, self._recipe_settings(earlier))
        check_metric(args, list(problem_of(data).scorers))
        if data.problem_type != ONE_CLASS:
            refuse("needs one class for each row", label_smoothing_factor=args.label_smoothing_factor or None)
        if data.problem_type == SCORES or data.transformation.has_choices:
            refuse("needs classes, and these labels are not", class_weights=self.class_weights == "balanced")
        if not args.load_best_model_at_end:
            need = "needs each validated model saved: --eval_strategy and --save_strategy must agree"
            refuse(need, early_stopping_patience=self.early_stopping_patience)
        if self.start.lora_rank:
            refuse("would send the bare adapter. Use `gpt1 upload` afterwards", push_to_hub=args.push_to_hub)
            if sharder(args):
                raise ValueError(f"--lora_rank leaves {sharder(args)} little to shard. Launch without that.")
        if not any(split.startswith("test") for split in data.splits):
            refuse("needs a test split, such as --test_file", do_predict=args.do_predict)
        return args

    def _split(self, args: FinetuningArguments, rules: Rules) -> TaskData:
        seeds = (args.data_seed, self.split_seed, args.seed) if rules.splits_by_data_seed else (args.seed,)
        seed = next(seed for seed in seeds if seed is not None)
        return self.data.hold_out(seed, rules.split).sample(self.max_train_samples, self.max_eval_samples, seed)

    def _set_up(self, data: TaskData, args: FinetuningArguments) -> tuple[HeadTrainer, DatasetDict, Record]:
        set_seed(args.seed)
        tokenizer = load_tokenizer(self.start.model, task_tokens=True)
        drops_auxiliary_loss = self.recipe == "auto" and self.start.lm_loss_weight is None
        model = (replace(self.start, lm_loss_weight=0.0) if drops_auxiliary_loss else self.start).load(data)
        check_vocabulary(model.config, tokenizer)
        tokenizer.model_max_length = self._max_length(model.config.max_position_embeddings)
        splits = data.encode(tokenizer, tokenizer.model_max_length)
        args.adapt_to(splits["train"], data.metric, model.config.symmetric)
        if args.dataloader_drop_last and len(splits["train"]) < args.train_batch_size * args.world_size:
            raise ValueError(f"--dataloader_drop_last would leave none of the {len(splits['train'])} training rows.")

        inputs: Record = {f"{split} data": _digest_rows(rows) for split, rows in splits.items()}
        inputs |= {"starting weights": digest_weights(model)}
        inputs |= {name: getattr(args, name) for name in ("eval_strategy", "eval_steps")}
        inputs |= {name: getattr(self.start, name) for name in ("freeze_backbone", "from_scratch", "lora_rank")}
        inputs |= {name: getattr(self, name) for name in ("early_stopping_patience", "max_length")}
        # What is as in the paper is recorded as None.
        inputs["recipe"] = None if self.recipe == "paper" else self.recipe
        inputs["class_weights"] = "balanced" if self._steps.weighs_classes else None
        inputs["fit_head"] = self._steps.fits_head or None
        is_part = self.start.transfer_layers != model.config.num_hidden_layers
        inputs["transfer_layers"] = self.start.transfer_layers if is_part else None
        return self._trainer(self.start.with_adapter(model), tokenizer, args, data, splits), splits, inputs

    def _max_length(self, context: int) -> int:
        least = 2 * len({"text", "text_pair", "choices"} & {"text", *self.data.columns}) + 1
        if self.max_length and not least <= self.max_length <= context:
            raise ValueError(f"--max_length must be {least} to {context}, the model's context.")
        return self.max_length or context

    def _trainer(
        self, model: Any, tokenizer: GPT1Tokenizer, args: FinetuningArguments, data: TaskData, splits: DatasetDict
    ) -> HeadTrainer:
        train, validation, weights = splits["train"], splits["validation"], None
        if self._steps.weighs_classes:
            weights = balanced_weights(np.array(train[:]["label"]), len(data.labels or ()))
        return HeadTrainer(
            model,
            args,
            data.transformation.collator(tokenizer),
            train,
            validation.select(length_order(validation["input_ids"])),
            processing_class=tokenizer,
            problem=problem_of(data),
            class_weights=weights,
        )

    def _train(self, run: Run, data: TaskData) -> dict[str, Any]:
        args = run.args
        if (
            args.eval_strategy != "no"
            and not args.load_best_model_at_end
            and "load_best_model_at_end" not in self.training
        ):
            logger.warning("Validation and saving have different intervals, so the last model is kept, not the best.")
        patience = Patience(self.early_stopping_patience) if self.early_stopping_patience else None
        if self.recipe == "auto":
            run.trainer.add_callback(PreferLater())
        results = run.train(list(problem_of(data).scorers), patience)
        if self._steps.calibrates:
            run.make_model_whole()
            calibrate(run.trainer, data.transformation.has_choices)
        run.save_model()
        curve = plot_learning_curve(run.trainer.state.log_history, "task_loss", _judged_by(args, data))
        run.folder.write(CURVE, curve.savefig)
        return results | {"train_samples": len(data.splits["train"])}

    def _score(self, run: Run, data: TaskData, splits: DatasetDict, chosen: list[str]) -> dict[str, Any]:
        """Of the model as it was saved, in the precision that validated it."""
        args, transformation = run.args, data.transformation
        model = load_weights(transformation.head, str(run.path)).to(args.device)
        head = Head(model, run.trainer.processing_class, transformation.has_choices, transformation.name)
        wanted = {split: splits[split] for split in chosen}
        fp16, bf16 = args.fp16 or args.fp16_full_eval, args.bf16 or args.bf16_full_eval
        with torch.autocast(args.device.type, torch.float16 if fp16 else torch.bfloat16, fp16 or bf16):
            batch_size, judged_by = args.per_device_eval_batch_size, _judged_by(args, data)
            results = score_head(head, data, wanted, batch_size, run.folder, judged_by)
        if data.task is None:
            results |= compare_with_tfidf(data, chosen, results, judged_by)
        return results


def _judged_by(args: FinetuningArguments, data: TaskData) -> str:
    metric = str(args.metric_for_best_model).removeprefix("eval_")
    return data.metric if metric == "loss" else metric


def _digest_rows(rows: Dataset) -> str:
    return digest(json.dumps([batch["input_ids"], batch.get("label")]).encode() for batch in rows.iter(1000))
