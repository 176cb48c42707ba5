"""The conventions by which a command turns its flags into a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..data.splitting import SplitRule


@dataclass(frozen=True)
class Rules:
    """A run records the rules that it began with, and resumes by them. The defaults are those of a new run.

    Args:
        default_recipe: The recipe when no flag names one. With None, the command chooses.
        default_arguments: Training arguments that replace the recipe's, but not the user's.
        ignored_flags: Flags that have no effect on this run.
        labels: The classes as this run spells them. With none, they are read from the data.
        split_groups_repeats: Rows with the same text stay on one side of the validation split.
        split_covers_every_class: A rare class gets a validation row too.
        split_follows_data_seed: `data_seed` chooses the validation rows, and not only the order of training.
        keeps_checkpoints: A finished run keeps its checkpoints without being asked to.
        allows_any_accelerator_config: `accelerator_config` may change which rows an update has.
    """

    default_recipe: Literal["paper"] | None = None
    default_arguments: Mapping[str, Any] = field(default_factory=dict)
    ignored_flags: Sequence[str] = ()
    labels: Sequence[str] = ()
    split_groups_repeats: bool = True
    split_covers_every_class: bool = True
    split_follows_data_seed: bool = True
    keeps_checkpoints: bool = False
    allows_any_accelerator_config: bool = False

    @classmethod
    def of(cls, record: Mapping[str, Any] | None) -> "Rules":
        """Return the rules of a recorded run, or those of a new run if there is no record."""
        return cls() if record is None else cls(**record["rules"])

    @property
    def split(self) -> SplitRule:
        return SplitRule(groups_repeats=self.split_groups_repeats, covers_every_class=self.split_covers_every_class)

    def drop_ignored(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Return the flags that apply to this run."""
        return {name: value for name, value in flags.items() if name not in self.ignored_flags}
