"""GPT-1's tokenizer: the 2018 text rules and BPE, plus the tokens that frame a task's input."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from typing import Any

from tokenizers import AddedToken, Tokenizer, pre_tokenizers, processors
from tokenizers.models import BPE
from transformers import TokenizersBackend
from transformers.utils import logging

from .checkpoints_gpt1 import TOKENIZER_CODE, SavesOwnCode, save_code
from .text_rules_gpt1 import END_OF_WORD, KEPT_NEWLINE, NEWLINES, build_decoder, build_normalizer, build_pre_tokenizer

logger = logging.get_logger(__name__)

FORMAT = 4  # It dates an adapter that is saved beside the tokenizer. Earlier formats have no such mark.
UNKNOWN = "<unk>"
# In the order in which they follow the BPE vocabulary.
TASK_TOKENS = {"bos_token": "<start>", "sep_token": "<delim>", "eos_token": "<extract>", "pad_token": "<pad>"}
_OWN_TOKENS = (UNKNOWN, *TASK_TOKENS.values())
_OWN_TOKEN = re.compile("|".join(_OWN_TOKENS))
_LINE_BREAK = re.compile(rf"(?<=\S)[^\S{NEWLINES}]*[{NEWLINES}]\s*+(?=\S)")
_FORMAT_1_RULES = ("7a394d38071c", "07dcb980d687")  # digests of normalizers to which today's gives the same words


def with_text_rules(backend: Tokenizer) -> Tokenizer:
    """Give a BPE vocabulary GPT-1's way of reading and writing text."""
    backend.normalizer = build_normalizer()
    backend.pre_tokenizer = build_pre_tokenizer()
    backend.decoder = build_decoder()
    return backend


def _digest(step: Any) -> str:
    state = step and json.loads(step.__getstate__())
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:12]


def _read_backend(name: str, saved: str | None, vocab: str | None, merges: str | None) -> Tokenizer:
    if saved:
        backend = Tokenizer.from_file(saved)
        # A file of ours keeps the rules that it was saved with. `OpenAIGPTTokenizer`'s has BERT's.
        if isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer):
            with_text_rules(backend)
        elif _digest(backend.normalizer) in _FORMAT_1_RULES:
            backend.normalizer = build_normalizer()
        return backend
    if vocab and merges:
        return with_text_rules(
            Tokenizer(BPE.from_file(vocab, merges, unk_token=UNKNOWN, end_of_word_suffix=END_OF_WORD))
        )
    raise FileNotFoundError(f"{name} has no tokenizer.json, nor vocab.json and merges.txt.")


def _each_text(change: Callable[[str], str], texts: Any) -> Any:
    if isinstance(texts, list | tuple):
        return type(texts)(_each_text(change, text) for text in texts)
    return change(texts) if isinstance(texts, str) else texts


class GPT1Tokenizer(SavesOwnCode, TokenizersBackend):
    """Turns text into the ids that GPT-1 was trained on.

    A pair is always framed as `<start> a <delim> b <extract>`.

    Args:
        task_tokens: Frame a single text too, as `<start> text <extract>`, and read a text that spells one of these
            tokens as plain text. It suits a task head, and a prompt must not have it. Saved with the tokenizer.
    """

    vocab_files_names = {"tokenizer_file": "tokenizer.json", "vocab_file": "vocab.json", "merges_file": "merges.txt"}
    model_input_names = ["input_ids", "attention_mask"]
    _frame: tuple[Any, ...] | None = None  # what the post-processor was built from; none until `__init__` is done

    def __init__(self, task_tokens: bool = False, **kwargs: Any) -> None:
        name, files = kwargs.get("name_or_path", "The tokenizer"), [kwargs.pop(x, None) for x in self.vocab_files_names]
        backend = kwargs.pop("tokenizer_object", None) or _read_backend(name, *files)
        if getattr(backend.model, "end_of_word_suffix", None) != END_OF_WORD:
            raise ValueError(f"{name} does not hold a GPT-1 vocabulary.")
        backend.add_special_tokens(list(_OWN_TOKENS))

        # What `save_pretrained` noted, because the library would load it otherwise than it was.
        unadded = {role: token for role, token in kwargs.pop("unadded_roles", {}).items() if kwargs.get(role) == token}
        keeps_frame = kwargs.pop("own_frame_for_task_tokens", None) == task_tokens
        keeps_frame = keeps_frame and not kwargs.keys() & {"add_bos_token", "add_eos_token"}
        self.task_tokens, split = task_tokens, kwargs.pop("split_special_tokens", None)
        settings = {"unk_token": UNKNOWN, "model_max_length": 512, **TASK_TOKENS} | kwargs | dict.fromkeys(unadded)
        super().__init__(tokenizer_object=backend, task_tokens=task_tokens, **settings)
        for role, token in unadded.items():
            setattr(self, role, token)
        self.split_special_tokens = split  # none: only the task tokens, and only with `task_tokens`
        self._frame = self._frame_tokens() if keeps_frame else ()
        self._follow_added_tokens()

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Hand the files to `__init__` untouched: the default would drop the rules in `tokenizer.json`."""
        return kwargs

    @property
    def newline_token_id(self) -> int:
        """The token between two paragraphs."""
        return self.convert_tokens_to_ids(f"\n{END_OF_WORD}")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "task_tokens" or name.removesuffix("_id") in TASK_TOKENS:
            self.update_post_processor()

    def _frame_tokens(self) -> tuple[Any, ...]:
        tokens = (self.bos_token, self.sep_token, self.eos_token)
        with_ids = (token and (token, self.convert_tokens_to_ids(token)) for token in tokens)
        return self.task_tokens or self.add_bos_token, self.task_tokens or self.add_eos_token, *with_ids

    @staticmethod
    def _template(opens: bool, closes: bool, *tokens: tuple[str, int] | None) -> processors.TemplateProcessing:
        start, delimiter, extract = ([token[0]] if token else [] for token in tokens)
        return processors.TemplateProcessing(
            single=[*start * opens, "$A", *extract * closes],
            pair=[*start, "$A", *delimiter, "$B:1", *(f"{token}:1" for token in extract)],
            special_tokens=list(filter(None, tokens)),
        )

    def update_post_processor(self) -> None:
        if self._frame is not None and self._frame != (frame := self._frame_tokens()):
            self._frame, self.backend_tokenizer.post_processor = frame, self._template(*frame)

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """A token of which the text rules leave nothing, such as a tab, is looked for before they run."""
        tokens = list(new_tokens) if isinstance(new_tokens, list | tuple) else [new_tokens] if new_tokens else []
        for index, token in enumerate(tokens):
            is_normalized = token.normalized if isinstance(token, AddedToken) else not special_tokens
            if is_normalized and not self.backend_tokenizer.normalizer.normalize_str(str(token)):
                tokens[index] = AddedToken(str(token), normalized=False, special=special_tokens)
        count = super().add_tokens(tokens, special_tokens)
        self._follow_added_tokens()
        return count

    def _follow_added_tokens(self) -> None:
        backend = self.backend_tokenizer
        added = {index: token for index, token in self.added_tokens_decoder.items() if token.content not in _OWN_TOKENS}
        # The decoder gets a token as it was added or as it was normalized, depending on the release.
        words = {word for index, token in added.items() for word in (token.content, backend.id_to_token(index))}
        words |= {backend.normalizer.normalize_str(token.content) for token in added.values() if token.normalized}
        if words := {word for word in words if word and not word.endswith(END_OF_WORD)}:
            backend.decoder = build_decoder(words)

        can_keep = backend.normalizer.normalize_str(KEPT_NEWLINE) == "\n"  # a user's own rules may not know it
        raw = [token for token in self.added_tokens_decoder.values() if can_keep and not token.normalized]
        self._after_newline = tuple(token.content for token in raw if not token.lstrip)
        self._before_newline = tuple(token.content for token in raw if not token.rstrip)
        self.update_post_processor()

    def prepare_text(self, text: str, spell_task_tokens: bool = True) -> str:
        """Change a text, but not its length, so that `backend_tokenizer` reads it as this class does."""
        if spell_task_tokens:  # special tokens match by case, and everything else is lower-cased
            text = _OWN_TOKEN.sub(lambda token: token[0][:2] + token[0][2].upper() + token[0][3:], text)
        if not any(token in text for token in {*self._after_newline, *self._before_newline}):
            return text

        def keep(gap: re.Match[str]) -> str:
            beside_token = text.startswith(self._after_newline, gap.end())
            beside_token = beside_token or text.endswith(self._before_newline, 0, gap.start())
            has_token = any(token in gap[0] for token in self._after_newline)  # the user has added white space
            return KEPT_NEWLINE.ljust(len(gap[0])) if beside_token and not has_token else gap[0]

        return _LINE_BREAK.sub(keep, text)

    def _without_eos(self, text: Any) -> Any:
        """TRL appends the eos token to each text, where the frame would add it. As a word of its own it is text."""
        if not (isinstance(text, str) and self.eos_token and text.endswith(self.eos_token)):
            return text
        if (rest := text.removesuffix(self.eos_token)) and not (rest.endswith(" ") and self.eos_token in _OWN_TOKENS):
            return rest
        logger.warning_once(
            f"A text's last word is {self.eos_token}, which stays text. If TRL appended it, strip your texts first."
        )
        return text

    def _encode_plus(
        self, text: Any, text_pair: Any = None, split_special_tokens: bool | None = None, **kwargs: Any
    ) -> Any:
        split = self.split_special_tokens if split_special_tokens is None else split_special_tokens
        spells = split is None and self.task_tokens
        if (
            spells
            and text_pair is None
            and kwargs.get("add_special_tokens", True)
            and not kwargs.get("is_split_into_words")
        ):
            text = [*map(self._without_eos, text)] if isinstance(text, list | tuple) else self._without_eos(text)
        if not split:
            text, text_pair = _each_text(lambda one: self.prepare_text(one, spells), (text, text_pair))
        # Outside a batch the library takes an empty second text for none. A space has no tokens either.
        text_pair = " " if text_pair == "" else text_pair
        return super()._encode_plus(text, text_pair, split_special_tokens=bool(split), **kwargs)

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """As in transformers. The task tokens that a template writes are tokens, also with `task_tokens=True`."""
        settings = {"split_special_tokens": bool(self.split_special_tokens)} | (
            kwargs.pop("tokenizer_kwargs", None) or {}
        )
        return super().apply_chat_template(*args, tokenizer_kwargs=settings, **kwargs)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        # Or the last call's truncation and padding would be saved, and apply to whoever loads `tokenizer.json`.
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.no_padding()
        usual_frame = self._template(self.task_tokens, self.task_tokens, *self._frame_tokens()[2:])
        has_own_frame = _digest(self.backend_tokenizer.post_processor) != _digest(usual_frame)
        roles, added = self.special_tokens_map, self.get_added_vocab()
        notes = {
            "auto_map": {"AutoTokenizer": [None, f"{TOKENIZER_CODE}.GPT1Tokenizer"]},
            "gpt1_format": FORMAT,
            "split_special_tokens": self.split_special_tokens,
            "own_frame_for_task_tokens": self.task_tokens if has_own_frame else None,
            "unadded_roles": {role: token for role, token in roles.items() if token not in added} or None,
        }
        self.init_kwargs: dict[str, Any] = {
            name: value for name, value in (self.init_kwargs | notes).items() if value is not None or name not in notes
        }
        return super().save_pretrained(save_directory, *args, **kwargs)

    def _save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        save_code(TOKENIZER_CODE, save_directory)  # here, so that `push_to_hub=True` finds it among the new files
        return super()._save_pretrained(save_directory, *args, **kwargs)
