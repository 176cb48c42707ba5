"""A fine-tuned head, used as its checkpoint says: with its tokenizer's frame, its transformation and its labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.encoders import count_tokens
from ..data.tables.columns import ColumnOptions, Roles, has_pair
from ..data.tables.readers import Table
from ..data.transformations import ONE_CLASS, SCORES, TRANSFORMATIONS, Transformation
from ..loading import models as loading
from ..loading.engines import Engine, is_export, open_export
from ..loading.models import Model
from ..model.architecture_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from ..model.configuration_gpt1 import GPT1Config
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..support.extras import import_extra

_HEADS = {head.__name__: head for head in (GPT1ForSequenceClassification, GPT1ForMultipleChoice)}


@dataclass(frozen=True)
class Head:
    """`transform` is the checkpoint's or the user's. With neither, it is worked out for each table."""

    model: Any
    tokenizer: GPT1Tokenizer
    has_choices: bool
    transform: str | None

    @classmethod
    def load(cls, source: Model, transform: str | None = None) -> "Head":
        model, tokenizer = (
            _open(loading.locate(source), transform) if loading.is_name(source) else loading.unpack(source)
        )
        kinds = [_head_class(model.config) or Engine] if isinstance(model, Engine) else map(type, model.modules())
        heads = [kind for kind in kinds if issubclass(kind, tuple(_HEADS.values()))]
        if not heads:
            raise ValueError(f"The {type(model).__name__} has no task head. Train one with `gpt1 finetune`.")
        has_choices = issubclass(heads[0], GPT1ForMultipleChoice)
        fitting = [
            name
            for name, each in TRANSFORMATIONS.items()
            if each.has_choices == has_choices and (has_choices or each.symmetric == model.config.symmetric)
        ]
        if (recorded := model.config.transform or _format_1_transform(model.config)) in fitting:
            fitting = [recorded]
        if transform not in (None, *fitting):
            raise ValueError(f"The model is for {' or '.join(fitting)}, not for {transform}.")
        return cls(model, tokenizer, has_choices, transform or (fitting[0] if len(fitting) == 1 else None))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(str(name) for _, name in sorted(self.model.config.id2label.items()))

    @property
    def problem_type(self) -> str:
        """As transformers' loss reads a config that has none."""
        if self.has_choices:
            return ONE_CLASS
        return self.model.config.problem_type or (SCORES if len(self.names) == 1 else ONE_CLASS)

    @property
    def columns(self) -> Roles:
        return self.model.config.input_columns or {}

    @property
    def reads_pairs(self) -> bool:
        """For certain. A head that records no transformation may do so too."""
        return "text_pair" in (*self.columns, *(TRANSFORMATIONS[self.transform].roles if self.transform else ()))

    @property
    def max_length(self) -> int:
        prompt = getattr(getattr(self.model, "active_peft_config", None), "num_virtual_tokens", 0)
        return min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings - prompt)

    def transformation(self, table: Table, options: ColumnOptions) -> Transformation:
        if options.text_pair_column and self.columns and "text_pair" not in self.columns and not self.has_choices:
            raise ValueError("--text_pair_column has no part here: the model was trained on single texts.")
        return TRANSFORMATIONS[self.transform or ("entailment" if has_pair(table, options) else "classification")]

    def logits(
        self, inputs: Mapping[str, Sequence[Any]], batch_size: int, count: Callable[[int], Any] = lambda rows: None
    ) -> np.ndarray:
        """Of encoded examples, in their order. They run longest first, so that a batch holds similar lengths."""
        order, parts = length_order(inputs["input_ids"]), []
        with loading.evaluating(self.model), torch.inference_mode():
            for start in range(0, len(order), batch_size):
                batch = order[start : start + batch_size].tolist()
                rows = {name: [values[index] for index in batch] for name, values in inputs.items()}
                options: dict[str, Any] = {"packing": self.model.config.packing is not False, "return_dict": True}
                if self.has_choices:  # as plain rows, which every kind of adapter takes
                    options["num_choices"] = len(rows["input_ids"][0])
                    rows = {name: [row for choices in values for row in choices] for name, values in rows.items()}
                padded = self.tokenizer.pad(rows, return_tensors="pt").to(loading.input_device(self.model))
                parts.append(self.model(**padded, **options).logits.float().cpu().numpy())
                count(len(batch))
        logits = np.concatenate(parts)[order.argsort()]
        if np.isnan(logits).any():
            raise FloatingPointError("The model gives NaN. Its weights are damaged, or its training diverged.")
        return logits


def length_order(input_ids: Sequence[Any]) -> np.ndarray:
    """Longest first, so that too large a batch fails at once."""
    return np.argsort([-count_tokens(ids) if ids else 0 for ids in input_ids], kind="stable")


def _format_1_transform(config: GPT1Config) -> str | None:
    """It recorded only the columns."""
    return ("entailment" if "text_pair" in config.input_columns else "classification") if config.input_columns else None


def _head_class(config: GPT1Config) -> Any:
    return _HEADS.get((config.architectures or [""])[0])


def _open(name: str, transform: str | None) -> tuple[Any, GPT1Tokenizer]:
    if is_export(name):
        return open_export(name), loading.load_tokenizer(name)
    if base := loading.adapter_base(name):
        model, tokenizer = _open_adapter(name, base, transform)
    elif head_class := _head_class(loading.load_config(name)):
        model, tokenizer = loading.load_weights(head_class, name), loading.load_tokenizer(name)
    else:
        raise ValueError(
            f"{name} has no task head. Train one with `gpt1 finetune`, or bring one over with `gpt1 convert`."
        )
    return model.to(loading.best_device()), tokenizer


def _open_adapter(name: str, base: str, transform: str | None) -> tuple[Any, GPT1Tokenizer]:
    """PEFT saves no config of the model. Unless there is one beside the adapter, its head's shape has to tell."""
    peft = import_extra("peft", f"The adapter {name}")
    loading.check_files(Path(name))
    has_config = Path(name, "config.json").exists()
    config, base_head = loading.load_config(name if has_config else base), _head_class(loading.load_config(base))
    own = [value for key, value in peft.load_peft_weights(name, "cpu").items() if key.endswith("classifier.weight")]
    if not (own or base_head):
        raise ValueError(f"The adapter {name} has no task head, and nor has {base}. Train it with task_type SEQ_CLS.")
    if peft.PeftConfig.from_pretrained(name).task_type not in (None, "SEQ_CLS"):
        raise ValueError(f"The adapter {name} is not for whole texts: its task_type is not SEQ_CLS.")

    outputs = len(own[0]) if own else None
    if outputs and outputs != (1 if _head_class(config) is GPT1ForMultipleChoice else config.num_labels):
        blank = dict.fromkeys(("architectures", "problem_type", "transform", "input_columns"))
        config.update(blank | {"num_labels": outputs})
    given = TRANSFORMATIONS.get(config.transform or transform or "")
    head_class = _head_class(config) or (given and given.head)
    if head_class is None and outputs == 1:
        raise ValueError(f"The adapter {name} gives one score, for a text, a pair or a choice. Pass --transform.")
    if given and not _head_class(config):
        config.symmetric = given.symmetric

    if loading.has_tokenizer(name):
        tokenizer = loading.load_tokenizer(name)
        if "gpt1_format" not in tokenizer.init_kwargs:  # Before format 4, a head learned from its rows as they came.
            config.add_task_tokens = False
    elif base_head:
        tokenizer = loading.load_tokenizer(base)
    else:
        tokenizer = loading.load_tokenizer(base, task_tokens=True)
    model = loading.load_weights(head_class or GPT1ForSequenceClassification, base, new_head=bool(own), config=config)
    return loading.add_adapter(model, name), tokenizer
