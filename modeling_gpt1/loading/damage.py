"""Names the file of a checkpoint that was cut short, which the libraries' own errors do not."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..support.files import read_json

_JSON_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "adapter_config.json",
)


def check_files(folder: Path) -> None:
    """Raise if one of a checkpoint's JSON files or weight files is damaged."""
    if not folder.is_dir():
        return
    for path in sorted(folder.iterdir()):
        if path.name in _JSON_FILES:
            read_json(path)
        elif path.suffix == ".safetensors" and path.name.startswith(("model", "adapter_model")):
            try:
                safe_open(path, "pt")
            except SafetensorError as error:
                raise ValueError(f"{path} is damaged: {error}") from error


@contextmanager
def naming_damage(checkpoint: str) -> Iterator[None]:
    """Replace an error in loading with one that names the missing folder or the damaged file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and not Path(checkpoint).exists():
            message = f"{checkpoint} is no folder, and could not be loaded from the Hub: {error}"
            raise OSError(message) from error
        check_files(Path(checkpoint))
        raise
