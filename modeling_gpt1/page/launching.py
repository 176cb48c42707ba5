"""Loads a model, and shows its page until the user stops it."""

import logging
import signal
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..data.transformations import Transform
from ..integration.models import RELEASED_MODEL
from ..loading.models import Model
from ..support.extras import import_extra
from ..support.interface import subcommand
from .served_model import ServedModel

logger = logging.getLogger(__name__)

# `kill` sends the first, and closing the terminal the second, which Windows lacks.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@subcommand()
def app(
    model: Model = RELEASED_MODEL,
    *,
    port: int | None = None,
    open_browser: bool = True,
    transform: Transform | None = None,
) -> None:
    """Try a model on a web page that only this computer can reach. It runs until you press Ctrl+C.

    A fine-tuned model answers for a text or a spreadsheet. A language model continues a text, and colours one
    by surprisal. It needs the extra `app`.

    Args:
        model: a folder, a Hub id, a PEFT adapter or an export
            Or a loaded model, a (model, tokenizer) pair or a pipeline.
        port: the port on 127.0.0.1; default: the first free one from 7860
        open_browser: false only prints the page's address
        transform: the input transformation, if the checkpoint does not record it
    """
    if port is not None and not 1 <= port <= 65535:
        raise ValueError("--port must be 1 to 65535.")
    import_extra("gradio", "The page")
    from .server import serving  # It imports Gradio.

    served = ServedModel.load(model, transform)
    with suppress(KeyboardInterrupt), _signals_as_interrupts(), serving(served, port) as address:
        logger.info(f"The page is at {address}. Press Ctrl+C to stop.")
        if open_browser:
            webbrowser.open(address)
        while True:
            time.sleep(1)


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Treat `kill` and a closed terminal like Ctrl+C, so that the users' files are still deleted."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # No other thread may set a handler.
            for number in _STOP_SIGNALS:
                # A signal that is ignored, as under nohup, or that the program handles itself, stays so.
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, signal.default_int_handler)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield
