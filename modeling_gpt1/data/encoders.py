"""An encoder for each of the paper's input transformations: texts in, framed token ids out.

Each encoder takes lists, as `Dataset.map(batched=True)` gives them, and cuts what exceeds `max_length` (by default the
tokenizer's `model_max_length`) from its end.
"""

from collections.abc import Sequence
from typing import Any

from ..model.tokenization_gpt1 import GPT1Tokenizer


class Encoded(dict[str, list[Any]]):
    """`input_ids` and `attention_mask`, unpadded. The attribute `truncated` says which examples were cut."""

    def __init__(self, input_ids: list[Any], truncated: list[bool]) -> None:
        masks = [[[1] * len(row) for row in ids] if isinstance(ids[0], list) else [1] * len(ids) for ids in input_ids]
        super().__init__(input_ids=input_ids, attention_mask=masks)
        self.truncated = truncated


def bare_ids(tokenizer: GPT1Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """With no frame. A text that spells a task token stays text."""
    if isinstance(texts, str):
        raise TypeError("Pass a list of texts, not one text.")
    if not len(texts):
        return []
    texts = [tokenizer.prepare_text(text) if isinstance(text, str) else text for text in texts]
    return tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]


def _ids(tokenizer: GPT1Tokenizer, texts: Sequence[str], room: int) -> list[list[int]]:
    """At least the first `room + 1` ids of each text. A novel in one cell is not read to its end."""
    enough = 32 * room
    rows = bare_ids(tokenizer, texts if isinstance(texts, str) else [text[:enough] for text in texts])
    return [
        ids if len(text) <= enough or len(ids) > 2 * room + 32 else bare_ids(tokenizer, [text])[0]
        for text, ids in zip(texts, rows, strict=True)
    ]


def _room(tokenizer: GPT1Tokenizer, max_length: int | None, task_tokens: int) -> int:
    room = (tokenizer.model_max_length if max_length is None else max_length) - task_tokens
    if room < task_tokens - 1:
        raise ValueError(f"max_length={room + task_tokens} leaves no room for text beside {task_tokens} task tokens.")
    return room


def _frame(tokenizer: GPT1Tokenizer, first: list[int], second: list[int] | None = None) -> list[int]:
    rest = [] if second is None else [tokenizer.sep_token_id, *second]
    return [tokenizer.bos_token_id, *first, *rest, tokenizer.eos_token_id]


def encode_classification(tokenizer: GPT1Tokenizer, texts: Sequence[str], *, max_length: int | None = None) -> Encoded:
    """`<start> text <extract>`."""
    room = _room(tokenizer, max_length, 2)
    rows = _ids(tokenizer, texts, room)
    return Encoded([_frame(tokenizer, ids[:room]) for ids in rows], [len(ids) > room for ids in rows])


def encode_entailment(
    tokenizer: GPT1Tokenizer, premises: Sequence[str], hypotheses: Sequence[str], *, max_length: int | None = None
) -> Encoded:
    """`<start> premise <delim> hypothesis <extract>`. The longer text is cut, down to half of the room."""
    room = _room(tokenizer, max_length, 3)
    pairs = list(zip(_ids(tokenizer, premises, room), _ids(tokenizer, hypotheses, room), strict=True))
    rows = [_frame(tokenizer, a[: max(room // 2, room - len(b))], b[: max(room // 2, room - len(a))]) for a, b in pairs]
    return Encoded(rows, [len(a) + len(b) > room for a, b in pairs])


def encode_similarity(
    tokenizer: GPT1Tokenizer, first: Sequence[str], second: Sequence[str], *, max_length: int | None = None
) -> Encoded:
    """`<start> a <delim> b <extract>`, cut the same way in either order. A symmetric model adds the other order."""
    return encode_entailment(tokenizer, first, second, max_length=max_length)


def encode_multiple_choice(
    tokenizer: GPT1Tokenizer,
    contexts: Sequence[str],
    choices: Sequence[Sequence[str | None]],
    questions: Sequence[str] | None = None,
    *,
    num_choices: int | None = None,
    max_length: int | None = None,
) -> Encoded:
    """`<start> context question <delim> choice <extract>` for each choice. Only the context is cut, equally for all.

    Every example gets `num_choices` rows, by default the most that any here has, and a missing choice (`None`) an empty
    one. Give the number when it varies and you encode in batches: the stock collator needs it equal throughout.
    """
    room, most = _room(tokenizer, max_length, 3), max(map(len, choices), default=0)
    if num_choices is not None and most > num_choices:
        raise ValueError(f"An example has {most} choices, and num_choices is {num_choices}.")
    if any(isinstance(options, str) or all(option is None for option in options) for options in choices):
        raise ValueError("Each example needs a list of choices, with at least one in it.")
    answer_ids = iter(bare_ids(tokenizer, [option for options in choices for option in options if option is not None]))
    question_ids = bare_ids(tokenizer, [""] * len(contexts) if questions is None else questions)

    examples, truncated = [], []
    for context, question, options in zip(_ids(tokenizer, contexts, room), question_ids, choices, strict=True):
        answers = [None if option is None else next(answer_ids) for option in options]
        fixed = len(question) + max(len(answer or ()) for answer in answers)
        if fixed > room:
            longest = max(filter(None, options), key=len, default="")
            raise ValueError(
                f"A question and its choice {longest[:40]!r} take {fixed + 3} tokens with no context at all, "
                f"and the model's limit is {room + 3}."
            )
        shared = context[: room - fixed] + question
        rows = [[] if answer is None else _frame(tokenizer, shared, answer) for answer in answers]
        examples.append(rows + [[] for _ in range((num_choices or most) - len(rows))])
        truncated.append(len(context) > room - fixed)
    return Encoded(examples, truncated)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The number of tokens with which two rows begin alike."""
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def count_tokens(input_ids: list[Any]) -> int:
    """The tokens that a task head computes for one example: what a choice shares with the first counts once."""
    if not isinstance(input_ids[0], list):
        return len(input_ids)
    first, *others = input_ids
    return len(first) + sum(len(row) - shared_length(first, row) for row in others)
