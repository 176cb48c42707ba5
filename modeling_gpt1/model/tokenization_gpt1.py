"""GPT-1's tokenizer. The 2018 text rules and BPE are in tokenizer.json, and this adds the tokens that frame a task."""

import re
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, processors
from transformers import TokenizersBackend

END_OF_WORD = "</w>"
UNKNOWN = "<unk>"
TASK_TOKENS = {"bos_token": "<start>", "sep_token": "<delim>", "eos_token": "<extract>", "pad_token": "<pad>"}
OWN_TOKENS = (UNKNOWN, *TASK_TOKENS.values())
NEWLINES = "\n\r\u0085\u2028\u2029"
KEPT_NEWLINE = "\ufdd0"  # The rules strip the text beside an added token, but turn this into a newline.
_LINE_BREAK = re.compile(rf"(?<=\S)[^\S{NEWLINES}]*[{NEWLINES}]\s*+(?=\S)")


class _Words(str):
    """Tokens that have been joined already, and which therefore end at the end of a word."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class GPT1Tokenizer(TokenizersBackend):
    """Frames a pair as `<start> a <delim> b <extract>` and, with `task_tokens`, a text as `<start> text <extract>`."""

    vocab_files_names = {"tokenizer_file": "tokenizer.json"}
    model_input_names = ["input_ids", "attention_mask"]
    _frame: tuple[Any, ...] | None = None  # What the post-processor was built from. It is None during `__init__`.

    def __init__(self, task_tokens: bool = False, tokenizer_file: Any = None, **kwargs: Any) -> None:
        backend = kwargs.pop("tokenizer_object", None) or Tokenizer.from_file(tokenizer_file)
        backend.add_special_tokens(list(OWN_TOKENS))
        # `save_pretrained` leaves these three notes.
        split_special_tokens = kwargs.pop("split_special_tokens", None)
        has_own_frame = kwargs.pop("own_frame_for_task_tokens", None) == task_tokens
        unadded = {role: token for role, token in kwargs.pop("unadded_roles", {}).items() if kwargs.get(role) == token}

        settings = {"unk_token": UNKNOWN, "model_max_length": 512, **TASK_TOKENS, **kwargs}
        settings |= dict.fromkeys(unadded)  # transformers would add these tokens to the vocabulary.
        settings.setdefault("cls_token", settings["eos_token"])  # It has read the whole input, as BERT's has.
        self.task_tokens = task_tokens
        super().__init__(tokenizer_object=backend, task_tokens=task_tokens, **settings)
        for role, token in unadded.items():
            setattr(self, role, token)
        self.split_special_tokens = split_special_tokens  # None spells only our own tokens, and only with task_tokens.
        keeps_frame = has_own_frame and "add_bos_token" not in kwargs and "add_eos_token" not in kwargs
        self._frame = self._describe_frame(False, False) if keeps_frame else ()
        self._follow_added_tokens()

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        return kwargs  # The default would drop the rules in tokenizer.json.

    @property
    def newline_token_id(self) -> int:
        return self.convert_tokens_to_ids(f"\n{END_OF_WORD}")

    def _encode_plus(self, text: Any, text_pair: Any = None, split_special_tokens: Any = None, **kwargs: Any) -> Any:
        split = self.split_special_tokens if split_special_tokens is None else split_special_tokens
        spells_task_tokens = split is None and self.task_tokens
        is_alone = (
            text_pair is None and kwargs.get("add_special_tokens", True) and not kwargs.get("is_split_into_words")
        )
        if spells_task_tokens and is_alone:
            text = [self._without_eos(x) for x in text] if isinstance(text, list | tuple) else self._without_eos(text)
        is_cut = kwargs.get("truncation_strategy") == "longest_first" and not kwargs.get("return_overflowing_tokens")
        if self.task_tokens and self.init_kwargs.get("keeps_both_ends") and is_alone and is_cut:
            text = self._without_middle(text, kwargs["max_length"] - self.num_special_tokens_to_add())
        if not split:
            text, text_pair = self.prepare_text((text, text_pair), spells_task_tokens)
        text_pair = " " if text_pair == "" else text_pair  # transformers would take an empty second text for none.
        return self.encode_prepared(text, text_pair, {**kwargs, "split_special_tokens": bool(split)})

    def encode_prepared(self, text: Any, text_pair: Any, options: dict[str, Any]) -> Any:
        return super()._encode_plus(text, text_pair, **options)

    def prepare_text(self, text: Any, spell_task_tokens: bool = True) -> Any:
        """Change a text, but not its length, so that `backend_tokenizer` reads it as this class does."""
        if not isinstance(text, str):
            is_batch = isinstance(text, list | tuple)
            return type(text)(self.prepare_text(each, spell_task_tokens) for each in text) if is_batch else text
        for token in OWN_TOKENS if spell_task_tokens else ():
            text = text.replace(token, token[:2] + token[2].upper() + token[3:])  # The rules lower-case it again.
        if not any(token in text for token in self._keeps_newline_before + self._keeps_newline_after):
            return text

        def mark(line_break: re.Match[str]) -> str:
            precedes_token = text.startswith(self._keeps_newline_before, line_break.end())
            follows_token = text.endswith(self._keeps_newline_after, 0, line_break.start())
            holds_token = any(token in line_break[0] for token in self._keeps_newline_before)
            is_kept = (precedes_token or follows_token) and not holds_token
            return KEPT_NEWLINE.ljust(len(line_break[0])) if is_kept else line_break[0]

        return _LINE_BREAK.sub(mark, text)

    def _without_middle(self, text: Any, room: int) -> Any:
        """Blank the words in the middle of a text that has more tokens than there is room for."""
        if not isinstance(text, str):
            return [self._without_middle(each, room) for each in text]
        tokens = self(text if len(text) > room > 1 else "", add_special_tokens=False, verbose=False).encodings[0]
        if len(tokens) <= room:
            return text
        first, last = (tokens.word_to_chars(tokens.word_ids[index]) for index in (room // 2, -1 - room // 2))
        return text[: first[0]].ljust(last[1]) + text[last[1] :] if first != last else text

    def _without_eos(self, text: Any) -> Any:
        """Remove the eos token that TRL appends to each text, because the frame adds it. After a space, it is text."""
        rest = text.removesuffix(self.eos_token or "") if isinstance(text, str) else ""
        return text if not rest or (rest.endswith(" ") and self.eos_token in OWN_TOKENS) else rest

    def apply_chat_template(self, *args: Any, tokenizer_kwargs: Any = None, **kwargs: Any) -> Any:
        """Apply the template as in transformers. The task tokens that it writes are never read as text."""
        options = {"split_special_tokens": bool(self.split_special_tokens), **(tokenizer_kwargs or {})}
        return super().apply_chat_template(*args, tokenizer_kwargs=options, **kwargs)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        # The token-classification pipeline joins each word's tokens, and then joins the results.
        tokens = [token + END_OF_WORD if isinstance(token, _Words) else token for token in tokens]
        return _Words(super().convert_tokens_to_string(tokens).removeprefix(" "))

    def __setattr__(self, name: str, value: Any) -> None:
        cls_follows = name.removesuffix("_id") == "eos_token" and self._frame and self.cls_token == self.eos_token
        super().__setattr__(name, value)
        if cls_follows:
            self.cls_token: str | None = self.eos_token
        if name == "task_tokens" or name.removesuffix("_id") in TASK_TOKENS:
            self.update_post_processor()

    def update_post_processor(self) -> None:
        """Rebuild the post-processor if the task tokens have changed. Until then, a user's own one stays."""
        if self._frame is not None and self._frame != self._describe_frame(self.add_bos_token, self.add_eos_token):
            self._frame = self._describe_frame(self.add_bos_token, self.add_eos_token)
            self.backend_tokenizer.post_processor = _build_frame(*self._frame)

    def _describe_frame(self, opens: bool, closes: bool) -> tuple[Any, ...]:
        tokens = [self.bos_token, self.sep_token, self.eos_token]
        ids = {token: self.convert_tokens_to_ids(token) for token in tokens if token}
        return *tokens, ids, self.task_tokens or opens, self.task_tokens or closes

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """Add tokens as in transformers. A word that the vocabulary can spell is matched only as a whole word."""
        backend = self.backend_tokenizer
        tokens = []
        for token in new_tokens if isinstance(new_tokens, list | tuple) else filter(None, [new_tokens]):
            if isinstance(token, str) and not special_tokens:
                token = AddedToken(token, single_word=self.unk_token_id not in backend.encode(token).ids)
            if getattr(token, "normalized", False) and not backend.normalizer.normalize_str(str(token)):
                token = AddedToken(str(token), normalized=False, special=special_tokens)  # The rules would erase it.
            tokens.append(token)
        count = super().add_tokens(tokens, special_tokens)

        # Each decodes as a word. The decoder gets it as it was added or as it was normalized, depending on the release.
        spellings = {str(token) for token in tokens} - set(OWN_TOKENS)
        spellings |= {backend.normalizer.normalize_str(token) for token in spellings}
        words = "|".join(re.escape(word) for word in sorted(spellings) if word and not word.endswith(END_OF_WORD))
        if words:
            end_word = decoders.Replace(Regex(rf"\A(?:{words})\z\K"), END_OF_WORD)
            backend.decoder = decoders.Sequence([end_word, backend.decoder])
        self._follow_added_tokens()
        return count

    def _follow_added_tokens(self) -> None:
        has_our_rules = self.backend_tokenizer.normalizer.normalize_str(KEPT_NEWLINE) == "\n"
        raw_tokens = [token for token in self.added_tokens_decoder.values() if has_our_rules and not token.normalized]
        self._keeps_newline_before = tuple(token.content for token in raw_tokens if not token.lstrip)
        self._keeps_newline_after = tuple(token.content for token in raw_tokens if not token.rstrip)
        self.update_post_processor()

    def save_pretrained(self, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        backend = self.backend_tokenizer
        backend.no_truncation()  # The last call's settings would apply to whoever loads tokenizer.json.
        backend.no_padding()
        has_own_frame = repr(backend.post_processor) != repr(_build_frame(*self._describe_frame(False, False)))
        unadded = {role: x for role, x in self.special_tokens_map.items() if x not in self.get_added_vocab()}
        notes = {
            "split_special_tokens": self.split_special_tokens,
            "own_frame_for_task_tokens": self.task_tokens if has_own_frame else None,
            "unadded_roles": unadded or None,
        }
        settings = self.init_kwargs | notes  # transformers writes these to tokenizer_config.json.
        self.init_kwargs: dict[str, Any] = {k: v for k, v in settings.items() if v is not None or k not in notes}
        return super().save_pretrained(*args, **kwargs)


def _build_frame(start: Any, delimiter: Any, extract: Any, ids: dict[str, int], opens: bool, closes: bool) -> Any:
    """Build the post-processor. `$A` and `$B` stand for the texts, and `:1` is the second token type."""
    single = [opens and start, "$A", closes and extract]
    pair = [start, "$A", delimiter, "$B:1", extract and f"{extract}:1"]
    return processors.TemplateProcessing(list(filter(None, single)), list(filter(None, pair)), list(ids.items()))
