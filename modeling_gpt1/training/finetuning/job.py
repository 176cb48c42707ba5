"""A fine-tuning job: the data and the options, and the training arguments and the record that follow from them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from datasets import DatasetDict
from transformers import Trainer

from ...data.splitting import draw_held_out
from ...data.task_data import TaskData
from ...data.transformations import ONE_CLASS, SCORES
from ...integration.tokenizer import GPT1Tokenizer
from ...metrics.problems import problem_of
from ...metrics.results import files_of
from ...runs.folder import open_run_folder
from ...runs.migrations import recorded_held_out
from ...runs.records import Record, defaults_of, first_world_size, read_saved_run
from ...support.interface import refuse
from ..arguments import FinetuningArguments
from ..running.argument_checks import check_metric
from ..running.recording import digest_rows, hub_id, make_record
from ..running.run_arguments import make_arguments
from ..sharding import sharding_library
from .initial_model import InitialModel
from .recipes import Recipe, Steps


@dataclass(frozen=True)
class Limits:
    """How much of the data is used. `finetune` explains the options."""

    max_train_samples: int | None = None
    max_eval_samples: int | None = None
    max_length: int | None = None


@dataclass(frozen=True)
class FinetuningJob:
    """All that decides a fine-tuning run but its folder.

    Args:
        flags: The `FinetuningArguments` that the user gave.
        input_files: What the data was read from. The run will not overwrite it.
        split_seed: Chooses the held-out and the sampled rows in place of `seed`. A `data_seed` overrides it.
    """

    data: TaskData
    initial_model: InitialModel
    recipe: Recipe = field(default_factory=Recipe)
    limits: Limits = field(default_factory=Limits)
    flags: Mapping[str, Any] = field(default_factory=dict)
    input_files: Sequence[Any] = ()
    split_seed: int | None = None

    @cached_property
    def steps(self) -> Steps:
        flags = {**self.flags, "max_eval_samples": self.limits.max_eval_samples}
        return self.recipe.choose_steps(self.data, self.initial_model, self._num_rows, flags)

    @property
    def _num_rows(self) -> int:
        num_rows = len(self.data.splits["train"])
        return min(num_rows, self.limits.max_train_samples or num_rows)

    def continuing(self, earlier: Record | None) -> "FinetuningJob":
        """Return the job as it must be to continue the run `earlier`."""
        reads_as_paper = defaults_of(earlier).get("reads_as_paper", False)
        return replace(self, recipe=replace(self.recipe, reads_as_paper=reads_as_paper))

    def check(self, path: Path) -> None:
        """Raise now for the mistakes that would stop a run in `path`, as far as they show without the model."""
        earlier = read_saved_run(path)
        args = self.continuing(earlier).training_arguments(path, earlier)
        with open_run_folder(args, self.input_files, score_files(self.data)):
            pass

    def training_arguments(self, path: Path, earlier: Record | None) -> FinetuningArguments:
        """Make and check the arguments of a run in `path`, which may continue the run `earlier`."""
        # A resumed run keeps the batch size that suited the processes with which it began.
        world_size = first_world_size(earlier) if earlier else int(os.environ.get("WORLD_SIZE", "1"))

        defaults = self.recipe.default_arguments(
            self.data,
            self.steps,
            num_rows=self._num_rows,
            world_size=world_size,
            uses_lora=bool(self.initial_model.lora_rank),
            flags=self.flags,
        )
        args = make_arguments(FinetuningArguments, path, flags=self.flags, recipe_defaults=defaults, earlier=earlier)
        self._check_options_fit(args)
        return args

    def split_data(self, args: FinetuningArguments, earlier: Record | None) -> tuple[TaskData, list[int]]:
        """Hold out validation rows if there are none, and limit the number of rows. Return the held-out indices too."""
        seed = next(each for each in (args.data_seed, self.split_seed, args.seed) if each is not None)
        data = self.data
        held_out = []
        if "validation" not in data.splits and not self.steps.cross_validates:
            held_out = recorded_held_out(earlier, data, seed) if earlier else draw_held_out(*data.strata(), seed)
            data = data.hold_out(held_out, keeps_repeats=self.recipe.reads_as_paper or data.task is not None)
        return data.sample(self.limits.max_train_samples, self.limits.max_eval_samples, seed), held_out

    def rows_to_learn(self, data: TaskData) -> TaskData:
        """Return the split data with the training rows and the labels that the recipe gives the model."""
        if self.steps.standardizes_scores:
            return data.with_standardized_scores()
        return data.with_names_as_rows() if self.steps.cross_validates else data

    def max_length(self, tokenizer: GPT1Tokenizer, context_length: int) -> int:
        """Return the number of tokens to which an example is cut."""
        if self.limits.max_length is None:
            return context_length
        # Each text needs a token of its own and a task token before it. The extract token comes last.
        num_texts = self.data.transformation.count_segments(self.data.columns)
        shortest = tokenizer.num_special_tokens_to_add() + 1 if self.steps.cue else 2 * num_texts + 1
        if not shortest <= self.limits.max_length <= context_length:
            raise ValueError(f"--max_length must be {shortest} to {context_length}, the model's context.")
        return self.limits.max_length

    def describe(self, args: FinetuningArguments) -> str:
        """Say in a sentence how the model will be trained."""
        if not self.steps.trains:
            return f"Recipe {self.recipe.name}: the head is fitted, and the backbone stays as it is."
        count, unit = (args.max_steps, "update") if args.max_steps > 0 else (args.num_train_epochs, "epoch")
        length = f"one {unit}" if count == 1 else f"{count:,.10g} {unit}s"
        parts = [f"{length} in batches of {args.total_batch_size}", f"learning rate {args.learning_rate:g}"]
        if self.steps.fits_head:
            parts.append("the head fitted first")
        if self.steps.weighs_classes:
            parts.append("balanced class weights")
        return f"Recipe {self.recipe.name}: {', '.join(parts)}."

    def record(self, trainer: Trainer, encoded: DatasetDict, starting_weights: str, earlier: Record | None) -> Record:
        """Make the record that tells this run from any other. `starting_weights` is a digest."""
        initial_model = self.initial_model
        about = {
            "kind": "finetune",
            "base_model": None if initial_model.from_scratch else hub_id(initial_model.checkpoint),
            "transform": self.data.transformation.name,
            "metric": self.data.metric,
            "task": self.data.task,
            "dataset": self.data.dataset,
        }
        transfers_all_layers = initial_model.transfer_layers == trainer.model.config.num_hidden_layers
        settings = {
            **{data_setting(split): digest_rows(rows) for split, rows in encoded.items()},
            "starting weights": starting_weights,
            "eval_strategy": trainer.args.eval_strategy,
            "eval_steps": trainer.args.eval_steps,
            "freeze_backbone": initial_model.freeze_backbone,
            "from_scratch": initial_model.from_scratch,
            "lora_rank": initial_model.lora_rank,
            "early_stopping_patience": self.recipe.early_stopping_patience,
            "max_length": self.limits.max_length,
            # In these four, None stands for what the paper does.
            "recipe": "auto" if self.recipe.is_auto else None,
            "class_weights": "balanced" if self.steps.weighs_classes else None,
            "fit_head": True if self.steps.fits_head else None,
            "transfer_layers": None if transfers_all_layers else initial_model.transfer_layers,
        }
        return make_record(trainer, about=about, settings=settings, flags=self.flags, earlier=earlier)

    def _check_options_fit(self, args: FinetuningArguments) -> None:
        """Refuse the options that do not suit the data, or each other."""
        data = self.data
        check_metric(args, list(problem_of(data).scorers))
        if args.label_smoothing_factor and data.problem_type != ONE_CLASS:
            raise ValueError("--label_smoothing_factor needs one class for each row.")
        has_no_classes = data.problem_type == SCORES or data.transformation.has_choices
        if self.recipe.class_weights == "balanced" and has_no_classes:
            raise ValueError("--class_weights needs classes, and these labels are scores or choices.")
        if self.recipe.early_stopping_patience and not args.load_best_model_at_end:
            raise ValueError(
                "--early_stopping_patience needs each validated model saved: "
                "--eval_strategy and --save_strategy must agree."
            )
        if self.initial_model.lora_rank:
            if args.hub_strategy == "every_save":
                raise ValueError("--hub_strategy every_save would send the bare adapter of --lora_rank. Leave it out.")
            library = sharding_library(args)
            if library:
                raise ValueError(f"--lora_rank leaves {library} little to shard. Launch without that.")
        if data.has_guessed_labels and "validation" not in data.splits and not self.steps.cross_validates:
            raise ValueError("These options need labelled rows to validate on. Pass a --validation_file.")
        if not any(split.startswith("test") for split in data.splits):
            refuse("needs a test split, such as --test_file. Without one, leave it out", do_predict=args.do_predict)


def data_setting(split: str) -> str:
    """Return the name under which a record has the digest of a split."""
    return f"{split} data"


def score_files(data: TaskData) -> list[str]:
    """Return the names of the predictions and the plots that scoring a run on `data` writes."""
    splits = DatasetDict(data.splits)
    splits.setdefault("validation", splits["train"])  # It will be held out of the training rows.
    del splits["train"]
    scored_data = replace(data, splits=splits)
    return [name for split in splits for name in files_of(scored_data, split)]
