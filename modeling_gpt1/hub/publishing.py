"""`upload` checks a checkpoint, and sends it to the Hugging Face Hub with its model card."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub.utils import validate_repo_id

from ..loading.models import Model, as_checkpoint
from ..loading.names import is_name
from ..support.interface import subcommand
from .card import CARD_FILE, make_card, read_users_card
from .errors import explaining_hub_errors
from .model_files import check_model_runs, list_model_files
from .repository import Repository

logger = logging.getLogger(__name__)


@subcommand()
def upload(
    checkpoint: Model,
    *,
    repo_id: str,
    private: bool | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    license: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Upload a checkpoint and its model card to the Hugging Face Hub. Log in first with `hf auth login`.

    It returns the `files` with their sizes, the `card`, and the commit's `url`, which is None in a dry run.
    A new repository is private, since a model may have memorized private data.

    Args:
        checkpoint: a folder with a model and its tokenizer, or an export
            In Python, it may also be a loaded model or a (model, tokenizer) pair.
        repo_id: the repository to upload to, as USER/NAME
        private: false makes a new repository public; default: private, or as an existing repository is
        revision: the branch to commit to, created if it is missing; default: main
        create_pr: open a pull request instead of committing to the branch
        license: the license in the model card; default: mit, that of the released weights
        dry_run: list the files and show the model card, but send nothing
    """
    with _as_folder(checkpoint) as folder:
        _check_repo_id(repo_id)
        return publish(folder, Repository(repo_id, revision), private, create_pr, license, dry_run)


def publish(
    folder: Path,
    repository: Repository,
    private: bool | None = None,
    create_pr: bool = False,
    license: str | None = None,
    dry_run: bool = False,
    message: str | None = None,
) -> dict[str, Any]:
    """Check the model in a folder, and send it with its card. `upload` explains the options and the result."""
    files = list_model_files(folder)
    check_model_runs(folder)

    card = read_users_card(folder)
    is_users_card = card is not None
    if card is None:
        card = make_card(folder, repository.repo_id, license=license or "mit", revision=repository.revision)
    elif license:
        raise ValueError(f"--license is for a generated card. {folder / CARD_FILE} is yours: set it there.")

    sizes = {name: path.stat().st_size for name, path in files.items()}
    sizes[CARD_FILE] = len(card.encode())
    if dry_run:
        return {"files": sizes, "card": card, "url": None}

    repository.create(private)
    with explaining_hub_errors(repository.repo_id):
        contents: dict[str, Path | bytes] = dict(files)
        if is_users_card or not repository.has_edited_card():
            contents[CARD_FILE] = card.encode()
        else:
            logger.info(f"Keeping the card that was written on {repository.repo_id}.")
        url = repository.commit(contents, message or "Upload model", create_pr)
    return {"files": sizes, "card": card, "url": url}


@contextmanager
def _as_folder(checkpoint: Model) -> Iterator[Path]:
    """Yield a checkpoint's folder. A loaded model is saved to a temporary one."""
    if not is_name(checkpoint):
        with as_checkpoint(checkpoint) as saved:
            yield Path(saved)
        return
    folder = Path(str(checkpoint)).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {checkpoint}.")
    yield folder


def _check_repo_id(repo_id: str) -> None:
    validate_repo_id(repo_id)
    if "/" not in repo_id:
        raise ValueError(f"--repo_id takes USER/NAME, not {repo_id!r}.")
