"""Opens a fine-tuned checkpoint, to score it on a task or a file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, TrainingArguments

from ..data.tables.columns import ColumnOptions, has_pair
from ..data.tables.readers import Table
from ..data.task_data import TaskData
from ..files import write_json
from ..inference.evaluation import score_split, task_trainer
from ..model.architecture_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from ..model.configuration_gpt1 import GPT1Config
from ..model.tokenization_gpt1 import GPT1Tokenizer
from .runs import RECORD, RESULTS

_HEADS = {head.__name__: head for head in (GPT1ForSequenceClassification, GPT1ForMultipleChoice)}


@dataclass(frozen=True)
class TrainedHead:
    model: PreTrainedModel
    tokenizer: GPT1Tokenizer

    @classmethod
    def load(cls, checkpoint: str) -> "TrainedHead":
        (architecture,) = GPT1Config.from_pretrained(checkpoint).architectures or [""]
        if architecture not in _HEADS:
            raise ValueError(
                f"{checkpoint} has no task head. Train one with `gpt1 finetune`, or bring one over with `gpt1 convert`."
            )
        return cls(_HEADS[architecture].from_pretrained(checkpoint), GPT1Tokenizer.from_pretrained(checkpoint))

    @property
    def is_multiple_choice(self) -> bool:
        return isinstance(self.model, GPT1ForMultipleChoice)

    @property
    def labels(self) -> tuple[str, ...] | None:
        names = tuple(name for _, name in sorted(self.model.config.id2label.items()))
        return names if len(names) > 1 or self.is_multiple_choice else None

    @property
    def columns(self) -> dict[str, list[str]]:
        return self.model.config.input_columns or {}

    def transform(self, table: Table, options: ColumnOptions) -> str:
        """A head that `gpt1 finetune` did not train reads pairs if the table has them."""
        if self.is_multiple_choice:
            return "multiple_choice"
        if self.model.config.symmetric:
            return "similarity"
        reads_pairs = "text_pair" in self.columns if self.columns else has_pair(table, options)
        return "entailment" if reads_pairs else "classification"

    def fit_labels(self, data: TaskData) -> TaskData:
        """A task with its classes in this head's order."""
        ours, theirs = self.labels or (), data.labels or ()
        if self.is_multiple_choice != (data.transform == "multiple_choice") or not (
            self.is_multiple_choice or len(ours) == len(theirs)
        ):
            raise ValueError(
                f"The model is a {type(self.model).__name__} for {list(ours) or 'scores'}, "
                f"and {data.task} is {data.transform} with {list(theirs) or 'scores'}."
            )
        if self.is_multiple_choice or ours == theirs or set(ours) != set(theirs):
            return data
        order = {name: index for index, name in enumerate(ours)}
        splits = {
            split: rows.align_labels_with_mapping(order, "label") if "label" in rows.column_names else rows
            for split, rows in data.splits.items()
        }
        return replace(data, splits=splits, labels=ours)

    def evaluate(self, data: TaskData, args: TrainingArguments, folder: Path | None) -> dict[str, Any]:
        """Score every split. `folder` gets the results, their pictures, and predictions where there are no labels."""
        if folder and (folder / RECORD).exists():
            raise FileExistsError(
                f"{folder} holds a run, whose results this would overwrite. Use another --output_dir."
            )
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        trainer = task_trainer(self.model, self.tokenizer, args, data.metric)
        results: dict[str, Any] = {}
        for split, rows in data.encode(self.tokenizer, self.model.config.max_position_embeddings).items():
            results |= score_split(trainer, data, split, rows, folder)
        if folder and args.should_save:
            write_json(folder / RESULTS, results)
        return results
