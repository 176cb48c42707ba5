"""Decides what a call shows: our own report, and none of the libraries' routine output."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from tqdm.auto import tqdm
from transformers.utils.logging import set_tqdm_hook

from .outputs import is_first_process

_package_logger = logging.getLogger("modeling_gpt1")
_bars_lock = threading.Lock()


class _StderrHandler(logging.Handler):
    """Prints a message on stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            message = f"Warning: {message}"
        tqdm.write(message, file=sys.stderr)


@contextmanager
def reporting() -> Iterator[None]:
    """Print what the package logs, from the first process alone."""
    handler = _StderrHandler()
    previous_level = _package_logger.level
    _package_logger.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    _package_logger.addHandler(handler)
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)
        _package_logger.setLevel(previous_level)


def default_logging() -> AbstractContextManager[None]:
    """Print what the package logs, unless the program has set up `logging` itself."""
    if _package_logger.hasHandlers() or _package_logger.level != logging.NOTSET:
        return nullcontext()
    return reporting()


def _disabled_bar(make_bar: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return make_bar(*args, **dict(kwargs, disable=True))


@contextmanager
def no_library_bars() -> Iterator[None]:
    """Hide the libraries' progress bars for loading, saving and mapping. Downloads keep theirs."""
    # The switches are global, so of overlapping calls only the first sets and restores them.
    if not _bars_lock.acquire(blocking=False):
        yield
        return
    with ExitStack() as restore:
        restore.callback(_bars_lock.release)
        previous_hook = set_tqdm_hook(_disabled_bar)
        restore.callback(set_tqdm_hook, previous_hook)
        datasets = sys.modules.get("datasets")  # It is slow to import, and not every function needs it.
        if datasets and not datasets.are_progress_bars_disabled():
            datasets.disable_progress_bars()
            restore.callback(datasets.enable_progress_bars)
        yield


@contextmanager
def no_warnings_from(*logger_names: str) -> Iterator[None]:
    """Drop what some loggers say short of an error, for a caller that reports those matters itself."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    with ExitStack() as restore:
        for logger in map(logging.getLogger, logger_names):
            logger.addFilter(is_error)
            restore.callback(logger.removeFilter, is_error)
        yield
