import numpy as np
import pytest
from sklearn.metrics import matthews_corrcoef

from modeling_gpt1.analysis import score
from modeling_gpt1.analysis.heuristics import HEURISTICS, best_threshold, load_splits

from ..tiny import read_json

# A row's texts, their contexts, and the reduction, as the paper words each heuristic.
PLAIN = {
    "sst2": lambda row: (["negative", "positive"], f"{row['text']} very", "sum"),
    "race": lambda row: (row["choices"], f"{row['text']} {row['question']}", "mean"),
    "dprd": lambda row: ([row["after"]] * 2, [row["before"] + name for name in row["candidates"]], "mean"),
}


@pytest.mark.parametrize("task", PLAIN)
def test_a_heuristic_scores_what_the_paper_says(task, language_model, tokenizer, data_dir):
    splits = load_splits(task, data_dir)
    heuristic = HEURISTICS[task]
    rows = splits[heuristic.split]
    for row, actual in zip(rows, heuristic.solve(language_model, tokenizer, rows, splits), strict=True):
        texts, contexts, reduction = PLAIN[task](row)
        expected = score(language_model, tokenizer, texts, contexts, reduction=reduction)
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_beats_the_chosen_one(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=40)
    scores = (labels + rng.normal(size=40)).round(1)
    best = max(matthews_corrcoef(labels, scores > threshold) for threshold in set(scores))
    assert matthews_corrcoef(labels, scores > best_threshold(scores, labels)) == pytest.approx(best)


def test_colas_threshold_comes_from_the_training_split(language_model, tokenizer, data_dir):
    splits = load_splits("cola", data_dir)
    means = np.array(score(language_model, tokenizer, splits["train"]["text"], reduction="mean"))
    scores = HEURISTICS["cola"].solve(language_model, tokenizer, splits["validation"].select([0]), splits)
    assert scores[0, 0] == pytest.approx(best_threshold(means, np.array(splits["train"]["label"])), abs=1e-4)


def test_one_task_leaves_its_score_under_trainers_name(gpt1, base, data_dir, tmp_path):
    gpt1("zero-shot", task="race", model=base, data_dir=data_dir, output_dir=tmp_path)
    results = read_json(tmp_path / "all_results.json")
    assert results["test_accuracy"] == pytest.approx(
        (results["test_middle_accuracy"] + results["test_high_accuracy"]) / 2
    )


def test_runs_are_scored_at_each_checkpoint(gpt1, base, book, configs, data_dir, tmp_path):
    runs = [tmp_path / name for name in ("plain", "lstm")]
    for run in runs:
        saving = {"max_steps": 2, "save_steps": 1, "save_total_limit": 0, "total_batch_size": 2}
        gpt1("pretrain", corpus=book, tokenizer=base, config=configs[run.name], output_dir=run, **saving)
    gpt1("zero-shot", model=runs, data_dir=data_dir, max_eval_samples=4, output_dir=tmp_path / "curves")
    rows = read_json(tmp_path / "curves" / "zero_shot.json")
    assert [(row["model"], row["updates"], row["task"]) for row in rows] == [
        (run.name, updates, task) for run in runs for updates in (1, 2) for task in HEURISTICS
    ]
    assert (tmp_path / "curves" / "zero_shot.png").exists()
