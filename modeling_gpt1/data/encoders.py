"""Turns texts into token ids, framed by the paper's task tokens `<start>`, `<delim>` and `<extract>`.

Each encoder takes lists, as `Dataset.map(batched=True)` gives them. It truncates texts at their ends so
that an example fits `max_length`, which by default is the tokenizer's `model_max_length`.
"""

from collections.abc import Sequence
from typing import Any

from ..integration.tokenizer import GPT1Tokenizer

_AMPLE_CHARACTERS_PER_TOKEN = 32


class Encoded(dict[str, list[Any]]):
    """Unpadded `input_ids` and `attention_mask`. The attribute `truncated` says which examples were cut."""

    def __init__(self, input_ids: list[Any], truncated: list[bool]) -> None:
        super().__init__(input_ids=input_ids, attention_mask=[_full_mask(ids) for ids in input_ids])
        self.truncated = truncated


def _full_mask(ids: list[Any]) -> list[Any]:
    if isinstance(ids[0], list):  # The example has a row for each choice.
        return [[1] * len(row) for row in ids]
    return [1] * len(ids)


def encode_classification(
    tokenizer: GPT1Tokenizer,
    texts: Sequence[str],
    *,
    max_length: int | None = None,
) -> Encoded:
    """Encode each text as `<start> text <extract>` or, for a head from `finetune`, with its cue."""
    if has_cue(tokenizer):
        return _encode_with_cue(tokenizer, texts, max_length or tokenizer.model_max_length)
    return encode_texts(tokenizer, texts, max_length=max_length)


def has_cue(tokenizer: GPT1Tokenizer) -> bool:
    """Tell whether `finetune` has framed a single text with a cue. Truncation then keeps both ends of a text."""
    return bool(tokenizer.task_tokens and tokenizer.init_kwargs.get("keeps_both_ends"))


def _encode_with_cue(tokenizer: GPT1Tokenizer, texts: Sequence[str], max_length: int) -> Encoded:
    room = max_length - tokenizer.num_special_tokens_to_add()
    truncated = [len(text) > room and len(_leading_ids(tokenizer, [text], room)[0]) > room for text in texts]
    # The tokenizer keeps both ends of a long text, so it need not read the middle.
    end = _AMPLE_CHARACTERS_PER_TOKEN * room
    ends = [f"{text[:end]} {text[-end:]}" if len(text) > 2 * end else text for text in texts]
    return Encoded(tokenizer(ends, truncation=True, max_length=max_length)["input_ids"] if ends else [], truncated)


def encode_entailment(
    tokenizer: GPT1Tokenizer,
    premises: Sequence[str],
    hypotheses: Sequence[str],
    *,
    max_length: int | None = None,
) -> Encoded:
    """Encode each pair as `<start> premise <delim> hypothesis <extract>`, cutting the longer text first."""
    return encode_texts(tokenizer, premises, hypotheses, max_length=max_length)


def encode_similarity(
    tokenizer: GPT1Tokenizer,
    first: Sequence[str],
    second: Sequence[str],
    *,
    max_length: int | None = None,
) -> Encoded:
    """Encode each pair as `<start> a <delim> b <extract>`. A symmetric model adds the other order itself."""
    return encode_texts(tokenizer, first, second, max_length=max_length)


def encode_texts(
    tokenizer: GPT1Tokenizer,
    *columns: Sequence[str],
    max_length: int | None = None,
) -> Encoded:
    """Encode each example as `<start> first <delim> second <extract>`, with one text from each column.

    The longest texts are truncated to one length, so the order of the columns does not change what is cut.
    """
    room = _room_for_texts(tokenizer, max_length, num_texts=len(columns))
    id_columns = [_leading_ids(tokenizer, texts, room) for texts in columns]
    task_tokens = _TaskTokens(tokenizer)
    input_ids = []
    truncated = []
    for parts in zip(*id_columns, strict=True):
        lengths = [len(ids) for ids in parts]
        limit = _length_limit(lengths, room)
        input_ids.append(task_tokens.frame([ids[:limit] for ids in parts]))
        truncated.append(sum(lengths) > room)
    return Encoded(input_ids, truncated)


def encode_multiple_choice(
    tokenizer: GPT1Tokenizer,
    contexts: Sequence[str],
    choices: Sequence[Sequence[str | None]],
    questions: Sequence[str] | None = None,
    *,
    num_choices: int | None = None,
    max_length: int | None = None,
) -> Encoded:
    """Encode each choice as `<start> context question <delim> choice <extract>`.

    Only the context is truncated, and equally for all of an example's choices. A missing choice (`None`)
    gets an empty row.

    Args:
        num_choices: The number of rows for each example; by default, the most choices that any here has.
            Give it if that varies and you encode in batches, because transformers' collator needs it equal
            throughout.
    """
    room = _room_for_texts(tokenizer, max_length, num_texts=2)
    num_choices = _check_choices(choices, num_choices)
    if questions is None:
        questions = [""] * len(contexts)
    all_context_ids = _leading_ids(tokenizer, contexts, room)
    all_question_ids = bare_ids(tokenizer, questions)
    present_choices = [choice for own_choices in choices for choice in own_choices if choice is not None]
    remaining_choice_ids = iter(bare_ids(tokenizer, present_choices))

    task_tokens = _TaskTokens(tokenizer)
    input_ids = []
    truncated = []
    examples = zip(all_context_ids, all_question_ids, choices, strict=True)
    for context_ids, question_ids, own_choices in examples:
        choice_ids = [None if choice is None else next(remaining_choice_ids) for choice in own_choices]
        needed = len(question_ids) + max(len(ids) for ids in choice_ids if ids is not None)
        if needed > room:
            longest = max(filter(None, own_choices), key=len, default="")
            num_task_tokens = 3
            raise ValueError(
                f"A question and its choice {longest[:40]!r} take {needed + num_task_tokens} tokens with no context "
                f"at all, and the model's limit is {room + num_task_tokens}."
            )
        prompt = context_ids[: room - needed] + question_ids
        choice_ids += [None] * (num_choices - len(choice_ids))
        input_ids.append([[] if ids is None else task_tokens.frame([prompt, ids]) for ids in choice_ids])
        truncated.append(len(context_ids) > room - needed)
    return Encoded(input_ids, truncated)


def _check_choices(choices: Sequence[Sequence[str | None]], num_choices: int | None) -> int:
    """Refuse an example with no choices or too many. Return the number of rows that each example gets."""
    most = max(map(len, choices), default=0)
    if num_choices is not None and most > num_choices:
        raise ValueError(f"An example has {most} choices, and num_choices is {num_choices}.")
    for own_choices in choices:
        if isinstance(own_choices, str) or all(choice is None for choice in own_choices):
            raise ValueError("Each example needs a list of choices, with at least one in it.")
    return num_choices or most


def bare_ids(tokenizer: GPT1Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """Tokenize texts without adding task tokens. A text that spells a task token stays text."""
    if isinstance(texts, str):
        raise TypeError("Pass a list of texts, not one text.")
    if len(texts) == 0:
        return []
    prepared = [tokenizer.prepare_text(text) if isinstance(text, str) else text for text in texts]
    return tokenizer(prepared, add_special_tokens=False, verbose=False)["input_ids"]


def _leading_ids(tokenizer: GPT1Tokenizer, texts: Sequence[str], room: int) -> list[list[int]]:
    """Return at least the first `room + 1` ids of each text, without tokenizing all of a very long one."""
    if isinstance(texts, str):
        raise TypeError("Pass a list of texts, not one text.")
    most_characters = _AMPLE_CHARACTERS_PER_TOKEN * room
    # Examples often share a text, as RACE's questions share their article.
    distinct_texts = list(dict.fromkeys(texts))
    rows = bare_ids(tokenizer, [text[:most_characters] for text in distinct_texts])
    ids_of_text = dict(zip(distinct_texts, rows, strict=True))
    # The ids near a cut can differ from those of the whole text, so the cut must lie well beyond the room.
    safe_length = 2 * room + 32
    for text in distinct_texts:
        if len(text) > most_characters and len(ids_of_text[text]) <= safe_length:
            ids_of_text[text] = bare_ids(tokenizer, [text])[0]
    return [ids_of_text[text] for text in texts]


def _room_for_texts(tokenizer: GPT1Tokenizer, max_length: int | None, num_texts: int) -> int:
    """Return the number of tokens that are left for an example's texts beside its task tokens."""
    if max_length is None:
        max_length = tokenizer.model_max_length
    num_task_tokens = num_texts + 1
    room = max_length - num_task_tokens
    if room < num_texts:
        raise ValueError(f"max_length={max_length} leaves no room for text beside {num_task_tokens} task tokens.")
    return room


def _length_limit(lengths: list[int], room: int) -> int:
    """Return the greatest length to which texts can be cut so that together they fit the room."""
    remaining_texts = len(lengths)
    for length in sorted(lengths):
        equal_share = room // remaining_texts
        if length > equal_share:
            return equal_share
        # This text stays whole, and the longer ones share what it leaves.
        room -= length
        remaining_texts -= 1
    return max(lengths)


class _TaskTokens:
    """The ids of the task tokens, which are too slow to look up in the tokenizer for every row."""

    def __init__(self, tokenizer: GPT1Tokenizer) -> None:
        self.start = tokenizer.bos_token_id
        self.delimiter = tokenizer.sep_token_id
        self.extract = tokenizer.eos_token_id

    def frame(self, parts: list[list[int]]) -> list[int]:
        """Join texts' ids as `<start> first <delim> second <extract>`."""
        ids = [self.start, *parts[0]]
        for part in parts[1:]:
            ids += [self.delimiter, *part]
        ids.append(self.extract)
        return ids


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Count the tokens at the start of two rows that are the same in both."""
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))


def count_tokens(input_ids: list[Any]) -> int:
    """Count the tokens that a head computes for one example. The choices' shared prefix counts once."""
    if not isinstance(input_ids[0], list):
        return len(input_ids)
    first, *others = input_ids
    return len(first) + sum(len(row) - shared_length(first, row) for row in others)
