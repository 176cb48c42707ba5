"""Guards what a command writes: one writer at a time, and nothing replaced but what we wrote."""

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
    return os.environ.get("RANK", "0") == "0"


def output_path(output_dir: str | os.PathLike[str] | None) -> Path:
    if output_dir is None or not os.fspath(output_dir):
        raise ValueError("--output_dir is required.")
    return Path(output_dir).expanduser()


def paths_among(inputs: Iterable[Any]) -> list[Path]:
    """Those of a command's inputs that are on disk."""
    paths = (Path(one).expanduser() for one in inputs if isinstance(one, str | os.PathLike))
    return [path.resolve() for path in paths if os.path.exists(path)]  # noqa: PTH110 - a long text is no error here


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OutputFolder:
    """A folder that this process has claimed. Its ledger has the hash of each file that we left there.

    Files are named by glob patterns. In a process that is not the writer, nothing here does anything.
    """

    def __init__(self, path: Path, inputs: list[Path], is_writer: bool) -> None:
        self.path, self.inputs, self.is_writer = path, inputs, is_writer
        ledger = read_json(path / LEDGER) if (path / LEDGER).exists() else {}
        self._has_ledger = bool(ledger)
        self._hashes: dict[str, str] = ledger.get("files", {})
        self._unfinished: list[str] = ledger.get("writing", [])  # by a process that was killed

    def find(self, *patterns: str) -> list[Path]:
        there = sorted(self.path.iterdir()) if self.is_writer else []
        return [path for path in there if any(fnmatchcase(path.name, pattern) for pattern in patterns)]

    def adopt(self, *patterns: str) -> None:
        """Take these files for ours if there is no ledger, as in the folders of formats 1 and 2."""
        if not self._has_ledger:
            self._unfinished += [path.name for path in self.find(*patterns)]

    def check(self, *patterns: str) -> None:
        """Raise unless these files may be written."""
        for path in self.find(*patterns):
            if path.exists() and any(map(path.samefile, self.inputs)):
                raise FileExistsError(f"{path} is an input, and would be overwritten. Use another --output_dir.")
            if not self._is_ours(path):
                cause = "was changed after it was written" if path.name in self._hashes else "is not from this command"
                raise FileExistsError(f"{path} {cause}, and would be overwritten. Move it or use another --output_dir.")

    def check_empty(self) -> None:
        if any(path.name != LOCK for path in self.find("*")):
            raise FileExistsError(f"{self.path} is not empty. Use another --output_dir.")

    @contextmanager
    def writing(self, *patterns: str) -> Iterator[None]:
        self.check(*patterns)
        before = self._unfinished
        self._save(unfinished=[*before, *patterns])
        try:
            yield
        finally:
            self._hashes |= {path.name: _hash(path) for path in self.find(*patterns) if path.is_file()}
            self._save(unfinished=[pattern for pattern in before if pattern not in patterns])

    def write(self, name: str, save: Callable[[Path], Any]) -> None:
        if self.is_writer:
            with self.writing(name):
                save(self.path / name)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, lambda path: write_json(path, value))

    def remove(self, *patterns: str) -> None:
        """Those that are ours."""
        for path in filter(self._is_ours, self.find(*patterns)):
            path.unlink()

    def keep_off_the_hub(self, *patterns: str) -> None:
        """`Trainer.push_to_hub` sends a whole folder, but for what its .gitignore lists."""
        path = self.path / ".gitignore"
        listed = path.read_bytes().splitlines() if path.exists() else []
        if self.is_writer and (missing := [line for line in map(str.encode, patterns) if line not in listed]):
            with path.open("ab") as file:
                file.write(b"\n" * bool(listed) + b"\n".join(missing) + b"\n")

    def _is_ours(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        if any(fnmatchcase(path.name, pattern) for pattern in self._unfinished):
            return True
        return path.name in self._hashes and self._hashes[path.name] == _hash(path)

    def _save(self, unfinished: list[str]) -> None:
        self._unfinished = unfinished
        if self.is_writer:
            write_json(self.path / LEDGER, {"files": self._hashes, "writing": unfinished})


@contextmanager
def claim(
    folder: str | os.PathLike[str], inputs: Iterable[Any] = (), is_writer: bool | None = None
) -> Iterator[OutputFolder]:
    """Lock a folder. The system drops the lock if the process dies. A new folder that stays empty is removed again."""
    path, sources = output_path(folder), paths_among(inputs)
    if not (is_first_process() if is_writer is None else is_writer):
        yield OutputFolder(path, sources, is_writer=False)
        return
    new = [level for level in (path, *path.parents) if not level.exists()]
    lock = FileLock(path / LOCK, mode=0o666)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise BlockingIOError(
            f"Another run is writing to {folder}. Wait for it, or use another --output_dir."
        ) from None
    except OSError as error:
        cause = "it is a file" if path.is_file() else error.strerror
        raise type(error)(f"Cannot write to --output_dir {folder}: {cause}.") from error
    try:
        yield OutputFolder(path, sources, is_writer=True)
    finally:
        with suppress(OSError):  # Windows removes it on release instead
            (path / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for level in new:
                level.rmdir()


def _receipt(path: Path) -> Path:
    """Return where the hash of an --output_file is kept: in the cache, so that the user's folder gains no file."""
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return cached_assets_path("modeling_gpt1", "outputs") / name


def note_output_file(path: Path) -> None:
    """Remember a file as it was written, so that a later command may replace it unless it has been edited."""
    with suppress(OSError):  # Without a receipt, the file is never replaced.
        _receipt(path).write_text(_hash(path))


def check_output_file(path: Path, inputs: Iterable[Any]) -> None:
    """Raise unless an --output_file is new, empty, or just as a command left it."""
    if path.is_dir():
        raise IsADirectoryError(f"--output_file {path} is a folder.")
    folder = next(level for level in path.absolute().parents if level.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PermissionError(f"Cannot write --output_file {path}: {folder} is no folder that you may write to.")
    if not path.exists():
        return
    if any(map(path.samefile, paths_among(inputs))):
        raise FileExistsError(f"{path} is the input file. Name another --output_file.")
    if (path.parent / LEDGER).exists() and path.name in read_json(path.parent / LEDGER)["files"]:
        raise FileExistsError(f"{path} is among the results in its folder. Name another --output_file.")
    if not path.stat().st_size:
        return
    try:
        written = _receipt(path).read_text()
    except OSError:
        written = None
    if written != _hash(path):
        cause = "was edited after it was written" if written else "exists, and is not from this command"
        raise FileExistsError(f"{path} {cause}. It stays as it is: move it, or name another --output_file.")
