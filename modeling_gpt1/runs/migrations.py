"""Everything that is particular to the runs of earlier formats. Such a run goes on by the rules that it began with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..data.splitting import SplitRule


@dataclass(frozen=True)
class Rules:
    """How a command turns its flags into a run. The defaults are today's.

    Args:
        recipe: The recipe when no flag names one, if that is not today's default.
        settings: Training arguments when no flag gives them, where today's defaults differ.
        labels: The classes as the run spelt them, which may be several spellings of one word.
        split: How the held-out rows are chosen.
        splits_by_data_seed: Whether `data_seed` chooses the held-out rows, or only their order.
        reads_text_pair: Whether `text_pair_column` is heeded.
        refuses_idle_flags: Whether a training flag that has no effect is refused.
        refuses_epochs_beside_steps: Whether `num_train_epochs` beside `max_steps` is among those.
        keeps_checkpoints: Whether a finished run keeps its checkpoints without being asked to.
    """

    recipe: Literal["paper"] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    split: SplitRule = field(default_factory=SplitRule)
    splits_by_data_seed: bool = True
    reads_text_pair: bool = True
    refuses_idle_flags: bool = True
    refuses_epochs_beside_steps: bool = True
    keeps_checkpoints: bool = False


def rules_of(record: Mapping[str, Any] | None) -> Rules:
    """Return the rules of the run that a folder holds, or today's for a new run."""
    rules = Rules()
    if record is not None and record["format"] < 4:
        rules = _before_format_4(record)
    if record is not None and record["format"] < 3:
        rules = _before_format_3(record, rules)
    return rules


def _before_format_4(record: Mapping[str, Any]) -> Rules:
    recorded = record["settings"]
    is_paper_pretraining = record["kind"] == "pretrain" and not recorded.get("recipe")
    return Rules(
        recipe="paper",
        settings={"warmup_steps": 2000} if is_paper_pretraining else {},  # however short the run was
        labels=tuple(recorded.get("id2label", {}).values()),
        split=SplitRule(groups_repeats=False),
        refuses_epochs_beside_steps=False,
        keeps_checkpoints=True,
    )


def _before_format_3(record: Mapping[str, Any], later: Rules) -> Rules:
    settings = dict(later.settings)
    if record["kind"] == "finetune":  # Steps that were given alone had no effect.
        settings |= {name: record["settings"][name] for name in ("eval_strategy", "eval_steps")}
        if settings["eval_strategy"] == "epoch":
            settings["save_strategy"] = "epoch"
    return replace(
        later,
        settings=settings,
        split=SplitRule(groups_repeats=False, covers_every_class=False),
        splits_by_data_seed=False,
        reads_text_pair=record.get("transform") != "classification",
        refuses_idle_flags=False,
    )


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Drop what an earlier format recorded although it decides nothing about the run."""
    settings = {name: value for name, value in record["settings"].items() if name != "token_types"}
    return record | {"settings": settings}
