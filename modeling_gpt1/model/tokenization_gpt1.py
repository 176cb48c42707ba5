"""GPT-1's tokenizer: the 2018 text rules and BPE, plus the tokens that frame a task's input."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tokenizers import AddedToken, Encoding, Tokenizer, processors
from tokenizers.models import BPE
from transformers import BatchEncoding, TokenizersBackend
from transformers.utils import logging

from .migration_gpt1 import FORMAT, migrate_tokenizer
from .offsets_gpt1 import may_need_widening, widen_offsets
from .saving_gpt1 import TOKENIZER_CODE, SavesOwnCode, save_code
from .text_rules_gpt1 import (
    END_OF_WORD,
    KEPT_NEWLINE,
    NEWLINES,
    build_decoder,
    has_text_rules,
    step_settings,
    with_text_rules,
)
from .words_gpt1 import encode_by_word

logger = logging.get_logger(__name__)

UNKNOWN = "<unk>"
# These follow the BPE vocabulary, in this order.
TASK_TOKENS = {
    "bos_token": "<start>",
    "sep_token": "<delim>",
    "eos_token": "<extract>",
    "pad_token": "<pad>",
}
_OWN_TOKENS = (UNKNOWN, *TASK_TOKENS.values())
_ANY_OWN_TOKEN = re.compile("|".join(_OWN_TOKENS))
# This matches the white space between two words if it holds a newline.
_LINE_BREAK = re.compile(rf"(?<=\S)[^\S{NEWLINES}]*[{NEWLINES}]\s*+(?=\S)")
# In fewer characters than this, too few words repeat for the fast path to gain anything.
_LONG_BATCH = 10_000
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


class _Template(NamedTuple):
    """The task tokens around a text. Each is a token with its id, or None if the user removed it."""

    start: tuple[str, int] | None
    delimiter: tuple[str, int] | None
    extract: tuple[str, int] | None
    opens_single_text: bool
    closes_single_text: bool

    def build(self) -> processors.TemplateProcessing:
        """Build the post-processor. `$A` and `$B` stand for the texts, and `:1` is the second token type."""
        single = ["$A"]
        pair = ["$A", "$B:1"]
        if self.delimiter:
            pair.insert(1, self.delimiter[0])
        if self.start:
            pair.insert(0, self.start[0])
            if self.opens_single_text:
                single.insert(0, self.start[0])
        if self.extract:
            pair.append(f"{self.extract[0]}:1")
            if self.closes_single_text:
                single.append(self.extract[0])
        tokens = [token for token in (self.start, self.delimiter, self.extract) if token]
        return processors.TemplateProcessing(single=single, pair=pair, special_tokens=tokens)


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


class _Words(str):
    """Tokens that `convert_tokens_to_string` has already joined, and which therefore end at the end of a word."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class GPT1Tokenizer(SavesOwnCode, TokenizersBackend):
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
    model_input_names = ["input_ids", "attention_mask"]
    _is_initialized = False
    _applied_template: _Template | None = None

    def __init__(self, task_tokens: bool = False, **kwargs: Any) -> None:
        name = kwargs.get("name_or_path", "The tokenizer")
        files = {argument: kwargs.pop(argument, None) for argument in self.vocab_files_names}
        backend = kwargs.pop("tokenizer_object", None) or _read_backend(name, **files)
        if getattr(backend.model, "end_of_word_suffix", None) != END_OF_WORD:
            raise ValueError(f"{name} does not hold a GPT-1 vocabulary.")
        backend.add_special_tokens(list(_OWN_TOKENS))

        # These three come from `_notes_for_loading`.
        split_special_tokens = kwargs.pop("split_special_tokens", None)
        saved_roles = kwargs.pop("unadded_roles", {})
        has_own_frame = kwargs.pop("own_frame_for_task_tokens", None) == task_tokens

        # transformers adds the token of each role to the vocabulary, so these roles are set afterwards.
        unadded_roles = {role: token for role, token in saved_roles.items() if kwargs.get(role) == token}
        settings = {"unk_token": UNKNOWN, "model_max_length": 512, **TASK_TOKENS, **kwargs}
        for role in unadded_roles:
            settings[role] = None
        self.task_tokens = task_tokens
        super().__init__(tokenizer_object=backend, task_tokens=task_tokens, **settings)
        for role, token in unadded_roles.items():
            setattr(self, role, token)

        # With None, only the task tokens are read as text, and only with `task_tokens`.
        self.split_special_tokens = split_special_tokens
        asks_for_frame = "add_bos_token" in kwargs or "add_eos_token" in kwargs
        if has_own_frame and not asks_for_frame:
            # The saved post-processor stays until a token changes.
            self._applied_template = self._template()
        self._is_initialized = True
        self._follow_added_tokens()

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Hand the files to `__init__` untouched: the default would drop the rules in `tokenizer.json`."""
        return kwargs

    @property
    def newline_token_id(self) -> int:
        """Return the id of the token between two paragraphs."""
        return self.convert_tokens_to_ids(f"\n{END_OF_WORD}")

    # Encoding

    def _encode_plus(
        self, text: Any, text_pair: Any = None, split_special_tokens: bool | None = None, **kwargs: Any
    ) -> Any:
        """Prepare the texts, then encode them. Every way of encoding goes through here."""
        if split_special_tokens is None:
            split_special_tokens = self.split_special_tokens
        spell_task_tokens = split_special_tokens is None and self.task_tokens

        gets_single_frame = text_pair is None and kwargs.get("add_special_tokens", True)
        if spell_task_tokens and gets_single_frame and not kwargs.get("is_split_into_words"):
            if isinstance(text, list | tuple):
                text = [self._without_eos(each) for each in text]
            else:
                text = self._without_eos(text)

        if not split_special_tokens:
            prepare = functools.partial(self.prepare_text, spell_task_tokens=spell_task_tokens)
            text = _map_texts(prepare, text)
            text_pair = _map_texts(prepare, text_pair)

        # Outside a batch, transformers takes an empty second text for none. A space has no tokens either.
        if text_pair == "":
            text_pair = " "
        options = {**kwargs, "split_special_tokens": bool(split_special_tokens)}
        if text_pair is None:
            batch = self._encode_fast(text, options)
            if batch is not None:
                return batch
        return self._encode_fully(text, text_pair, options)

    def _encode_fully(self, text: Any, text_pair: Any, options: dict[str, Any]) -> BatchEncoding:
        """Run the backend on the whole texts, and correct the offsets where it has merged characters."""
        batch = super()._encode_plus(text, text_pair, **options)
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
        encode = functools.partial(super()._encode_plus, split_special_tokens=options["split_special_tokens"])
        rows = encode_by_word(
            texts,
            lambda lines: encode(lines, add_special_tokens=False, verbose=False)["input_ids"],
            self.newline_token_id,
        )
        if rows is None:
            return None

        # A text of one token shows what the frame puts before and after any text.
        sample = encode("a", add_special_tokens=options["add_special_tokens"], verbose=False)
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
            and self.get_added_vocab().keys() <= set(_OWN_TOKENS)
            and not self.backend_tokenizer.model.dropout
        )
        return asks_only_for_ids and reads_words_alone and self.newline_token_id != self.unk_token_id

    def prepare_text(self, text: str, spell_task_tokens: bool = True) -> str:
        """Change a text, but not its length, so that `backend_tokenizer` reads it as this class does."""
        if spell_task_tokens:
            text = _ANY_OWN_TOKEN.sub(_disguise_token, text)
        return self._keep_newlines(text)

    def _keep_newlines(self, text: str) -> str:
        """Mark each newline that is next to an added token, where the text rules would strip it."""
        if not any(token in text for token in {*self._keep_newline_before, *self._keep_newline_after}):
            return text

        def mark(line_break: re.Match[str]) -> str:
            white_space = line_break[0]
            precedes_token = text.startswith(self._keep_newline_before, line_break.end())
            follows_token = text.endswith(self._keep_newline_after, 0, line_break.start())
            # The user may have added white space itself as a token.
            holds_token = any(token in white_space for token in self._keep_newline_before)
            if (precedes_token or follows_token) and not holds_token:
                return KEPT_NEWLINE.ljust(len(white_space))
            return white_space

        return _LINE_BREAK.sub(mark, text)

    def _without_eos(self, text: Any) -> Any:
        """Remove the eos token that TRL appends to each text, because the frame adds it too."""
        if not (isinstance(text, str) and self.eos_token and text.endswith(self.eos_token)):
            return text
        rest = text.removesuffix(self.eos_token)
        is_separate_word = rest.endswith(" ") and self.eos_token in _OWN_TOKENS
        if rest and not is_separate_word:
            return rest
        logger.warning_once(
            f"A text's last word is {self.eos_token}, which stays text. If TRL appended it, strip your texts first.",
        )
        return text

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the template as in transformers. The task tokens that it writes are never read as text."""
        tokenizer_kwargs = dict(kwargs.pop("tokenizer_kwargs", None) or {})
        tokenizer_kwargs.setdefault("split_special_tokens", bool(self.split_special_tokens))
        return super().apply_chat_template(*args, tokenizer_kwargs=tokenizer_kwargs, **kwargs)

    # Decoding

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        """Join tokens as `decode` does, but with no space in front."""
        # The token-classification pipeline joins each word's tokens, and then joins the results.
        tokens = [token + END_OF_WORD if isinstance(token, _Words) else token for token in tokens]
        return _Words(super().convert_tokens_to_string(tokens).removeprefix(" "))

    # Following the user's changes to the tokens

    def __getattr__(self, name: str) -> Any:
        # Scripts look for the token that has read the whole input under BERT's name. Here it ends the frame.
        asks_for_cls = name in ("cls_token", "cls_token_id") and self._is_initialized
        if asks_for_cls and "cls_token" not in self.special_tokens_map:
            name = name.replace("cls", "eos")
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "task_tokens" or name.removesuffix("_id") in TASK_TOKENS:
            self.update_post_processor()

    def update_post_processor(self) -> None:
        """Rebuild the post-processor if the task tokens have changed. Until then, a user's own one stays."""
        if not self._is_initialized:
            return
        template = self._template()
        if template != self._applied_template:
            self.backend_tokenizer.post_processor = template.build()
            self._applied_template = template

    def _template(self) -> _Template:
        def with_id(token: str | None) -> tuple[str, int] | None:
            return (token, self.convert_tokens_to_ids(token)) if token else None

        return _Template(
            start=with_id(self.bos_token),
            delimiter=with_id(self.sep_token),
            extract=with_id(self.eos_token),
            opens_single_text=self.task_tokens or self.add_bos_token,
            closes_single_text=self.task_tokens or self.add_eos_token,
        )

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """Add tokens as in transformers. One that the text rules would erase, like a tab, skips them."""
        if not isinstance(new_tokens, list | tuple):
            new_tokens = [new_tokens] if new_tokens else []
        tokens = []
        for token in new_tokens:
            is_normalized = token.normalized if isinstance(token, AddedToken) else not special_tokens
            if is_normalized and not self.backend_tokenizer.normalizer.normalize_str(str(token)):
                token = AddedToken(str(token), normalized=False, special=special_tokens)
            tokens.append(token)
        count = super().add_tokens(tokens, special_tokens)
        self._follow_added_tokens()
        return count

    def _follow_added_tokens(self) -> None:
        """Bring the decoder, the kept newlines and the post-processor up to date with the added tokens."""
        backend = self.backend_tokenizer
        words = self._added_words()
        if words:
            backend.decoder = build_decoder(words)

        # The text is cut at a token that is not normalized before the rules run. A user's rules may
        # lack our mark.
        raw_tokens = []
        if backend.normalizer.normalize_str(KEPT_NEWLINE) == "\n":
            raw_tokens = [token for token in self.added_tokens_decoder.values() if not token.normalized]
        self._keep_newline_before = tuple(token.content for token in raw_tokens if not token.lstrip)
        self._keep_newline_after = tuple(token.content for token in raw_tokens if not token.rstrip)
        self.update_post_processor()

    def _added_words(self) -> set[str]:
        """Return the user's added tokens that the decoder must treat as whole words."""
        backend = self.backend_tokenizer
        spellings = set()
        for token_id, token in self.added_tokens_decoder.items():
            if token.content in _OWN_TOKENS:
                continue
            # The decoder gets a token as it was added or as it was normalized, depending on the release.
            spellings.add(token.content)
            spellings.add(backend.id_to_token(token_id))
            if token.normalized:
                spellings.add(backend.normalizer.normalize_str(token.content))
        return {word for word in spellings if word and not word.endswith(END_OF_WORD)}

    # Saving

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        *args: Any,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        """Save the tokenizer as in transformers, with its code."""
        # The last call's truncation and padding would be saved, and apply to whoever loads tokenizer.json.
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.no_padding()

        # transformers writes `init_kwargs` to tokenizer_config.json.
        settings = dict(self.init_kwargs)
        for name, value in self._notes_for_loading().items():
            if value is None:
                settings.pop(name, None)
            else:
                settings[name] = value
        self.init_kwargs: dict[str, Any] = settings
        return super().save_pretrained(save_directory, *args, **kwargs)

    def _notes_for_loading(self) -> dict[str, Any]:
        """Return what `__init__` needs to load the tokenizer as it is now. None means no note."""
        usual_template = self._template()._replace(
            opens_single_text=self.task_tokens, closes_single_text=self.task_tokens
        )
        post_processor = self.backend_tokenizer.post_processor
        has_own_frame = step_settings(post_processor) != step_settings(usual_template.build())
        added = self.get_added_vocab()
        roles = self.special_tokens_map
        unadded_roles = {role: token for role, token in roles.items() if token not in added}
        return {
            "auto_map": {"AutoTokenizer": [None, f"{TOKENIZER_CODE}.GPT1Tokenizer"]},
            "gpt1_format": FORMAT,
            "split_special_tokens": self.split_special_tokens,
            "own_frame_for_task_tokens": self.task_tokens if has_own_frame else None,
            "unadded_roles": unadded_roles or None,
        }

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


def _map_texts(change: Callable[[str], str], texts: Any) -> Any:
    """Apply a change to every string in nested lists and tuples."""
    if isinstance(texts, str):
        return change(texts)
    if isinstance(texts, list | tuple):
        return type(texts)(_map_texts(change, text) for text in texts)
    return texts


def _disguise_token(match: re.Match[str]) -> str:
    """Turn `<pad>` into `<pAd>`, which misses the token, and which the text rules lower-case again."""
    token = match[0]
    return token[:2] + token[2].upper() + token[3:]
