"""Guards what a command writes: a folder has one writer at a time, and only our own files are replaced.

A file is ours if it has the hash that we recorded on writing it. For an --output_dir the hashes are in
a ledger in that folder. For an --output_file the hash is in the cache.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from huggingface_hub import cached_assets_path

from .files import read_json, write_json

LEDGER = ".gpt1-files.json"
LOCK = ".gpt1-lock"
RUN_RECORD = "run.json"


def is_first_process() -> bool:
    """Tell whether this process has rank 0, and so does the writing and printing."""
    return os.environ.get("RANK", "0") == "0"


def output_path(output_dir: str | os.PathLike[str] | None) -> Path:
    """Return an --output_dir as a path, or raise if there is none."""
    if output_dir is None or not os.fspath(output_dir):
        raise ValueError("--output_dir is required.")
    return Path(output_dir).expanduser()


def paths_among(inputs: Iterable[Any]) -> list[Path]:
    """Return those of a command's inputs that are files or folders."""
    paths = [Path(value).expanduser() for value in inputs if isinstance(value, str | os.PathLike)]
    # `Path.exists` would raise for a text that is too long to be a file's name.
    return [path.resolve() for path in paths if os.path.exists(path)]  # noqa: PTH110


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _matches(path: Path, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(path.name, pattern) for pattern in patterns)


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    return path.exists() and any(path.samefile(other) for other in others)


class OutputFolder:
    """A folder that `claim` has locked, with its ledger.

    The methods name files by glob patterns. They do nothing in a process that is not the writer.
    """

    def __init__(self, path: Path, inputs: list[Path], is_writer: bool) -> None:
        self.path = path
        self.inputs = inputs
        self.is_writer = is_writer
        ledger = read_json(path / LEDGER) if (path / LEDGER).exists() else {}
        self._has_ledger = bool(ledger)
        self._hashes: dict[str, str] = ledger.get("files", {})
        # These files have no hash yet: they are being written, or their writer was killed.
        self._unfinished: list[str] = ledger.get("writing", [])

    def find(self, *patterns: str) -> list[Path]:
        """List the folder's entries that match."""
        if not self.is_writer:
            return []
        return [path for path in sorted(self.path.iterdir()) if _matches(path, patterns)]

    def adopt(self, *patterns: str) -> None:
        """Treat these files as ours, if the folder has no ledger."""
        if not self._has_ledger:
            self._unfinished += [path.name for path in self.find(*patterns)]

    def check(self, *patterns: str) -> None:
        """Raise unless these files may be written."""
        for path in self.find(*patterns):
            if _is_among(path, self.inputs):
                raise FileExistsError(f"{path} is an input, and would be overwritten. Use another --output_dir.")
            if self._is_ours(path):
                continue
            is_edited = path.name in self._hashes
            cause = "was changed after it was written" if is_edited else "is not from this command"
            raise FileExistsError(f"{path} {cause}, and would be overwritten. Move it or use another --output_dir.")

    def check_empty(self) -> None:
        """Raise if the folder holds anything but its lock."""
        if any(path.name != LOCK for path in self.find("*")):
            raise FileExistsError(f"{self.path} is not empty. Use another --output_dir.")

    @contextmanager
    def writing(self, *patterns: str) -> Iterator[None]:
        """Check these files, let the block write them, and record their hashes."""
        self.check(*patterns)
        others = [pattern for pattern in self._unfinished if pattern not in patterns]
        self._save_ledger(unfinished=[*self._unfinished, *patterns])
        try:
            yield
        finally:
            for path in self.find(*patterns):
                if path.is_file():
                    self._hashes[path.name] = _hash(path)
            self._save_ledger(unfinished=others)

    def write(self, name: str, save: Callable[[Path], Any]) -> None:
        """Write one file by calling `save` with its path."""
        if self.is_writer:
            with self.writing(name):
                save(self.path / name)

    def write_json(self, name: str, value: Any) -> None:
        """Write one JSON file."""
        self.write(name, lambda path: write_json(path, value))

    def remove(self, *patterns: str) -> None:
        """Delete those of these files that are ours."""
        for path in self.find(*patterns):
            if self._is_ours(path):
                path.unlink()

    def keep_off_the_hub(self, *patterns: str) -> None:
        """Add these files to .gitignore, which git and the stock `Trainer.push_to_hub` follow."""
        if not self.is_writer:
            return
        path = self.path / ".gitignore"
        listed = path.read_bytes().splitlines() if path.exists() else []
        missing = [pattern.encode() for pattern in patterns if pattern.encode() not in listed]
        if not missing:
            return
        with path.open("ab") as file:
            if listed:
                file.write(b"\n")  # The user's last line may have no newline.
            file.writelines(pattern + b"\n" for pattern in missing)

    def _is_ours(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        if _matches(path, self._unfinished):
            return True
        return path.name in self._hashes and self._hashes[path.name] == _hash(path)

    def _save_ledger(self, unfinished: list[str]) -> None:
        self._unfinished = unfinished
        if self.is_writer:
            write_json(self.path / LEDGER, {"files": self._hashes, "writing": unfinished})


@contextmanager
def claim(
    folder: str | os.PathLike[str], inputs: Iterable[Any] = (), is_writer: bool | None = None
) -> Iterator[OutputFolder]:
    """Create and lock an output folder for the length of the block.

    Args:
        folder: If it is new and stays empty, it is removed again.
        inputs: What the command reads, which no output may replace.
        is_writer: By default, only the first process of a distributed run writes.
    """
    path = output_path(folder)
    input_paths = paths_among(inputs)
    if is_writer is None:
        is_writer = is_first_process()
    if not is_writer:
        yield OutputFolder(path, input_paths, is_writer=False)
        return

    new_folders = [level for level in (path, *path.parents) if not level.exists()]
    lock = _lock(path)
    try:
        yield OutputFolder(path, input_paths, is_writer=True)
    finally:
        with suppress(OSError):  # Windows removes the file on release instead.
            (path / LOCK).unlink()
        lock.release()
        with suppress(OSError):  # Only an empty folder can be removed.
            for level in new_folders:
                level.rmdir()


def _lock(folder: Path) -> Any:
    """Create a folder and take its lock, which the operating system releases if the process dies."""
    lock = FileLock(folder / LOCK, mode=0o666)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        message = f"Another run is writing to {folder}. Wait for it, or use another --output_dir."
        raise BlockingIOError(message) from None
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise type(error)(f"Cannot write to --output_dir {folder}: {cause}.") from error
    return lock


def check_output_file(path: Path, inputs: Iterable[Any]) -> None:
    """Raise unless an --output_file is new, empty, or just as a command left it."""
    _check_writable(path)
    if not path.exists():
        return
    if _is_among(path, paths_among(inputs)):
        raise FileExistsError(f"{path} is the input file. Name another --output_file.")
    ledger = path.parent / LEDGER
    if ledger.exists() and path.name in read_json(ledger)["files"]:
        raise FileExistsError(f"{path} is among the results in its folder. Name another --output_file.")

    noted_hash = _noted_hash(path)
    if path.stat().st_size == 0 or noted_hash == _hash(path):
        return
    cause = "was edited after it was written" if noted_hash else "exists, and is not from this command"
    raise FileExistsError(f"{path} {cause}. It stays as it is: move it, or name another --output_file.")


def note_output_file(path: Path) -> None:
    """Record the hash of an --output_file, so that a later command may replace it if it is unedited."""
    with suppress(OSError):  # With no record, the file is never replaced.
        _hash_file(path).write_text(_hash(path))


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"--output_file {path} is a folder.")
    folder = next(level for level in path.absolute().parents if level.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PermissionError(f"Cannot write --output_file {path}: {folder} is not a writable folder.")


def _noted_hash(path: Path) -> str | None:
    try:
        return _hash_file(path).read_text()
    except OSError:
        return None


def _hash_file(path: Path) -> Path:
    """Return where the hash of an --output_file is kept: in the cache, so that its folder gains no file."""
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return cached_assets_path("modeling_gpt1", "outputs") / name
