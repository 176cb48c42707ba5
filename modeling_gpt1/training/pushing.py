"""Makes `Trainer` publish as `upload` does. By itself it would send whatever lies in its output folder."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from .trainer_internals import PatchedTrainer


class PushingTrainer(PatchedTrainer):
    """Sends only the model's files to the Hub, and only to a repository of the visibility that was asked for."""

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """Check the settings and create the repository. Trainer calls this before any work."""
        from ..hub.repository import Repository  # The hub's modules are slow to import.

        args = self.args
        if args.hub_strategy not in ("end", "every_save"):
            raise ValueError("hub_strategy must be end or every_save. A whole checkpoint holds the run's paths.")
        if self.processing_class is None:
            raise ValueError("A model on the Hub needs its tokenizer. Pass it to the trainer as processing_class.")
        if self.is_world_process_zero():
            name = args.hub_model_id or Path(args.output_dir).absolute().name
            repository = Repository(name, args.hub_revision, token or args.hub_token)
            repository.create(args.hub_private_repo if private is None else private)
            self.hub_model_id = repository.repo_id

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if not (self.args.push_to_hub and self.args.hub_strategy == "every_save"):
            return super().train(*args, **kwargs)
        # Under this strategy Trainer would push its folder at each save.
        strategy = self.args.hub_strategy
        self.args.hub_strategy = type(strategy)("end")
        self.add_callback(_PushOnSave(self._push_progress))
        try:
            return super().train(*args, **kwargs)
        finally:
            self.remove_callback(_PushOnSave)
            self.args.hub_strategy = strategy

    def push_to_hub(
        self,
        commit_message: str | None = None,
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card: Any,
    ) -> str | None:
        """Save the model and upload it, and return the commit's URL. It always waits for the upload.

        With keywords of `create_model_card`, that method writes the card.
        """
        self.init_hf_repo(token, private)
        self.save_model_locally(self.args.output_dir)
        if card:
            self.create_model_card(**card)
        return self.push_folder(Path(self.args.output_dir), commit_message, token, revision)

    def push_folder(
        self, folder: Path, message: str | None = None, token: str | None = None, revision: str | None = None
    ) -> str | None:
        """Upload the model that is saved in a folder. The first process does it, and gets the commit's URL."""
        from ..hub.publishing import publish
        from ..hub.repository import Repository

        if not self.is_world_process_zero():
            return None
        repository = Repository(self.hub_model_id, revision or self.args.hub_revision, token or self.args.hub_token)
        return publish(folder, repository, message=message)["url"]

    def _push_progress(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.save_model_locally(folder)
            self.push_folder(Path(folder), f"Training in progress, step {self.state.global_step}")


class _PushOnSave(TrainerCallback):
    def __init__(self, push: Callable[[], None]) -> None:
        self.push = push

    def on_save(self, *args: Any, **kwargs: Any) -> None:
        self.push()
