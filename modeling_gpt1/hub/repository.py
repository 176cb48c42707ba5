"""A model repository on the Hub: creates it, commits to it, and checks what arrived."""

import hashlib
import logging
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, get_token
from huggingface_hub.errors import RevisionNotFoundError

from ..integration.migrations import FORMAT_1_CODE, OBSOLETE_CODE
from ..loading.engines import CONFIG_FILE, ONNX_FILES
from .card import CARD_FILE, is_generated
from .errors import explaining_hub_errors

logger = logging.getLogger(__name__)

_WEIGHTS_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_CARD_METADATA = re.compile(r"\A---\n.*?\n---", flags=re.DOTALL)


class Repository:
    """One branch of a repository. A `revision` of None is the main branch."""

    def __init__(self, repo_id: str, revision: str | None, token: str | None = None) -> None:
        self.repo_id = repo_id
        self.revision = revision
        self._api = HfApi(token=token)

    def create(self, private: bool | None) -> None:
        """Create the repository and the branch if need be. It is private unless `private` is False."""
        if not (self._api.token or get_token()):
            raise PermissionError("You are not logged in to Hugging Face. Run `hf auth login`, or set HF_TOKEN.")
        with explaining_hub_errors(self.repo_id):
            url = self._api.create_repo(self.repo_id, private=private is not False, exist_ok=True)
            self.repo_id = url.repo_id  # A bare name gains the user's.
            self._check_visibility(private)
            # Ask first, because someone who opens a pull request may have no permission to create a branch.
            try:
                self._list_files(self.revision)
            except RevisionNotFoundError:
                self._api.create_branch(self.repo_id, branch=self.revision or "main", exist_ok=True)

    def has_edited_card(self) -> bool:
        """Tell whether the branch has a model card that someone wrote or edited."""
        if CARD_FILE not in self._list_files(self.revision):
            return False
        with tempfile.TemporaryDirectory() as cache:
            path = self._api.hf_hub_download(self.repo_id, CARD_FILE, revision=self.revision, cache_dir=cache)
            card = Path(path).read_text(encoding="utf-8")
        # A repository that was made on the website starts with a card that has only metadata.
        has_text = bool(_CARD_METADATA.sub("", card).strip())
        return has_text and not is_generated(card)

    def commit(self, contents: Mapping[str, Path | bytes], message: str, create_pr: bool) -> str:
        """Upload files in one commit, check their hashes, and return the commit's or pull request's URL."""
        existing = self._list_files(self.revision)
        is_export = CONFIG_FILE in contents
        self._check_same_kind(existing, is_export)

        operations: list[CommitOperation] = []
        for name, content in contents.items():
            operations.append(CommitOperationAdd(name, content))
        for name in existing:
            # Earlier weights that were sharded or quantized differently could be loaded in place of the new ones.
            holds_weights = name in ONNX_FILES if is_export else _WEIGHTS_FILE.fullmatch(name)
            is_old_code = OBSOLETE_CODE.fullmatch(name) or ("auto_gpt1.py" in existing and name in FORMAT_1_CODE)
            if (holds_weights or (is_old_code and "config.json" in contents)) and name not in contents:
                operations.append(CommitOperationDelete(name))
        commit = self._api.create_commit(
            self.repo_id,
            operations,
            commit_message=message,
            revision=self.revision,
            create_pr=create_pr,
        )

        arrived = self._list_files(commit.oid)
        damaged = [name for name in contents if not _has_same_hash(contents[name], arrived.get(name))]
        if damaged:
            names = ", ".join(damaged)
            raise OSError(f"{names} did not arrive whole in {self.repo_id}. Run the same command again.")
        return commit.pr_url or commit.commit_url

    def _check_same_kind(self, existing: Collection[str], is_export: bool) -> None:
        """Keep a checkpoint and an ONNX export apart, since each would overwrite the other's config.json."""
        if is_export and any(_WEIGHTS_FILE.fullmatch(name) for name in existing):
            held = "a checkpoint"
        elif not is_export and CONFIG_FILE in existing:
            held = "an ONNX export"
        else:
            return
        raise ValueError(f"{self.repo_id} holds {held}, which this upload would break. Name another repository.")

    def _check_visibility(self, private: bool | None) -> None:
        """Raise for the wrong visibility. It is never changed, since other files may be there too."""
        is_private = bool(self._api.model_info(self.repo_id).private)
        actual = "private" if is_private else "public"
        other = "public" if is_private else "private"
        if private is not None and private != is_private:
            raise ValueError(f"{self.repo_id} exists and is {actual}, so nothing was sent. Make it {other} first.")
        logger.info(f"{self.repo_id} is {actual}. Its settings on the Hub can make it {other}.")

    def _list_files(self, revision: str | None) -> dict[str, RepoFile]:
        entries = self._api.list_repo_tree(self.repo_id, revision=revision, recursive=True)
        return {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}


def _has_same_hash(content: Path | bytes, remote: RepoFile | None) -> bool:
    """Compare by the Hub's hash: SHA-256 for a large file, and git's blob id for a small one."""
    if remote is None:
        return False
    if remote.lfs and isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == remote.lfs.sha256
    data = content.read_bytes() if isinstance(content, Path) else content
    blob = b"blob %d\0%b" % (len(data), data)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest() == remote.blob_id
