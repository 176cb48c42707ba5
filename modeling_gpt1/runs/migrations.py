"""Brings the runs that earlier releases stored up to date. No other code knows the earlier formats."""

from pathlib import Path
from typing import Any

from ..support.outputs import OutputFolder

FORMAT = 4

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

_FORMAT_1_CODE = (
    "auto_gpt1.py",
    "backbone.py",
    "causal_lm.py",
    "config.py",
    "cpu.py",
    "heads.py",
    "lm_head.py",
    "lstm.py",
    "packing.py",
    "positions.py",
    "pretrained.py",
    "released.py",
    "standalone.py",
    "text_rules.py",
    "tokenizer.py",
)


def migrate_record(record: dict[str, Any]) -> None:
    """Give a record of any format today's shape, in place.

    What its release did differently becomes the record's `rules`. The run keeps them when its record is written again.
    """
    record.setdefault("rules", {})
    record.setdefault("flags", {})
    if record["format"] < 4:
        _migrate_from_before_format_4(record)
    if record["format"] < 3:
        _migrate_from_before_format_3(record)
    record["format"] = FORMAT


def _migrate_from_before_format_4(record: dict[str, Any]) -> None:
    settings = record["settings"]
    settings.pop("token_types", None)  # It was recorded, but decides nothing about a run.
    for name in _OPTIONAL_SETTINGS.get(record["kind"], ()):
        settings.setdefault(name, None)

    # The warm-up was not shortened for a short run.
    default_arguments = {"warmup_steps": settings["warmup_steps"]}
    if settings["max_steps"] > 0:
        # --num_train_epochs is now refused beside --max_steps, so the run must resume without it.
        default_arguments["num_train_epochs"] = settings["num_train_epochs"]

    record["rules"].update(
        default_recipe="paper",
        default_arguments=default_arguments,
        labels=list(settings.get("id2label", {}).values()),
        split_groups_repeats=False,
        keeps_checkpoints=True,
    )


def _migrate_from_before_format_3(record: dict[str, Any]) -> None:
    settings = record["settings"]
    default_arguments = record["rules"]["default_arguments"]
    for name in _POSSIBLY_IDLE_ARGUMENTS:
        default_arguments[name] = settings[name]

    ignored_flags = []
    if record["kind"] == "finetune":
        # --eval_steps and --save_steps did not imply their strategies.
        default_arguments["eval_strategy"] = settings["eval_strategy"]
        default_arguments["eval_steps"] = settings["eval_steps"]
        if settings["eval_strategy"] != "steps":
            ignored_flags.append("eval_steps")
        if settings["eval_strategy"] == "epoch" and settings["load_best_model_at_end"]:
            default_arguments["save_strategy"] = "epoch"
            ignored_flags.append("save_steps")
        if record["transform"] == "classification":
            ignored_flags.append("text_pair_column")

    record["rules"].update(
        ignored_flags=ignored_flags,
        split_covers_every_class=False,
        split_follows_data_seed=False,
        allows_any_accelerator_config=True,
    )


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
    return _FORMAT_1_CODE if is_format_1 else ()
