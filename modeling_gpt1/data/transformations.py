"""The paper's four input transformations (section 3.3), each with its texts' roles, encoder, collator and head."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from transformers import DataCollatorForMultipleChoice, DataCollatorWithPadding

from ..model.architecture_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from ..model.tokenization_gpt1 import GPT1Tokenizer
from .encoders import Encoded, encode_classification, encode_entailment, encode_multiple_choice

Transform = Literal["classification", "entailment", "similarity", "multiple_choice"]
Texts = Mapping[str, Any]  # for each role, a list with an entry for each example

# What a head's outputs are, under transformers' names.
ONE_CLASS, SEVERAL_LABELS, SCORES = "single_label_classification", "multi_label_classification", "regression"


class Transformation:
    """`roles` are the texts that an example needs, and `optional_roles` those that it may have."""

    name: str
    roles: tuple[str, ...]
    optional_roles: tuple[str, ...] = ()
    head: type[GPT1ForSequenceClassification | GPT1ForMultipleChoice] = GPT1ForSequenceClassification
    symmetric = False

    @property
    def has_choices(self) -> bool:
        return "choices" in self.roles

    def head_config(self, labels: tuple[str, ...] | None, problem_type: str | None = None) -> dict[str, Any]:
        """The arguments of `from_pretrained` that set a head up. With no labels it gives a score."""
        names = labels or ("score",)
        return {
            "id2label": dict(enumerate(names)),
            "label2id": {name: index for index, name in enumerate(names)},
            "problem_type": problem_type or (ONE_CLASS if labels else SCORES),
            "symmetric": self.symmetric,
            "transform": self.name,
        }

    def encode(self, tokenizer: GPT1Tokenizer, texts: Texts, max_length: int, num_choices: int = 0) -> Encoded:
        first, second = texts["text"], texts.get("text_pair")
        if not _has_the_papers_frame(tokenizer):  # the head learnt from the tokenizer's own rows, as `pipeline` gives
            rows = tokenizer(first, second, truncation=True, max_length=max_length)
            encoded = Encoded(rows["input_ids"], [bool(row.overflowing) for row in rows.encodings])
            encoded.update(rows)
            return encoded
        if second is None:
            return encode_classification(tokenizer, first, max_length=max_length)
        return encode_entailment(tokenizer, first, second, max_length=max_length)

    def collator(self, tokenizer: GPT1Tokenizer) -> Callable[..., Any]:
        return DataCollatorWithPadding(tokenizer)


def _has_the_papers_frame(tokenizer: GPT1Tokenizer) -> bool:
    start, delimiter, extract = tokenizer.bos_token_id, tokenizer.sep_token_id, tokenizer.eos_token_id
    empty = tokenizer([" ", (" ", " ")])
    is_plain = tokenizer.task_tokens and tokenizer.truncation_side == "right" and "token_type_ids" not in empty
    return is_plain and empty["input_ids"] == [[start, extract], [start, delimiter, extract]]


class Classification(Transformation):
    """`<start> text <extract>`. A second text, such as a title's body, follows a `<delim>`."""

    name, roles, optional_roles = "classification", ("text",), ("text_pair",)


class Entailment(Transformation):
    """`<start> premise <delim> hypothesis <extract>`."""

    name, roles = "entailment", ("text", "text_pair")


class Similarity(Transformation):
    """`<start> a <delim> b <extract>`, to which the head adds the other order."""

    name, roles, symmetric = "similarity", ("text", "text_pair"), True


class MultipleChoice(Transformation):
    """`<start> context question <delim> choice <extract>`, for each choice."""

    name, roles, optional_roles = "multiple_choice", ("text", "choices"), ("question",)
    head = GPT1ForMultipleChoice

    def encode(self, tokenizer: GPT1Tokenizer, texts: Texts, max_length: int, num_choices: int = 0) -> Encoded:
        parts = texts["text"], texts["choices"], texts.get("question")
        return encode_multiple_choice(tokenizer, *parts, num_choices=num_choices or None, max_length=max_length)

    def collator(self, tokenizer: GPT1Tokenizer) -> Callable[..., Any]:
        return DataCollatorForMultipleChoice(tokenizer)


TRANSFORMATIONS = {each.name: each for each in (Classification(), Entailment(), Similarity(), MultipleChoice())}
