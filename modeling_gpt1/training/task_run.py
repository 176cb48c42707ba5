"""One fine-tuning run, as the examples do it, and the scores of the model that it saves."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset, DatasetDict
from transformers import set_seed

from ..data.task_data import TaskData
from ..data.transformations import ONE_CLASS, SCORES
from ..inference.evaluation import RUN_RECORD, score_head
from ..inference.head import Head, length_order
from ..inference.loading import load_tokenizer, load_weights
from ..inference.results import RESULTS, files_of, problem_of
from ..interface import refuse
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..outputs import claim
from .arguments import FinetuningArguments
from .callbacks import Patience
from .configs import check_vocabulary
from .devices import sharder
from .head_fitting import fit_head
from .head_trainer import HeadTrainer, balanced_weights
from .initial_model import InitialModel
from .plots import plot_learning_curve
from .records import Record, digest, digest_weights, hub_id, is_before_format_3, saved_run
from .runs import CURVE, Run
from .settings import check_metric, make_arguments

logger = logging.getLogger(__name__)

_LORA_RATE = 5e-4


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
    fit_head: bool = False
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
        earlier = saved_run(path)
        args = self._arguments(path, earlier)
        data = self._split(args, is_old=is_before_format_3(earlier))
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
                if self.fit_head and not run.last:
                    head = Head(trainer.model, trainer.processing_class, data.transformation.has_choices, None)
                    fit_head(head, trainer.problem, splits["train"], args.per_device_eval_batch_size, args.seed)
                return run.finish(self._train(run, data) | self._score(run, data, splits, unscored))
            settings = (run.earlier or {})["settings"]
            if not (unscored := [split for split in unscored if f"{split} data" not in settings]):
                return run.results
            folder.check(RUN_RECORD, RESULTS, *(name for split in unscored for name in files_of(data, split)))
            results = run.finish(run.results | self._score(run, data, splits, unscored))
            folder.write_json(RUN_RECORD, run.record)
            return results

    def _arguments(self, path: Path, earlier: Record | None) -> FinetuningArguments:
        data = self.data
        given: dict[str, Any] = {"learning_rate": _LORA_RATE} if self.start.lora_rank else {}
        if earlier and is_before_format_3(earlier) and earlier["kind"] == "finetune":
            # Steps that were given alone had no effect.
            given |= {name: earlier["settings"][name] for name in ("eval_strategy", "eval_steps")}
            given |= {"save_strategy": "epoch"} if given["eval_strategy"] == "epoch" else {}
        args = make_arguments(FinetuningArguments, path, {**given, **self.training}, earlier)
        check_metric(args, list(problem_of(data).scorers))
        if data.problem_type != ONE_CLASS:
            refuse("needs one class for each row", label_smoothing_factor=args.label_smoothing_factor or None)
        if data.problem_type == SCORES or data.transformation.has_choices:
            refuse("needs classes, and these labels are not", class_weights=self.class_weights)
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

    def _split(self, args: FinetuningArguments, is_old: bool) -> TaskData:
        seeds = (args.seed,) if is_old else (args.data_seed, self.split_seed, args.seed)
        seed = next(seed for seed in seeds if seed is not None)
        return self.data.hold_out(seed, not is_old).sample(self.max_train_samples, self.max_eval_samples, seed)

    def _set_up(self, data: TaskData, args: FinetuningArguments) -> tuple[HeadTrainer, DatasetDict, Record]:
        set_seed(args.seed)
        tokenizer = load_tokenizer(self.start.model, task_tokens=True)
        model = self.start.load(data)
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
        inputs |= {name: getattr(self, name) for name in ("class_weights", "early_stopping_patience", "max_length")}
        inputs["fit_head"] = self.fit_head or None  # as in runs that did not record it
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
        if self.class_weights:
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
        results = run.train(list(problem_of(data).scorers), patience)
        if results["kept_step"] == 1 and args.warmup_steps:
            logger.warning(
                "The model that is kept is untrained: it is that of the first update, whose rate the warm-up makes 0. "
                "For so few rows, lower --total_batch_size or raise --num_train_epochs."
            )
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
            return score_head(head, data, wanted, args.per_device_eval_batch_size, run.folder, _judged_by(args, data))


def _judged_by(args: FinetuningArguments, data: TaskData) -> str:
    metric = str(args.metric_for_best_model).removeprefix("eval_")
    return data.metric if metric == "loss" else metric


def _digest_rows(rows: Dataset) -> str:
    return digest(json.dumps([batch["input_ids"], batch.get("label")]).encode() for batch in rows.iter(1000))
