"""Cuts a file of token ids into blocks for training and validation."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_HELD_OUT_SHARE = 0.01
_MOST_HELD_OUT_BLOCKS = 1024
_MOST_SECTIONS = 16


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
