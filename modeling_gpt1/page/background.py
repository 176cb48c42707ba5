"""Runs a visitor's long job in a thread, which ends when they stop it, start another or leave."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

Report = Callable[[Any], None]


class _StoppedError(Exception):
    pass


class Jobs:
    """The running job of each tab, by its session."""

    def __init__(self) -> None:
        self._stops: dict[str, threading.Event] = {}

    def stop(self, session: str) -> None:
        if stop := self._stops.pop(session, None):
            stop.set()

    def run(self, session: str, job: Callable[[Report], None]) -> Iterator[Any]:
        """Yield what a job reports. Once it is stopped, its next report ends it, and nothing more is yielded."""
        self.stop(session)
        stop = self._stops[session] = threading.Event()
        reports: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def report(value: Any) -> None:
            if stop.is_set():
                raise _StoppedError
            reports.put(value)

        def work() -> None:
            try:
                job(report)
                reports.put(None)
            except Exception as error:
                reports.put(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            while (value := reports.get()) is not None and not stop.is_set():
                if isinstance(value, Exception):
                    raise value
                yield value
        finally:
            stop.set()  # Gradio closes this generator on the server's own thread, which must never wait.
