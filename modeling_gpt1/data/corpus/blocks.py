"""Tokenizes a corpus once, into a file, and cuts that into blocks for training and validation."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from huggingface_hub import cached_assets_path
from tokenizers import Tokenizer
from torch import Tensor
from tqdm.auto import tqdm

from ...integration.tokenizer import GPT1Tokenizer
from ...support.files import write_json
from ..vocabulary_check import check_unknown_share
from .sources import CorpusSource, Documents

_HELD_OUT_SHARE = 0.01
_MOST_HELD_OUT_BLOCKS = 1024
_MOST_SECTIONS = 16
_TOKENS_TO_INSPECT = 10_000
_CHARACTERS_PER_BATCH = 2**20


def load_corpus(
    source: CorpusSource | Documents,
    tokenizer: GPT1Tokenizer,
    block_size: int,
    cache_dir: str | os.PathLike[str] | None = None,
    ends_documents: bool = False,
) -> "Corpus":
    """Tokenize a corpus on all cores, or find its tokens in the cache (by default in `HF_HOME/assets`).

    With `ends_documents`, the eos token comes between two documents, so that a model learns to end a text.
    """
    if not isinstance(source, CorpusSource):
        source = CorpusSource(source)
    backend = _plain_backend(tokenizer)
    path = _cache_path(source, backend, cache_dir, ends_documents)

    summary_path = path.with_suffix(".json")  # It is written last, so it marks the tokens as complete.
    with FileLock(path.with_suffix(".lock")):  # One process tokenizes, and the others wait.
        if not (summary_path.exists() and path.exists()):
            summary_path.unlink(missing_ok=True)
            write_json(summary_path, _tokenize(source, tokenizer, backend, path, ends_documents))
    summary = json.loads(summary_path.read_bytes())
    corpus = Corpus(path, block_size=block_size, **summary)

    if corpus.tokens == 0:
        raise ValueError(f"The corpus {source.name} is empty.")
    spaced = np.memmap(path, dtype=corpus.dtype, mode="r")[:: max(1, corpus.tokens // _TOKENS_TO_INSPECT)]
    check_unknown_share(float(np.mean(spaced == tokenizer.unk_token_id)), f"the corpus {source.name}")
    if corpus.tokens < 2 * block_size:
        raise ValueError(
            f"The corpus {source.name} is too short: it has {corpus.tokens:,} tokens, and needs "
            f"{2 * block_size:,} for one block of {block_size} to train on and one to hold out."
        )
    return corpus


def collate_blocks(blocks: list[dict[str, Tensor]]) -> dict[str, Any]:
    """Stack blocks into a batch for `GPT1ForCausalLM`, which then returns the loss and no logits."""
    input_ids = torch.stack([block["input_ids"] for block in blocks])
    return {"input_ids": input_ids, "labels": input_ids, "skip_logits": True}


class Sections(NamedTuple):
    """The equal sections of a corpus. Each has its training tokens, and then its held-out tokens."""

    number: int
    train_tokens: int
    held_out_tokens: int


@dataclass(frozen=True)
class Corpus:
    """A file of token ids. Each section's end is held out, so validation sees more than the last book."""

    path: Path
    dtype: str
    tokens: int
    digest: str
    block_size: int

    @cached_property
    def sections(self) -> Sections:
        held_out_blocks = round(_HELD_OUT_SHARE * self.tokens / self.block_size)
        held_out_blocks = min(max(held_out_blocks, 1), _MOST_HELD_OUT_BLOCKS)
        number = min(_MOST_SECTIONS, held_out_blocks)
        held_out_tokens = (held_out_blocks // number) * self.block_size
        train_tokens = self.tokens // number - held_out_tokens
        return Sections(number, train_tokens, held_out_tokens)

    @property
    def train_tokens(self) -> int:
        return self.sections.number * self.sections.train_tokens

    def random_blocks(self, count: int, seed: int) -> "RandomBlocks":
        """Return a training set of `count` blocks, each from a random place."""
        return RandomBlocks(self, count, seed)

    def held_out_blocks(self) -> list[dict[str, Tensor]]:
        """Return a validation set of about 1% of the corpus, and of 1,024 blocks at most."""
        start = self.sections.train_tokens
        offsets = range(start, start + self.sections.held_out_tokens, self.block_size)
        places = itertools.product(range(self.sections.number), offsets)
        return [self.read_block(section, offset) for section, offset in places]

    def read_block(self, section: int, offset: int) -> dict[str, Tensor]:
        """Read the block that starts `offset` tokens into a section."""
        section_tokens = self.sections.train_tokens + self.sections.held_out_tokens
        first_byte = (section * section_tokens + offset) * np.dtype(self.dtype).itemsize
        # A lasting memory map would count every page that it has touched as memory of the process.
        ids = np.fromfile(self.path, dtype=self.dtype, count=self.block_size, offset=first_byte)
        if len(ids) < self.block_size:
            raise ValueError(f"The cached corpus {self.path} is damaged. Delete it and try again.")
        return {"input_ids": torch.from_numpy(ids.astype(np.int64))}


@dataclass(frozen=True)
class RandomBlocks(torch.utils.data.Dataset[dict[str, Tensor]]):
    """A block depends only on the seed and its index, not on the number of processes or on resuming."""

    corpus: Corpus
    count: int
    seed: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        # This resolves a negative index, and raises IndexError as a list does.
        index = range(self.count)[index]
        sections = self.corpus.sections
        num_offsets = sections.train_tokens - self.corpus.block_size + 1
        generator = np.random.default_rng([self.seed, index])
        section, offset = generator.integers([sections.number, num_offsets]).tolist()
        return self.corpus.read_block(section, offset)


def _plain_backend(tokenizer: GPT1Tokenizer) -> Tokenizer:
    """Copy the tokenizer's backend, without any padding or truncation left on by an earlier call."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = bool(tokenizer.split_special_tokens)
    return backend


def _cache_path(
    source: CorpusSource, backend: Tokenizer, cache_dir: str | os.PathLike[str] | None, ends_documents: bool
) -> Path:
    key = json.dumps([source.fingerprint(), backend.to_str(), ends_documents], sort_keys=True)
    name = hashlib.sha256(key.encode()).hexdigest()[:24]
    folder = Path(cache_dir or cached_assets_path("modeling_gpt1", "corpora"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.tokens"


def _tokenize(
    source: CorpusSource,
    tokenizer: GPT1Tokenizer,
    backend: Tokenizer,
    path: Path,
    ends_documents: bool,
) -> dict[str, Any]:
    """Write the corpus's token ids to a file, and return the fields of `Corpus` that describe them."""
    dtype = "<u2" if backend.get_vocab_size() <= 2**16 else "<u4"
    newline_id = tokenizer.newline_token_id
    digest = hashlib.sha256()
    tokens = 0
    progress = tqdm(desc="Tokenizing", unit=" tokens", unit_scale=True, disable=None)
    with progress, path.open("wb") as file:
        for texts in _batches(source.paragraphs(ends_documents)):
            prepared = [tokenizer.prepare_text(text) for text in texts]
            encodings = backend.encode_batch_fast(prepared, add_special_tokens=False)
            ids = []
            for text, encoding in zip(texts, encodings, strict=True):
                ids.extend(encoding.ids)
                if text.endswith("\n"):
                    ids.append(newline_id)
                elif not text and ends_documents:
                    ids += [tokenizer.eos_token_id, newline_id]  # A prompt starts after a newline.
            data = np.array(ids, dtype=dtype).tobytes()
            file.write(data)
            digest.update(data)
            tokens += len(ids)
            progress.update(len(ids))
    return {"dtype": dtype, "tokens": tokens, "digest": digest.hexdigest()[:16]}


def _batches(texts: Iterator[str]) -> Iterator[list[str]]:
    batch = []
    characters = 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if characters >= _CHARACTERS_PER_BATCH:
            yield batch
            batch = []
            characters = 0
    yield batch
