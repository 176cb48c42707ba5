"""Keeps each visitor's latest predictions on disk for as long as their browser tab is open."""

import shutil
import tempfile
import threading
from pathlib import Path


class Downloads:
    """The files that the page offers, by the session of the tab that they were made for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, Path] = {}
        self._lock = threading.Lock()

    def reserve(self, session: str, name: str) -> Path:
        """Return a path for a session's next file, in a new folder whose name cannot be guessed."""
        self.delete(session)
        path = Path(tempfile.mkdtemp(dir=self._folder), name)
        with self._lock:
            self._files[session] = path
        return path

    def offers(self, path: Path) -> bool:
        """Tell whether a path is the latest file of an open tab."""
        with self._lock:
            return path in self._files.values()

    def delete(self, session: str) -> None:
        """Delete a session's file, if it has one."""
        with self._lock:
            path = self._files.pop(session, None)
        if path:
            shutil.rmtree(path.parent, ignore_errors=True)
