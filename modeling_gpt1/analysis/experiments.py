"""The paper's tables and its layer sweep: sets of fine-tuning runs, of which the finished ones are skipped."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from ..data.task_data import TaskData
from ..data.tasks.definitions import TASKS
from ..files import write_json
from ..model.configuration_gpt1 import GPT1Config
from ..training.arguments import FinetuningArguments
from ..training.finetuning import finetune
from ..training.start import Start
from .figures import plot_beside_paper, plot_layers
from .report import markdown_table, write_markdown

logger = logging.getLogger(__name__)

GLUE = ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte")
ABLATIONS: dict[str, dict[str, Any]] = {
    "full": {},
    "no_auxiliary_loss": {"lm_loss_weight": 0.0},
    "no_pretraining": {"from_scratch": True},
    "frozen": {"freeze_backbone": True},
    "lstm": {},
}
# The paper's ablation table, in the order of `GLUE`.
_PAPER_ABLATIONS = {
    "no_auxiliary_loss": (47.9, 92.0, 84.9, 83.2, 69.8, 81.1, 86.9, 54.4),
    "no_pretraining": (18.9, 84.0, 79.4, 30.9, 65.5, 75.7, 71.2, 53.8),
    "lstm": (30.3, 90.5, 83.2, 71.8, 68.1, 73.7, 81.1, 54.6),
}


@dataclass(frozen=True)
class Experiment:
    """Tasks by name, and what their runs share. A run lives in `output_dir/TASK`, or `TASK-VARIANT`."""

    data: Mapping[str, TaskData]
    args: FinetuningArguments
    start: Start

    def reproduce(self) -> str:
        rows = [row for task in self.data for row in self._run(task, "full", self.start)]
        main = [row for row in rows if row["task"] in GLUE]
        note = ""
        if len(main) > 1:
            named = ", ".join(f"{row['task']} ({row['split']})" for row in main)
            note = (
                f"Average of {len(main)} GLUE tasks: {fmean(row['score'] for row in main):.1f}, and in the paper "
                f"{fmean(row['paper (test)'] for row in main):.1f} on their test sets. They are {named}. "
                "This is not the leaderboard's GLUE score."
            )
        return self._report("results", rows, plot_beside_paper(rows), note)

    def ablate(self, variants: Sequence[str], lstm: str | None) -> str:
        if "lstm" in variants and not (lstm and GPT1Config.from_pretrained(lstm).lstm_size):
            raise ValueError("The lstm variant needs --lstm_model, the result of `gpt1 pretrain --config lstm`.")
        rows = []
        for task in self.data:
            for variant in variants:
                changes = {"model": lstm} if variant == "lstm" else ABLATIONS[variant]
                row = self._run(task, variant, replace(self.start, **changes))[0]
                if variant != "full":
                    row["paper (test)"] = dict(zip(GLUE, _PAPER_ABLATIONS.get(variant, ()), strict=False)).get(task)
                rows.append({"task": task, "variant": variant} | row)
        return self._report("ablations", rows, plot_beside_paper(rows))

    def sweep_layers(self, layers: Sequence[int] | None) -> str:
        depth = GPT1Config.from_pretrained(self.start.model).num_hidden_layers
        if not all(0 <= blocks <= depth for blocks in layers or ()):
            raise ValueError(f"--layers must be 0 to {depth}, the model's blocks.")
        rows = []
        for task in self.data:
            for blocks in sorted(set(layers or range(depth + 1))):
                variant = "full" if blocks == depth else f"{blocks}_blocks"
                row = self._run(task, variant, replace(self.start, transfer_layers=blocks))[0]
                rows.append({"task": task, "blocks": blocks} | row | {"paper (test)": None})
        return self._report("transfer", rows, plot_layers(rows))

    def _run(self, task: str, variant: str, start: Start) -> list[dict[str, Any]]:
        """A row for each of the task's scores: on the test split if that has labels, else on validation."""
        args = copy.copy(self.args)
        args.output_dir = str(Path(args.output_dir) / (task if variant == "full" else f"{task}-{variant}"))
        logger.info(f"\n{task}, {variant}: {args.output_dir}")
        results, metric = finetune(self.data[task], args, start), TASKS[task].metric
        rows = []
        for part, paper in TASKS[task].paper.items():
            for split, prefix in (("test", "test"), ("validation", "eval")):
                if (key := "_".join(filter(None, (prefix, part, metric)))) in results:
                    row = {
                        "task": f"{task} {part}".strip(),
                        "metric": metric,
                        "split": split,
                        "score": 100 * results[key],
                    }
                    sizes = {"trained on": results["train_samples"], "epochs": float(results["epoch"])}
                    rows.append(row | {"paper (test)": paper} | sizes)
                    break
        return rows

    def _report(self, name: str, rows: list[dict[str, Any]], figure: Figure, note: str = "") -> str:
        if not self.args.should_save:
            return markdown_table(rows)
        folder = Path(self.args.output_dir)
        write_json(folder / f"{name}.json", rows)
        figure.savefig(folder / f"{name}.png")
        return write_markdown(folder / f"{name}.md", rows, note)
