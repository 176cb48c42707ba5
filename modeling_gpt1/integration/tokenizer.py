"""The package's tokenizer, which opens every format, is faster on long batches, and gives whole offsets."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from tokenizers import Encoding, Tokenizer
from tokenizers.models import BPE
from transformers import BatchEncoding

from ..fast.words import encode_by_word
from ..model import tokenization_gpt1 as plain
from ..model.tokenization_gpt1 import END_OF_WORD, NEWLINES, OWN_TOKENS, UNKNOWN
from .migrations import FORMAT, migrate_tokenizer
from .offsets import may_need_widening, widen_offsets
from .saving import TOKENIZER_CODE, SavesPlainCode, save_code
from .text_rules import has_text_rules, with_text_rules

# In fewer characters than this, too few words repeat for the fast path to gain anything.
_LONG_BATCH = 10_000
# This is one short line, with no `<` that could spell a token, and nothing that begins a repair of several characters.
_SIMPLE_TEXT = re.compile(f"[^<&â{NEWLINES}]{{0,2000}}")
# With these values, a call's options neither cut nor pad one text that fits.
_SHORT_PATH_OPTIONS = {
    "add_special_tokens": (True, False),
    "truncation": (True, False, "longest_first"),
    "padding": (True, False, "longest"),
    "return_tensors": (None, "pt", "np"),
}
# The fast path follows these options of a call. Any other must be off.
_FAST_PATH_OPTIONS = {
    "add_special_tokens",
    "padding_strategy",
    "truncation_strategy",
    "max_length",
    "return_attention_mask",
    "split_special_tokens",
    "verbose",
}


class _LazyEncodings(Sequence[Encoding]):
    """The encodings behind `word_ids`, `char_to_token` and the like. They are computed if anyone reads them."""

    def __init__(self, compute: Callable[[], list[Encoding]]) -> None:
        self._get = functools.cache(compute)

    def __getitem__(self, index: Any) -> Any:
        return self._get()[index]

    def __len__(self) -> int:
        return len(self._get())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._get(),)


class GPT1Tokenizer(SavesPlainCode, plain.GPT1Tokenizer):
    """Turns text into the ids that GPT-1 was trained on.

    A pair is always framed as `<start> a <delim> b <extract>`. `cls_token` is `<extract>` too, unless you set it.

    Args:
        task_tokens: Frame a single text too, as `<start> text <extract>`, and read a text that spells one of
            these tokens as plain text. It suits a task head, and a prompt must not have it. Saved with the
            tokenizer.
    """

    vocab_files_names = {
        "tokenizer_file": "tokenizer.json",
        "vocab_file": "vocab.json",
        "merges_file": "merges.txt",
    }

    def __init__(self, task_tokens: bool = False, **kwargs: Any) -> None:
        name = kwargs.get("name_or_path", "The tokenizer")
        files = {argument: kwargs.pop(argument, None) for argument in self.vocab_files_names}
        backend = kwargs.pop("tokenizer_object", None) or _read_backend(name, **files)
        if getattr(backend.model, "end_of_word_suffix", None) != END_OF_WORD:
            raise ValueError(f"{name} does not hold a GPT-1 vocabulary.")
        super().__init__(task_tokens, tokenizer_object=backend, **kwargs)

    @functools.wraps(plain.GPT1Tokenizer.__call__)
    def __call__(self, *args: Any, **kwargs: Any) -> BatchEncoding:
        encoding = self._encode_short(args, kwargs, needs_offsets=True)
        if encoding is None:
            return super().__call__(*args, **kwargs)
        data = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        return BatchEncoding(data, encoding, kwargs.get("return_tensors"), prepend_batch_axis=True, n_sequences=1)

    @functools.wraps(plain.GPT1Tokenizer.encode)
    def encode(self, *args: Any, **kwargs: Any) -> Any:
        encoding = None if "return_tensors" in kwargs else self._encode_short(args, kwargs, needs_offsets=False)
        return super().encode(*args, **kwargs) if encoding is None else encoding.ids

    def _encode_short(self, args: tuple[Any, ...], options: dict[str, Any], needs_offsets: bool) -> Encoding | None:
        """Pass one short text straight to the backend, or return None if the call may have more to do.

        For such a text, transformers would take longer over the options than the text rules take.
        """
        if len(args) != 1 or not self._needs_no_preparing(args[0]) or not self._leaves_short_text_alone(options):
            return None
        # The backend keeps the last call's settings. Changing them here would disturb other threads.
        backend = self.backend_tokenizer
        truncation = backend.truncation
        padding = backend.padding
        would_pad = padding and (padding["length"] or padding["pad_to_multiple_of"])
        if would_pad or backend.encode_special_tokens or (truncation and truncation["strategy"] != "longest_first"):
            return None
        limit = options.get("max_length") or self.model_max_length
        if truncation:
            limit = min(limit, truncation["max_length"])
        is_framed = options.get("add_special_tokens", True)
        if needs_offsets:
            encoding = backend.encode(args[0], add_special_tokens=is_framed)
        else:
            (encoding,) = backend.encode_batch_fast(args, add_special_tokens=is_framed)
        return encoding if len(encoding) < limit else None

    def _needs_no_preparing(self, text: Any) -> bool:
        if not (isinstance(text, str) and _SIMPLE_TEXT.fullmatch(text) and unicodedata.is_normalized("NFC", text)):
            return False
        return not (self.split_special_tokens or (self.task_tokens and text.endswith(self.eos_token or "")))

    def _leaves_short_text_alone(self, options: dict[str, Any]) -> bool:
        for name, value in options.items():
            is_limit = name == "max_length" and type(value) is int and value > 0 and options.get("truncation")
            if not (is_limit or value in _SHORT_PATH_OPTIONS.get(name, ())):
                return False
        lacks_pad_token = options.get("padding") and self.pad_token is None
        return self.model_input_names == plain.GPT1Tokenizer.model_input_names and not lacks_pad_token

    def encode_prepared(self, text: Any, text_pair: Any, options: dict[str, Any]) -> BatchEncoding:
        batch = self._encode_fast(text, options) if text_pair is None else None
        return self._encode_fully(text, text_pair, options) if batch is None else batch

    def _encode_fully(self, text: Any, text_pair: Any, options: dict[str, Any]) -> BatchEncoding:
        """Run the backend on the whole texts, and correct the offsets where it has merged characters."""
        batch = super().encode_prepared(text, text_pair, options)
        if not (batch.is_fast and may_need_widening([text, text_pair]) and has_text_rules(self.backend_tokenizer)):
            return batch

        is_split = bool(options.get("is_split_into_words"))
        is_batched = not isinstance(text[0] if is_split and text else text, str)
        if text_pair is None:
            examples = list(text) if is_batched else [text]
        else:
            examples = list(zip(text, text_pair, strict=True)) if is_batched else [(text, text_pair)]
        example_of_row = [int(index) for index in batch.get("overflow_to_sample_mapping", range(len(examples)))]
        verbatim_ids = {index for index, token in self.added_tokens_decoder.items() if not token.normalized}
        verbatim_ids.discard(self.unk_token_id)

        def widened_encodings() -> list[Encoding]:
            for index, rows in itertools.groupby(range(len(example_of_row)), key=example_of_row.__getitem__):
                widen_offsets([batch.encodings[row] for row in rows], examples[index], is_split, verbatim_ids)
            return batch.encodings

        encodings = _LazyEncodings(widened_encodings)
        if "offset_mapping" in batch:
            offsets = [encoding.offsets for encoding in encodings]
            has_batch_axis = is_batched or options.get("return_tensors") or "overflow_to_sample_mapping" in batch
            batch["offset_mapping"] = offsets if has_batch_axis else offsets[0]
        return BatchEncoding(batch.data, encodings, options.get("return_tensors"), n_sequences=batch.n_sequences)

    def _encode_fast(self, text: Any, options: dict[str, Any]) -> BatchEncoding | None:
        """Encode a long batch word by word, or return None if that would not equal `_encode_fully`."""
        is_batched = isinstance(text, list | tuple)
        texts = list(text) if is_batched else [text]
        if not self._suits_fast_path(texts, options):
            return None
        encode = super().encode_prepared
        bare = {"split_special_tokens": options["split_special_tokens"], "add_special_tokens": False, "verbose": False}
        rows = encode_by_word(texts, lambda lines: encode(lines, None, bare)["input_ids"], self.newline_token_id)
        if rows is None:
            return None

        # A text of one token shows what the frame puts before and after any text.
        sample = encode("a", None, bare | {"add_special_tokens": options["add_special_tokens"]})
        position = sample.sequence_ids().index(0)
        before = sample["input_ids"][:position]
        after = sample["input_ids"][position + 1 :]
        room = None
        if options["truncation_strategy"] != "do_not_truncate":
            room = options["max_length"] - len(before) - len(after)
            if room < 1:
                return None
        rows = [before + ids[:room] + after for ids in rows]
        self._eventual_warn_about_too_long_sequence(max(rows, key=len), options["max_length"], options["verbose"])

        masks = [[1] * len(ids) for ids in rows]
        data: dict[str, Any] = {"input_ids": rows, "attention_mask": masks}
        if not is_batched:
            data = {"input_ids": rows[0], "attention_mask": masks[0]}
        encodings = _LazyEncodings(lambda: self._encode_fully(texts, None, options).encodings)
        return BatchEncoding(data, encodings, n_sequences=1)

    def _suits_fast_path(self, texts: list[Any], options: dict[str, Any]) -> bool:
        if not all(isinstance(text, str) for text in texts) or sum(map(len, texts)) < _LONG_BATCH:
            return False
        asks_only_for_ids = (
            options.keys() >= _FAST_PATH_OPTIONS
            and not any(value for name, value in options.items() if name not in _FAST_PATH_OPTIONS)
            and options["padding_strategy"] == "do_not_pad"
            and options["truncation_strategy"] != "only_second"
            and options["return_attention_mask"] is not False
            and self.truncation_side == "right"
            and "token_type_ids" not in self.model_input_names
            and "attention_mask" in self.model_input_names
        )
        # A user's own rules or tokens may span several words, and BPE dropout splits a word anew each time.
        reads_words_alone = (
            has_text_rules(self.backend_tokenizer)
            and self.get_added_vocab().keys() <= set(OWN_TOKENS)
            and not self.backend_tokenizer.model.dropout
        )
        return asks_only_for_ids and reads_words_alone and self.newline_token_id != self.unk_token_id

    def save_pretrained(self, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        """Save the tokenizer as in transformers, with its code."""
        auto_map = {"AutoTokenizer": [None, f"{TOKENIZER_CODE}.GPT1Tokenizer"]}
        self.init_kwargs = self.init_kwargs | {"auto_map": auto_map, "gpt1_format": FORMAT}
        return super().save_pretrained(*args, **kwargs)

    def _save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        *args: Any,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        # `push_to_hub=True` uploads only the files that change during this step, so the code is saved here.
        save_code(TOKENIZER_CODE, save_directory)
        return super()._save_pretrained(save_directory, *args, **kwargs)


def _read_backend(
    name: str,
    tokenizer_file: str | None,
    vocab_file: str | None,
    merges_file: str | None,
) -> Tokenizer:
    if tokenizer_file:
        backend = Tokenizer.from_file(tokenizer_file)
        migrate_tokenizer(backend)
        return backend
    if vocab_file and merges_file:
        bpe = BPE.from_file(vocab_file, merges_file, unk_token=UNKNOWN, end_of_word_suffix=END_OF_WORD)
        return with_text_rules(Tokenizer(bpe))
    raise FileNotFoundError(f"{name} has no tokenizer.json, nor vocab.json and merges.txt.")
