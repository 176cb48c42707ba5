"""Checks a checkpoint, uploads its own files in one commit, and checks what arrived."""

import hashlib
import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, get_token
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id
from transformers.dynamic_module_utils import get_relative_import_files

from ..loading.models import Model, as_checkpoint, is_name, naming_damage
from ..model import architecture_gpt1
from ..support.files import read_json
from ..support.interface import subcommand
from .card import is_untouched, write_card

logger = logging.getLogger(__name__)

_CARD, _WEIGHTS, _INDEX = "README.md", "model.safetensors", "model.safetensors.index.json"
_NEEDED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_OPTIONAL = ("generation_config.json", "chat_template.jinja", "LICENSE")
_ANY_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_XET_STATUS = re.compile(r"HTTP status (?:client|server) error \((\d{3})")
_REFUSALS = {
    401: "The Hub did not accept your login. Run `hf auth login`.",
    403: "Your login has no permission to write to {repo}. Use a token with write access, or --create_pr.",
    404: "The Hub has no {repo} at that revision, or none that your login may see.",
    429: "The Hub's rate limit was reached. Wait a few minutes.",
}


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
    """Publish a checkpoint and its model card to the Hugging Face Hub, with your `hf auth login`.

    It returns the `files` with their sizes, the `card`, and the `url` of the commit, which a dry run has not.
    A new repository is private, since a model may have learned private rows.

    Args:
        checkpoint: a folder with a model and its tokenizer
            Or a loaded model or a (model, tokenizer) pair.
        repo_id: USER/NAME
        private: --no-private publishes; default: a new repository is private, and an existing one stays as it is
        revision: a branch, which is made if need be; default: main
        create_pr: open a pull request
        license: for the card; default: mit, as the released weights have
        dry_run: list the files and show the card, with no network
    """
    with nullcontext(checkpoint) if is_name(checkpoint) else as_checkpoint(checkpoint) as folder:
        if not (path := Path(str(folder)).expanduser()).is_dir():
            raise FileNotFoundError(f"There is no folder {folder}.")
        prepared = Upload.prepare(path, repo_id, revision, license or "mit")
        if license and prepared.is_users_card:
            raise ValueError(f"--license is for a card that is written for you. {path / _CARD} is yours: set it there.")
        sizes = {name: file.stat().st_size for name, file in prepared.files.items()}
        url = None if dry_run else prepared.send(private, create_pr)
    return {"files": sizes | {_CARD: len(prepared.card.encode())}, "card": prepared.card, "url": url}


@dataclass(frozen=True)
class Upload:
    """A checkpoint that has loaded and run, and the files of it that go to the Hub."""

    repo_id: str
    revision: str | None
    files: dict[str, Path]
    card: str
    is_users_card: bool

    @classmethod
    def prepare(cls, folder: Path, repo_id: str, revision: str | None = None, license: str = "mit") -> "Upload":
        """This needs no network."""
        validate_repo_id(repo_id)
        if "/" not in repo_id:
            raise ValueError(f"--repo_id takes USER/NAME, not {repo_id!r}.")
        files = _own_files(folder)
        _run_once(folder)
        written = (folder / _CARD).read_bytes().decode() if (folder / _CARD).exists() else None
        if written is not None and not is_untouched(written):
            return cls(repo_id, revision, files, written, is_users_card=True)
        return cls(repo_id, revision, files, write_card(folder, repo_id, license, revision), is_users_card=False)

    def send(self, private: bool | None = None, create_pr: bool = False) -> str:
        """Return the address of the commit or the pull request."""
        if get_token() is None:
            raise PermissionError("You are not logged in to Hugging Face. Run `hf auth login`, or set HF_TOKEN.")
        api = HfApi()
        with _explained(self.repo_id):
            api.create_repo(self.repo_id, private=private is not False, exist_ok=True)
            self._check_visibility(api, private)
            try:
                before = self._remote_files(api, self.revision)
            except RevisionNotFoundError:
                api.create_branch(self.repo_id, branch=self.revision or "main", exist_ok=True)
                before = self._remote_files(api, self.revision)

            contents: dict[str, Path | bytes] = {**self.files, _CARD: self.card.encode()}
            if _CARD in before and not self.is_users_card and not self._may_replace_card(api):
                logger.info(f"Keeping the card that was written on {self.repo_id}.")
                del contents[_CARD]
            # Weights that were sharded in another way would be loaded in place of the new ones.
            stale = [name for name in before if _ANY_WEIGHTS.fullmatch(name) and name not in contents]
            operations: list[CommitOperation] = [CommitOperationAdd(*item) for item in contents.items()]
            operations += map(CommitOperationDelete, stale)
            commit = api.create_commit(
                self.repo_id, operations, commit_message="Upload model", revision=self.revision, create_pr=create_pr
            )
            after = self._remote_files(api, commit.oid)
        if wrong := [name for name, content in contents.items() if not _arrived(content, after.get(name))]:
            raise OSError(f"{', '.join(wrong)} did not arrive whole in {self.repo_id}. Run the same command again.")
        return commit.pr_url or commit.commit_url

    def _check_visibility(self, api: HfApi, wants_private: bool | None) -> None:
        """Never change who can see a repository that exists: it may hold more than this model."""
        is_private = bool(api.model_info(self.repo_id).private)
        actual, other = ("private", "public") if is_private else ("public", "private")
        if wants_private not in (None, is_private):
            raise ValueError(f"{self.repo_id} exists and is {actual}, so nothing was sent. Make it {other} first.")
        logger.info(f"{self.repo_id} is {actual}. Its settings on the Hub can make it {other}.")

    def _remote_files(self, api: HfApi, revision: str | None) -> dict[str, RepoFile]:
        return {
            file.path: file
            for file in api.list_repo_tree(self.repo_id, revision=revision)
            if isinstance(file, RepoFile)
        }

    def _may_replace_card(self, api: HfApi) -> bool:
        with tempfile.TemporaryDirectory() as cache:
            path = api.hf_hub_download(self.repo_id, _CARD, revision=self.revision, cache_dir=cache)
            card = Path(path).read_text(encoding="utf-8")
        # A repository made on the website starts with metadata alone.
        return is_untouched(card) or not re.sub(r"\A---\n.*?\n---", "", card, flags=re.DOTALL).strip()


def _own_files(folder: Path) -> dict[str, Path]:
    """By name and by what the checkpoint itself refers to, never by pattern: the folder may hold anything."""
    names = [*_NEEDED, _INDEX if (folder / _INDEX).exists() and not (folder / _WEIGHTS).exists() else _WEIGHTS]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} has no {', '.join(missing)}. Save the model and its tokenizer there.")
    if _INDEX in names:
        names += read_json(folder / _INDEX)["weight_map"].values()
    model_map, tokenizer_map = (
        read_json(folder / name).get("auto_map", {}) for name in ("config.json", "tokenizer_config.json")
    )
    for module in {
        name.split(".")[0] for name in (*model_map.values(), *tokenizer_map.get("AutoTokenizer", ())) if name
    }:
        names += [f"{module}.py", *(Path(file).name for file in get_relative_import_files(folder / f"{module}.py"))]
    names += [name for name in _OPTIONAL if (folder / name).is_file()]
    return {Path(name).name: folder / Path(name).name for name in sorted(set(names))}


def _run_once(folder: Path) -> None:
    config = read_json(folder / "config.json")
    (architecture,) = config.get("architectures") or [""]
    if architecture == "OpenAIGPTLMHeadModel":  # as `gpt1 export` writes it
        model_class = transformers.OpenAIGPTLMHeadModel
    elif (model_class := getattr(architecture_gpt1, architecture, None)) is None:
        raise ValueError(
            f"{folder} holds a {architecture or 'model of no known class'}, not a GPT-1. See `gpt1 convert`."
        )
    try:
        with naming_damage(str(folder)):
            model, report = model_class.from_pretrained(folder, output_loading_info=True)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        ids = tokenizer("a", "b", return_tensors="pt")["input_ids"]
        with torch.inference_mode():
            output = model(ids[None] if model_class is architecture_gpt1.GPT1ForMultipleChoice else ids)[0]
    except Exception as error:  # tokenizers raises no narrower type
        raise ValueError(f"{folder} does not load and run, so nothing was sent: {error}") from error
    if report["missing_keys"]:
        raise ValueError(
            f"{folder} lacks the weights {', '.join(sorted(report['missing_keys'])[:5])}. Nothing was sent."
        )
    if len(tokenizer) > model.config.vocab_size:
        raise ValueError(f"The tokenizer in {folder} has more tokens than the model. Nothing was sent.")
    if not output.isfinite().all():
        raise ValueError(f"The model in {folder} gives NaN or infinity. Nothing was sent.")


def _arrived(content: Path | bytes, remote: RepoFile | None) -> bool:
    """The Hub names a large file by its SHA-256, and a small one as git does."""
    if remote is None:
        return False
    if remote.lfs and isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == remote.lfs.sha256
    data = content if isinstance(content, bytes) else content.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest() == remote.blob_id


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_wrapped = isinstance(error, RuntimeError) or isinstance(error.__cause__, HfHubHTTPError)  # for a large file
        cause = error.__cause__ if is_wrapped and error.__cause__ else error
        said = _XET_STATUS.search(str(cause))  # Xet gives a status only in its message
        if not isinstance(cause, HfHubHTTPError) and said:
            reason = _REFUSALS.get(int(said[1]), "The Hub answered {status}.").format(repo=repo_id, status=said[1])
        elif isinstance(cause, HfHubHTTPError):
            status = cause.response.status_code
            reason = _REFUSALS.get(status, "The Hub answered {status}: {said}.")
            reason = reason.format(repo=repo_id, status=status, said=cause.server_message or "no reason given")
        elif isinstance(cause, ConnectionError) or type(cause).__module__.startswith("httpx"):
            reason = f"The connection to the Hub failed ({cause})."
        else:
            raise
        raise OSError(f"{reason} The upload is one commit, so it is safe to run the same command again.") from error
