"""Brings the runs that earlier releases stored up to date. No other code knows the earlier formats."""

from pathlib import Path
from typing import Any

from ..data.splitting import draw_held_out
from ..data.task_data import TaskData
from ..integration.migrations import FORMAT, FORMAT_1_CODE
from ..support.outputs import OutputFolder

# The earlier formats recorded some of these settings only if they were used.
_OPTIONAL_SETTINGS = {
    "finetune": (
        "sharding",
        "recipe",
        "lora_rank",
        "transfer_layers",
        "fit_head",
        "class_weights",
        "early_stopping_patience",
        "max_length",
    ),
    "pretrain": ("sharding", "recipe", "dropout"),
}

# Formats 1 and 2 accepted and recorded these arguments even where they had no effect.
_POSSIBLY_IDLE_ARGUMENTS = (
    "adam_beta1",
    "adam_beta2",
    "load_best_model_at_end",
    "metric_for_best_model",
    "greater_is_better",
)


def migrate_record(record: dict[str, Any]) -> None:
    """Give a record of any format today's shape, in place.

    What its release chose where today's would choose otherwise becomes the record's `defaults`.
    """
    record.setdefault("flags", {})
    rules = record.pop("rules", {})  # Format 4 noted here how a run from before it went on.
    defaults = record.setdefault("defaults", dict(rules.get("default_arguments", {})))
    settings = record["settings"]
    if record["format"] < 5:
        defaults["reads_as_paper"] = True  # Its weights have learned from the paper's layout of the tokens.
    if record["format"] < 5 and settings.get("recipe") == "auto":
        defaults |= {name: settings[name] for name in ("learning_rate", "num_train_epochs", "total_batch_size")}
    if record["format"] < 4 or rules.get("default_recipe"):
        defaults["recipe"] = "paper"
        is_before_format_3 = record["format"] < 3 or rules.get("split_covers_every_class") is False
        record["split_format"] = 2 if is_before_format_3 else 3

    if record["format"] < 4:
        settings.pop("token_types", None)  # It was recorded, but decides nothing about a run.
        for name in _OPTIONAL_SETTINGS.get(record["kind"], ()):
            settings.setdefault(name, None)
        defaults["warmup_steps"] = settings["warmup_steps"]  # It was not shortened for a short run.
        if settings["max_steps"] > 0:
            # --num_train_epochs is now refused beside --max_steps, so the run must resume without it.
            defaults["num_train_epochs"] = settings["num_train_epochs"]

    if record["format"] < 3:
        defaults |= {name: settings[name] for name in _POSSIBLY_IDLE_ARGUMENTS}
        if record["kind"] == "finetune":  # --eval_steps and --save_steps did not imply their strategies.
            defaults |= {name: settings[name] for name in ("eval_strategy", "eval_steps")}
            if settings["eval_strategy"] == "epoch" and settings["load_best_model_at_end"]:
                defaults["save_strategy"] = "epoch"
    record["format"] = FORMAT


def recorded_held_out(record: dict[str, Any], data: TaskData, seed: int) -> list[int]:
    """Return the rows that a run holds out. Before format 5 they were not recorded, so they are drawn again."""
    held_out = record.get("held_out")
    if held_out and max(held_out) < len(data.splits["train"]):  # Otherwise these are other rows, and will be refused.
        return held_out
    texts, classes = data.strata()
    split_format = record.get("split_format", 4)
    if split_format < 3:
        seed = record["settings"]["seed"]
    # Before format 4, rows with the same text were drawn one by one.
    keys = texts if split_format == 4 else range(len(texts))
    return draw_held_out(keys, classes, seed, covers_every_class=split_format >= 3)


def adopt_run_files(folder: OutputFolder, patterns: list[str]) -> None:
    """Take a run's files for ours if its folder has no ledger, as in formats 1 and 2.

    Those formats wrote neither tables nor Markdown, so such a file is the user's.
    """
    folder.adopt(*(pattern for pattern in patterns if not pattern.endswith((".csv", ".md"))))


def adopt_reports(folder: OutputFolder, names: list[str]) -> None:
    """Take the reports beside an experiment's runs for ours if its folder has no ledger, as in formats 1 and 2."""
    folder.adopt(*names)


def outdated_checkpoint_files(checkpoint: Path) -> tuple[str, ...]:
    """Return the names of the files that an earlier release wrote into this checkpoint, and today's does not."""
    is_format_1 = (checkpoint / "text_rules.py").exists()
    return FORMAT_1_CODE if is_format_1 else ()
