"""Tokenizes a corpus once, into a file in the cache."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from tokenizers import Tokenizer
from tqdm.auto import tqdm

from ...integration.tokenizer import GPT1Tokenizer
from ...support.files import write_json
from ..vocabulary_check import check_unknown_share
from .blocks import Corpus
from .sources import CorpusSource, Documents

_TOKENS_TO_INSPECT = 10_000
_CHARACTERS_PER_BATCH = 2**20


def load_corpus(
    source: CorpusSource | Documents,
    tokenizer: GPT1Tokenizer,
    block_size: int,
    cache_dir: str | os.PathLike[str] | None = None,
    ends_documents: bool = False,
) -> Corpus:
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
