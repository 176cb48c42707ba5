"""Scores models, or every checkpoint of pre-training runs, with the zero-shot heuristics."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..files import write_json
from ..model.tokenization_gpt1 import GPT1Tokenizer
from ..training.runs import RECORD, RESULTS, list_checkpoints
from ..training.start import load_language_model
from .figures import plot_zero_shot
from .heuristics import HEURISTICS, load_splits
from .report import write_markdown


def _stages(model: str) -> list[tuple[int | None, str]]:
    """A run's complete checkpoints with their updates, or else the model alone."""
    saved = [path for path in list_checkpoints(model) if (path / "trainer_state.json").exists()]
    stages: dict[int | None, str] = {int(path.name.removeprefix("checkpoint-")): str(path) for path in saved}
    if saved and (Path(model) / RESULTS).exists():
        stages[json.loads((Path(model) / "trainer_state.json").read_bytes())["global_step"]] = model
    return list(stages.items()) or [(None, model)]


def zero_shot(
    models: Sequence[str], tasks: Sequence[str], data_dir: str | None, folder: Path | None, max_samples: int | None
) -> list[dict[str, Any]]:
    """A table of the scores. `folder` gets it, its figure, and the last model's results."""
    if folder and (folder / RECORD).exists():
        raise FileExistsError(f"{folder} holds a run, whose results this would overwrite. Use another --output_dir.")
    data = {task: load_splits(task, data_dir, max_samples) for task in tasks}
    names = [Path(model).name for model in models]
    names = names if len(set(names)) == len(names) else list(models)
    results: dict[str, float] = {}
    table = []
    for name, model in zip(names, models, strict=True):
        for updates, checkpoint in _stages(model):
            language_model = load_language_model(checkpoint)
            tokenizer = GPT1Tokenizer.from_pretrained(checkpoint, task_tokens=False)
            for task, splits in data.items():
                heuristic = HEURISTICS[task]
                scores = heuristic.run(language_model, tokenizer, splits)
                results |= {f"{task}_{key}" if len(data) > 1 else key: value for key, value in scores.items()}
                samples = len(splits[heuristic.split])
                row: dict[str, Any] = {"model": name, "updates": updates, "task": task, "split": heuristic.split}
                row |= {"samples": samples, "metric": heuristic.metric}
                row |= {"score": 100 * scores[f"{heuristic.prefix}_{heuristic.metric}"]}
                row |= {"chance": 100 * heuristic.chance, "standard error": 100 * heuristic.standard_error(samples)}
                table.append(row)
    if folder:
        write_markdown(folder / "zero_shot.md", table)
        write_json(folder / "zero_shot.json", table)
        plot_zero_shot(table).savefig(folder / "zero_shot.png")
        write_json(folder / RESULTS, results)
    return table
