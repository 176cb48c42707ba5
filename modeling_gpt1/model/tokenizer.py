"""GPT-1's tokenizer: the 2018 text rules and BPE, plus the tokens that frame a task's input."""

import os
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers, processors
from tokenizers.models import BPE
from transformers import TokenizersBackend

from .standalone import ENTRY, SavesOwnCode, save_code
from .text_rules import END_OF_WORD, build_decoder, build_normalizer, build_pre_tokenizer

UNKNOWN = "<unk>"
# In the order in which they follow the BPE vocabulary.
TASK_TOKENS = {"bos_token": "<start>", "sep_token": "<delim>", "eos_token": "<extract>", "pad_token": "<pad>"}


def with_text_rules(backend: Tokenizer) -> Tokenizer:
    """Give a BPE vocabulary GPT-1's way of reading and writing text."""
    backend.normalizer = build_normalizer()
    backend.pre_tokenizer = build_pre_tokenizer()
    backend.decoder = build_decoder()
    return backend


class GPT1Tokenizer(SavesOwnCode, TokenizersBackend):
    """Turns text into the ids that GPT-1 was trained on.

    A pair is always framed as `<start> a <delim> b <extract>`.

    Args:
        task_tokens: Frame a single text too, as `<start> text <extract>`, and read a text that spells one of these
            tokens as plain text. The task heads need this, and a prompt must not have it. Saved with the tokenizer.
    """

    vocab_files_names = {"tokenizer_file": "tokenizer.json", "vocab_file": "vocab.json", "merges_file": "merges.txt"}
    model_input_names = ["input_ids", "attention_mask"]

    def __init__(self, task_tokens: bool = False, **kwargs: Any) -> None:
        saved, vocab, merges = (kwargs.pop(name, None) for name in self.vocab_files_names)
        backend = kwargs.pop("tokenizer_object", None)
        if backend is None and saved:
            backend = Tokenizer.from_file(saved)
            # A file of ours keeps the rules that it was saved with. `OpenAIGPTTokenizer`'s has BERT's.
            if isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer):
                with_text_rules(backend)
        elif backend is None and vocab and merges:
            bpe = BPE.from_file(vocab, merges, unk_token=UNKNOWN, end_of_word_suffix=END_OF_WORD)
            backend = with_text_rules(Tokenizer(bpe))
        elif backend is None:
            raise FileNotFoundError(
                f"{kwargs.get('name_or_path', 'The tokenizer')} has no tokenizer.json, nor vocab.json and merges.txt."
            )
        if getattr(backend.model, "end_of_word_suffix", None) != END_OF_WORD:
            raise ValueError(f"{kwargs.get('name_or_path', 'The tokenizer')} does not hold a GPT-1 vocabulary.")
        backend.add_special_tokens([UNKNOWN, *TASK_TOKENS.values()])

        self.task_tokens = task_tokens
        defaults = {"unk_token": UNKNOWN, "model_max_length": 512, "split_special_tokens": task_tokens, **TASK_TOKENS}
        super().__init__(tokenizer_object=backend, task_tokens=task_tokens, **defaults | kwargs)
        if self.split_special_tokens == task_tokens:
            del self.init_kwargs["split_special_tokens"]  # unsaved, it follows `task_tokens` on the next load too
        self.update_post_processor()

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Hand the files to `__init__` untouched: the default would drop the rules in `tokenizer.json`."""
        return kwargs

    @property
    def newline_token_id(self) -> int:
        """The token between two paragraphs."""
        return self.convert_tokens_to_ids(f"\n{END_OF_WORD}")

    def update_post_processor(self) -> None:
        start, delimiter, extract = self.bos_token, self.sep_token, self.eos_token
        self.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single=[start, "$A", extract] if self.task_tokens else ["$A"],
            pair=[start, "$A", delimiter, "$B:1", f"{extract}:1"],
            special_tokens=[(token, self.convert_tokens_to_ids(token)) for token in (start, delimiter, extract)],
        )

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> Any:
        # Outside a batch the library takes an empty second text for none. A space has no tokens either.
        return super()._encode_plus(text, " " if text_pair == "" else text_pair, **kwargs)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        # Or the last call's truncation and padding would be saved, and apply to whoever loads `tokenizer.json`.
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.no_padding()
        self.init_kwargs["auto_map"] = {"AutoTokenizer": [None, f"{ENTRY}.GPT1Tokenizer"]}
        return super().save_pretrained(save_directory, *args, **kwargs)

    def _save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        save_code(save_directory)  # here, so that `push_to_hub=True` finds it among the new files
        return super()._save_pretrained(save_directory, *args, **kwargs)
