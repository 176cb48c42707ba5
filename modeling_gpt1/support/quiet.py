"""Decides what a call shows: our own report, and none of the libraries' routine output."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tqdm.auto import tqdm
from transformers.utils.logging import set_tqdm_hook

from .outputs import is_first_process

_switching = threading.Lock()


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


@contextmanager
def reporting() -> Iterator[None]:
    """Print what the package logs, from the first process alone."""
    logger, handler = logging.getLogger("modeling_gpt1"), _AboveTheBar()
    level = logger.level
    logger.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def is_logging_set_up() -> bool:
    """Tell whether the program has chosen where the package's messages go, or which of them."""
    logger = logging.getLogger("modeling_gpt1")
    return logger.hasHandlers() or logger.level != logging.NOTSET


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
