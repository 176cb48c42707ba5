"""Defines the input transformations (section 3.3 of the paper), which lay out a task's texts as token ids.

To add one, add a class beside the four below. `--transform` then offers it, and checkpoints record it:

    @register
    class AnswerSelection(Transformation):
        '''`<start> question <delim> text <extract>`.'''

        name = "answer_selection"
        roles = ("question", "text")

The texts are laid out in the order of `roles`. For any other layout, override `encode`. The roles are those of
`TEXT_ROLES`: a further one would need a flag and usual names in columns.py. A user gets a new transformation only by
naming it, unless `choose_transformation` in columns.py learns to tell it by its columns.
"""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ..integration.models import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from ..integration.tokenizer import GPT1Tokenizer
from .collators import PaddingCollator
from .encoders import Encoded, encode_classification, encode_multiple_choice, encode_texts, has_cue

# These are the parts that a text can play in an example. Each has its flag, such as --question_column.
TEXT_ROLES = ("text", "text_pair", "question", "choices")

Texts = Mapping[str, Any]  # A batch of examples has, for each role, a list with an item for each example.

# These are transformers' names for what a head predicts, the values of `config.problem_type`.
ONE_CLASS = "single_label_classification"
SEVERAL_LABELS = "multi_label_classification"
SCORES = "regression"


class Transformation:
    """Says which texts an example has, how they become token ids, and which head reads those.

    Attributes:
        name: The value of `--transform`.
        roles: The texts that every example has. They are among `TEXT_ROLES`, and include "text".
        optional_roles: The texts that an example may have too.
        head: The class of the model.
        symmetric: Whether the head also reads a pair in the other order, and adds the two.
    """

    name: str
    roles: tuple[str, ...]
    optional_roles: tuple[str, ...] = ()
    head: type[GPT1ForSequenceClassification | GPT1ForMultipleChoice] = GPT1ForSequenceClassification
    symmetric = False

    @property
    def all_roles(self) -> tuple[str, ...]:
        return self.roles + self.optional_roles

    @property
    def has_choices(self) -> bool:
        return "choices" in self.roles

    def roles_among(self, given: Collection[str]) -> list[str]:
        """List the roles in the order of their layout: all that are required, and the optional ones in `given`."""
        return [role for role in self.all_roles if role in self.roles or role in given]

    def count_segments(self, given: Collection[str]) -> int:
        """Count the parts between the task tokens of a row that has the roles in `given`."""
        return len(self.roles_among(given))

    def encode(
        self,
        tokenizer: GPT1Tokenizer,
        texts: Texts,
        max_length: int,
        num_choices: int = 0,
    ) -> Encoded:
        """Encode a batch as `<start> first <delim> second <extract>`, for any number of texts."""
        columns = [texts[role] for role in self.all_roles if texts.get(role) is not None]
        if len(columns) == 1 and has_cue(tokenizer):
            return encode_classification(tokenizer, columns[0], max_length=max_length)
        if len(columns) <= 2 and not _frames_as_in_the_paper(tokenizer):
            return _encode_with_own_frame(tokenizer, columns, max_length)
        return encode_texts(tokenizer, *columns, max_length=max_length)

    def collator(self, tokenizer: GPT1Tokenizer) -> Callable[..., Any]:
        """Return the function that pads encoded examples into a batch of tensors."""
        return PaddingCollator(tokenizer, self.has_choices)

    def head_config(self, labels: tuple[str, ...] | None, problem_type: str | None = None) -> dict[str, Any]:
        """Return the arguments of `from_pretrained` that set a head up. No labels mean a score."""
        names = labels or ("score",)
        if problem_type is None:
            problem_type = ONE_CLASS if labels else SCORES
        return {
            "id2label": dict(enumerate(names)),
            "label2id": {name: index for index, name in enumerate(names)},
            "problem_type": problem_type,
            "symmetric": self.symmetric,
            "transform": self.name,
        }


TRANSFORMATIONS: dict[str, Transformation] = {}
_Subclass = TypeVar("_Subclass", bound=Transformation)


def register(subclass: type[_Subclass]) -> type[_Subclass]:
    """Add a transformation to `TRANSFORMATIONS`, under its name."""
    roles = subclass.roles + subclass.optional_roles
    if "text" not in subclass.roles or not set(roles) <= set(TEXT_ROLES):
        raise ValueError(f"The roles of {subclass.__name__} must be among {TEXT_ROLES}, and must include 'text'.")
    TRANSFORMATIONS[subclass.name] = subclass()
    return subclass


@register
class Classification(Transformation):
    """`<start> text <extract>`. A second text, such as a title's body, follows a `<delim>`."""

    name = "classification"
    roles = ("text",)
    optional_roles = ("text_pair",)


@register
class Entailment(Transformation):
    """`<start> premise <delim> hypothesis <extract>`."""

    name = "entailment"
    roles = ("text", "text_pair")


@register
class Similarity(Transformation):
    """`<start> a <delim> b <extract>`, to which the head adds the other order."""

    name = "similarity"
    roles = ("text", "text_pair")
    symmetric = True


@register
class MultipleChoice(Transformation):
    """`<start> context question <delim> choice <extract>`, once for each choice."""

    name = "multiple_choice"
    roles = ("text", "choices")
    optional_roles = ("question",)
    head = GPT1ForMultipleChoice

    def count_segments(self, given: Collection[str]) -> int:
        return 2  # The question continues its context.

    def encode(
        self,
        tokenizer: GPT1Tokenizer,
        texts: Texts,
        max_length: int,
        num_choices: int = 0,
    ) -> Encoded:
        return encode_multiple_choice(
            tokenizer,
            contexts=texts["text"],
            choices=texts["choices"],
            questions=texts.get("question"),
            num_choices=num_choices or None,
            max_length=max_length,
        )


# `Transform` is the type of the keyword `transform`. Its choices are the names that are registered above
# this line.
if TYPE_CHECKING:
    Transform = str
else:
    Transform = Literal[tuple(TRANSFORMATIONS)]


def _frames_as_in_the_paper(tokenizer: GPT1Tokenizer) -> bool:
    """Tell whether a tokenizer adds the paper's task tokens and nothing else."""
    if not tokenizer.task_tokens or tokenizer.truncation_side != "right":
        return False
    empty = tokenizer([" ", (" ", " ")])
    single = [tokenizer.bos_token_id, tokenizer.eos_token_id]
    pair = [tokenizer.bos_token_id, tokenizer.sep_token_id, tokenizer.eos_token_id]
    return "token_type_ids" not in empty and empty["input_ids"] == [single, pair]


def _encode_with_own_frame(tokenizer: GPT1Tokenizer, columns: list[Any], max_length: int) -> Encoded:
    """Encode as `pipeline` does, for a head that was trained elsewhere on what its tokenizer returns."""
    batch = tokenizer(*columns, truncation=True, max_length=max_length)
    truncated = [bool(encoding.overflowing) for encoding in batch.encodings]
    encoded = Encoded(batch["input_ids"], truncated)
    encoded.update(batch)
    return encoded
