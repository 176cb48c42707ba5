"""A fine-tuned model with what its checkpoint records: its tokenizer, transformation, labels and columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..data.columns import ColumnOptions, Roles, has_pair
from ..data.encoders import count_tokens
from ..data.tables import Table
from ..data.transformations import ONE_CLASS, SCORES, TRANSFORMATIONS, Transformation
from ..integration.config import GPT1Config
from ..integration.tokenizer import GPT1Tokenizer
from ..loading.kinds import kind_of_model
from ..loading.models import Model, load_head
from .running import evaluating, first_output, input_device

_SIZES_OF_ITEMS = {1: "one text", 2: "a pair of texts", 3: "three texts"}  # By the number of a head's roles.
_COLUMNS_FOR_SCORING = ("label", "group")  # Encoded rows may carry these, and the model must not get them.


@dataclass(frozen=True)
class Head:
    """A model that classifies, scores or chooses.

    Args:
        has_choices: Whether it is a multiple-choice model.
        transform: The name of its input transformation. If that is not known, each input's columns decide.
    """

    model: Any
    tokenizer: GPT1Tokenizer
    has_choices: bool
    transform: str | None

    @classmethod
    def load(cls, source: Model, transform: str | None = None) -> "Head":
        """Load a model, and check that it fits the transformation that the user names."""
        model, tokenizer = load_head(source, transform)
        kind = kind_of_model(model)
        if kind not in ("classifier", "multiple choice"):
            raise ValueError(
                f"The model is a {kind}, and has no task head for whole texts. Train one with `gpt1 finetune`."
            )
        has_choices = kind == "multiple choice"
        possible = _possible_transforms(model.config, has_choices)
        if transform is not None and transform not in possible:
            raise ValueError(f"The model is for {' or '.join(possible)}, not for {transform}.")
        if len(possible) == 1:
            transform = possible[0]
        return cls(model, tokenizer, has_choices, transform)

    @property
    def names(self) -> tuple[str, ...]:
        """The labels, in the order of the outputs."""
        id2label = self.model.config.id2label
        return tuple(str(id2label[index]) for index in sorted(id2label))

    @property
    def problem_type(self) -> str:
        """The config's `problem_type` or, if it has none, the one that transformers' loss assumes."""
        if self.has_choices:
            return ONE_CLASS
        if self.model.config.problem_type:
            return self.model.config.problem_type
        return SCORES if len(self.names) == 1 else ONE_CLASS

    @property
    def columns(self) -> Roles:
        """The columns that the model was trained on, by role."""
        return self.model.config.input_columns or {}

    @property
    def roles(self) -> list[str]:
        """The texts of an example, in order, as far as the checkpoint tells."""
        transform = self.transform or default_transform("text_pair" in self.columns)
        return TRANSFORMATIONS[transform].roles_among(self.columns)

    @property
    def max_length(self) -> int:
        """The most tokens in an input. The virtual tokens of a PEFT prompt take up part of the context."""
        peft_config = getattr(self.model, "active_peft_config", None)
        virtual_tokens = getattr(peft_config, "num_virtual_tokens", 0)
        room = self.model.config.max_position_embeddings - virtual_tokens
        return min(self.tokenizer.model_max_length, room)

    def name_texts(self, item: Any) -> dict[str, Any]:
        """Give a role to each part of an item: a text, a pair, or a context with its choices."""
        parts = list(item) if isinstance(item, list | tuple) else [item]
        if self.has_choices:
            if len(parts) != 2 or not isinstance(parts[1], list | tuple | np.ndarray) or len(parts[1]) < 2:
                raise ValueError("For this model each item is a context with a list of choices, two or more.")
            return {"text": parts[0], "choices": parts[1]}
        is_unrecorded_pair = self.transform is None and len(parts) == 2
        roles = ["text", "text_pair"] if is_unrecorded_pair else self.roles
        if len(parts) != len(roles):
            raise ValueError(f"For this model each item is {_SIZES_OF_ITEMS[len(roles)]}.")
        return dict(zip(roles, parts, strict=True))

    def transformation(self, table: Table, options: ColumnOptions) -> Transformation:
        """Return the transformation that this model applies to a table."""
        trained_on_single_texts = self.columns and "text_pair" not in self.columns and not self.has_choices
        if options.text_pair_column and trained_on_single_texts:
            raise ValueError("--text_pair_column has no part here: the model was trained on single texts.")
        return TRANSFORMATIONS[self.transform or default_transform(has_pair(table, options))]

    def logits(
        self,
        examples: Mapping[str, Sequence[Any]],
        batch_size: int,
        on_batch: Callable[[int], Any] | None = None,
    ) -> np.ndarray:
        """Return the logits of encoded examples, in order. `on_batch` gets each finished batch's size."""
        inputs = {name: values for name, values in examples.items() if name not in _COLUMNS_FOR_SCORING}
        order = length_order(inputs["input_ids"])
        batches = []
        with evaluating(self.model), torch.inference_mode():
            for start in range(0, len(order), batch_size):
                indices = order[start : start + batch_size].tolist()
                batch = {name: [values[index] for index in indices] for name, values in inputs.items()}
                batches.append(self._batch_logits(batch))
                if on_batch:
                    on_batch(len(indices))

        logits = np.concatenate(batches)[order.argsort()]
        if np.isnan(logits).any():
            raise FloatingPointError("The model gives NaN: its weights are damaged, or training diverged.")
        return logits

    def _batch_logits(self, batch: dict[str, list[Any]]) -> np.ndarray:
        options: dict[str, Any] = {}
        if self.has_choices:
            # Each choice becomes a row of its own, because some PEFT methods take only (rows, length).
            options["num_choices"] = len(batch["input_ids"][0])
            batch = {name: [row for choices in values for row in choices] for name, values in batch.items()}
        padded = self.tokenizer.pad(batch, return_tensors="pt").to(input_device(self.model))
        return first_output(self.model(**padded, **options)).float().cpu().numpy()


def length_order(input_ids: Sequence[Any]) -> np.ndarray:
    """Return the examples' indices, longest first, so that too large a batch fails at once."""
    lengths = np.array([count_tokens(ids) if ids else 0 for ids in input_ids])
    return np.argsort(-lengths, kind="stable")


def default_transform(has_pairs: bool) -> str:
    """Name the transformation for a classifier that records none."""
    return "entailment" if has_pairs else "classification"


def _possible_transforms(config: GPT1Config, has_choices: bool) -> list[str]:
    """List the transformations that a head may have been trained with."""
    possible = []
    for name, transformation in TRANSFORMATIONS.items():
        fits_symmetry = has_choices or transformation.symmetric == config.symmetric
        if transformation.has_choices == has_choices and fits_symmetry:
            possible.append(name)

    recorded = config.transform
    if not recorded and config.input_columns:  # The columns tell, if the config names no transformation.
        recorded = default_transform("text_pair" in config.input_columns)
    return [recorded] if recorded in possible else possible
