"""Keeps the libraries' routine output out of ours, for the length of a call."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from transformers.utils.logging import set_tqdm_hook

_switching = threading.Lock()


@contextmanager
def no_library_bars() -> Iterator[None]:
    """No bars for loading, saving or mapping. Downloads keep theirs."""
    with ExitStack() as undo:
        if _switching.acquire(blocking=False):  # of overlapping calls only the first switches, and switches back
            undo.callback(_switching.release)
            before = set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
            undo.callback(set_tqdm_hook, before)
            if (datasets := sys.modules.get("datasets")) and not datasets.are_progress_bars_disabled():
                datasets.disable_progress_bars()
                undo.callback(datasets.enable_progress_bars)
        yield


@contextmanager
def not_logging(logger: str, *phrases: str) -> Iterator[None]:
    """Drop a logger's messages that hold one of these phrases."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return not any(phrase in str(record.msg) for phrase in phrases)

    logging.getLogger(logger).addFilter(is_wanted)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(is_wanted)
