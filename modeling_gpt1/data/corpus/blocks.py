"""Tokenizes a corpus once, into a file, and cuts that into blocks for training and validation."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from huggingface_hub import cached_assets_path
from tokenizers import Tokenizer
from torch import Tensor
from tqdm.auto import tqdm

from ...model.tokenization_gpt1 import GPT1Tokenizer
from ...support.files import write_json
from .sources import CorpusSource, Documents

_HELD_OUT_SHARE, _MOST_HELD_OUT_BLOCKS = 0.01, 1024
_SECTIONS = 16  # each gives up its end, so that the held-out text is not all from the last book
_CHARACTERS_PER_BATCH = 2**20


@dataclass(frozen=True)
class Corpus:
    """A file of token ids, seen as equal sections. The end of each is held out."""

    path: Path
    dtype: str
    tokens: int
    digest: str
    block_size: int

    @property
    def _layout(self) -> tuple[int, int, int]:
        """The number of sections, and the training and held-out tokens in each."""
        blocks = min(max(1, round(_HELD_OUT_SHARE * self.tokens / self.block_size)), _MOST_HELD_OUT_BLOCKS)
        sections = min(_SECTIONS, blocks)
        held_out = blocks // sections * self.block_size
        return sections, self.tokens // sections - held_out, held_out

    @property
    def train_tokens(self) -> int:
        sections, train, _ = self._layout
        return sections * train

    def random_blocks(self, count: int, seed: int) -> "RandomBlocks":
        """A training set of `count` blocks, each from a random place."""
        return RandomBlocks(self, count, seed)

    def held_out_blocks(self) -> list[dict[str, Tensor]]:
        """A validation set of about 1% of the corpus, and 1,024 blocks at most."""
        sections, train, held_out = self._layout
        offsets = itertools.product(range(sections), range(train, train + held_out, self.block_size))
        return [self._block(section, offset) for section, offset in offsets]

    def _block(self, section: int, offset: int) -> dict[str, Tensor]:
        _, train, held_out = self._layout
        start = (section * (train + held_out) + offset) * np.dtype(self.dtype).itemsize
        # One short mapping per block: a lasting one would count every page it has touched as the process's memory.
        ids = np.memmap(self.path, self.dtype, "r", start, self.block_size)
        return {"input_ids": torch.from_numpy(np.array(ids, dtype=np.int64))}


@dataclass(frozen=True)
class RandomBlocks(torch.utils.data.Dataset[dict[str, Tensor]]):
    """A block depends on the seed and its index alone: not on the number of processes, nor on a resume."""

    corpus: Corpus
    count: int
    seed: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        sections, train, _ = self.corpus._layout
        generator = np.random.default_rng([self.seed, range(self.count)[index]])
        section, offset = generator.integers([sections, train - self.corpus.block_size + 1]).tolist()
        return self.corpus._block(section, offset)


def collate_blocks(blocks: list[dict[str, Tensor]]) -> dict[str, Any]:
    """A batch for `GPT1ForCausalLM` that asks for the loss alone."""
    ids = torch.stack([block["input_ids"] for block in blocks])
    return {"input_ids": ids, "labels": ids, "skip_logits": True}


def load_corpus(
    source: CorpusSource | Documents,
    tokenizer: GPT1Tokenizer,
    block_size: int,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Corpus:
    """Tokenize on all cores, unless the cache (by default in `HF_HOME/assets`) has this corpus and tokenizer."""
    source = source if isinstance(source, CorpusSource) else CorpusSource(source)
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = bool(tokenizer.split_special_tokens)

    key = json.dumps([source.fingerprint(), backend.to_str()])
    folder = Path(cache_dir or cached_assets_path("modeling_gpt1", "corpora"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.tokens"
    summary = path.with_suffix(".json")  # written last, so it marks the tokens as complete
    with FileLock(path.with_suffix(".lock")):  # one process tokenizes, and the others wait
        if not (summary.exists() and path.exists()):
            summary.unlink(missing_ok=True)
            write_json(summary, _tokenize(source, tokenizer, backend, path))
    corpus = Corpus(path, block_size=block_size, **json.loads(summary.read_bytes()))

    if not corpus.tokens:
        raise ValueError(f"The corpus {source.name} is empty.")
    if corpus.tokens < 2 * block_size:
        raise ValueError(
            f"The corpus {source.name} is too short: it has {corpus.tokens:,} tokens, and needs {2 * block_size:,} "
            f"for one block of {block_size} to train on and one to hold out."
        )
    return corpus


def _tokenize(source: CorpusSource, tokenizer: GPT1Tokenizer, backend: Tokenizer, path: Path) -> dict[str, Any]:
    dtype = "<u2" if backend.get_vocab_size() <= 2**16 else "<u4"
    state, tokens, newline = hashlib.sha256(), 0, tokenizer.newline_token_id
    with path.open("wb") as file, tqdm(desc="Tokenizing", unit=" tokens", unit_scale=True, disable=None) as progress:
        for texts in _batches(source.paragraphs()):
            prepared = list(map(tokenizer.prepare_text, texts))
            rows = zip(texts, backend.encode_batch_fast(prepared, add_special_tokens=False), strict=True)
            ids = np.fromiter((i for text, row in rows for i in row.ids + [newline] * text.endswith("\n")), dtype)
            file.write(ids.data)
            state.update(ids.data)
            tokens += len(ids)
            progress.update(len(ids))
    return {"dtype": dtype, "tokens": tokens, "digest": state.hexdigest()[:16]}


def _batches(texts: Iterator[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text)) >= _CHARACTERS_PER_BATCH:
            yield batch
            batch, size = [], 0
    yield batch
