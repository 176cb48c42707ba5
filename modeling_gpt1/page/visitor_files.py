"""Keeps one file for each visitor on disk, for as long as their browser tab is open."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class VisitorFiles:
    """The latest file of each tab, by its session."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, Path] = {}
        self._closed: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def replacing(self, session: str, name: str) -> Iterator[Path]:
        """Yield a path in a folder whose name cannot be guessed. If a file is written there, it replaces the last."""
        path = Path(tempfile.mkdtemp(dir=self._folder), name)
        try:
            yield path
        finally:
            with self._lock:
                outdated: Path | None = path
                if path.exists() and session not in self._closed:
                    outdated = self._files.get(session)
                    self._files[session] = path
            _remove(outdated)

    def latest(self, session: str) -> Path | None:
        with self._lock:
            return self._files.get(session)

    def holds(self, path: Path) -> bool:
        """Tell whether a path is the latest file of an open tab."""
        with self._lock:
            return path in self._files.values()

    def close(self, session: str) -> None:
        """Delete a session's file, and any that is still being written."""
        with self._lock:
            self._closed.add(session)
            path = self._files.pop(session, None)
        _remove(path)


def _remove(path: Path | None) -> None:
    if path is not None:
        shutil.rmtree(path.parent, ignore_errors=True)
