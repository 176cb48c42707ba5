"""From a task or a spreadsheet to a model, its scores and its predictions."""

import json
import shutil

import pytest
from transformers import pipeline

from modeling_gpt1 import GPT1Config, GPT1Tokenizer
from modeling_gpt1.data import TASKS

from ..downloads import ROWS
from ..tiny import read_csv, read_json, sentences, write_csv


def as_case(task):
    """Two of the tasks draw each kind of picture in full."""
    return pytest.param(task, marks=[pytest.mark.full_reports] if task in ("rte", "stsb") else [])


@pytest.mark.cpu
@pytest.mark.parametrize("recipe", ["paper", "auto"])
@pytest.mark.parametrize("name", [as_case(task) for task in TASKS])
def test_every_task_trains_and_scores_as_its_saved_model_does(gpt1, name, recipe, base, data_dir, tmp_path):
    task = TASKS[name]
    gpt1("finetune", task=name, recipe=recipe, model=base, data_dir=data_dir, output_dir=tmp_path, num_train_epochs=1)
    assert list(GPT1Config.from_pretrained(tmp_path).id2label.values()) == list(task.labels or ["score"])
    assert GPT1Tokenizer.from_pretrained(tmp_path).task_tokens
    assert (tmp_path / "learning_curve.png").exists()
    assert (tmp_path / ("validation_confusion.png" if task.labels else "validation_scatter.png")).exists()

    gpt1("evaluate", model=tmp_path, task=name, data_dir=data_dir, output_dir=tmp_path / "again")
    trained = read_json(tmp_path / "all_results.json")
    evaluated = read_json(tmp_path / "again" / "all_results.json")
    for part in task.paper:
        key = f"eval_{part}_{task.metric}" if part else f"eval_{task.metric}"
        assert evaluated[key] == pytest.approx(trained[key])


def test_a_test_split_without_labels_gets_a_submission_and_no_score(gpt1, base, data_dir, tmp_path):
    gpt1("finetune", task="mnli", model=base, data_dir=data_dir, output_dir=tmp_path, max_steps=1, bf16=True)
    assert read_json(tmp_path / "run.json")["settings"]["bf16"]
    assert "test_accuracy" not in read_json(tmp_path / "all_results.json")
    for name in ("MNLI-m.tsv", "MNLI-mm.tsv"):
        header, *lines = (line.split("\t") for line in (tmp_path / name).read_text().splitlines())
        assert header == ["index", "prediction"]
        assert [int(index) for index, _ in lines] == list(range(ROWS))
        assert {label for _, label in lines} <= set(TASKS["mnli"].labels)


def test_predictions_keep_every_row_and_column_and_equal_the_pipelines(gpt1, classifier, tmp_path):
    texts = [*sentences(20, 5), "007", "NA", 'a "line"\nbreak']
    many_texts = texts * 100  # `predict` reads them in more than one chunk.
    numbered = [[f"{number:05}", text] for number, text in enumerate(many_texts)]
    source = write_csv(tmp_path / "in.csv", [["id", "Remark"], *numbered])
    gpt1("predict", model=classifier, input_file=source, output_file=tmp_path / "out.csv", batch_size=150)

    rows = read_csv(tmp_path / "out.csv")
    assert [[row["id"], row["Remark"]] for row in rows] == numbered
    answers = dict(zip(texts, pipeline("text-classification", str(classifier))(texts), strict=True))
    for row in rows:
        answer = answers[row["Remark"]]
        assert row["prediction"] == answer["label"]
        assert float(row[f"probability_{answer['label']}"]) == pytest.approx(answer["score"], abs=1e-4)


def test_an_empty_text_keeps_its_row_and_a_long_one_is_counted(gpt1, classifier, tmp_path, caplog):
    source = write_csv(tmp_path / "in.csv", [["id", "Remark"], [1, ""], [2, "cat " * 100]])
    gpt1("predict", model=classifier, input_file=source)
    assert [bool(row["prediction"]) for row in read_csv(tmp_path / "in_predictions.csv")] == [False, True]
    assert "Cut 1 of 2 texts" in caplog.text
    (tmp_path / "in_predictions.csv").write_text("id,Remark,prediction\n1,,cat\n")
    assert "was edited" in gpt1("predict", model=classifier, input_file=source, fails=True)
    assert "is the input file" in gpt1("predict", model=classifier, input_file=source, output_file=source, fails=True)


def entailment_row(number, first, second):
    return {"premise": first, "hypothesis": second, "label": "no" if number % 2 else "yes"}


def similarity_row(number, first, second):
    return {"sentence1": first, "sentence2": second, "score": number / 7}


def multiple_choice_row(number, first, second):
    third_choice = "sun" if number % 2 else ""
    return {"context": first, "choice1": second, "choice2": "rain", "choice3": third_choice, "label": "AB"[number % 2]}


ROW_MAKERS = {"entailment": entailment_row, "similarity": similarity_row, "multiple_choice": multiple_choice_row}


@pytest.mark.cpu
@pytest.mark.parametrize("transform", ROW_MAKERS)
def test_each_transformation_goes_from_a_file_to_predictions(gpt1, transform, base, tmp_path):
    rows = list(map(ROW_MAKERS[transform], range(30), sentences(30), sentences(30, 1)))
    table = write_csv(tmp_path / "rows.csv", [rows[0].keys(), *(row.values() for row in rows)])
    model = tmp_path / "model"
    gpt1("finetune", transform=transform, train_file=table, test_file=table, model=base, output_dir=model, max_steps=4)
    gpt1("predict", model=model, input_file=table, output_file=tmp_path / "out.jsonl")
    gpt1("evaluate", model=model, input_file=table, output_dir=tmp_path / "scores")

    scores = read_json(tmp_path / "scores" / "all_results.json")
    assert scores["eval_loss"] == pytest.approx(read_json(model / "all_results.json")["test_loss"])
    predicted = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    if transform == "similarity":
        squared_errors = [(row["prediction"] - float(row["score"])) ** 2 for row in predicted]
        assert sum(squared_errors) / 30 == pytest.approx(scores["eval_loss"], rel=1e-4)
    else:
        assert sum(row["prediction"] == row["label"] for row in predicted) / 30 == scores["eval_accuracy"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"task": "colla"}, "no task 'colla'"),
        ({"task": "cola", "data_dir": "/no/such/folder"}, "/no/such/folder"),
        ({"task": "story_cloze"}, "--data_dir"),
        ({"train_file": "absent.csv", "transform": "classification"}, "absent.csv"),
        ({"task": "cola", "model": "./absent"}, "no folder ./absent"),
        ({"task": "cola", "learning_rat": 1}, "--learning_rat"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(gpt1, flags, message, base, tmp_path):
    flags = {"model": base, **flags}
    assert message in gpt1("finetune", **flags, output_dir=tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


def test_a_model_that_does_not_suit_is_explained(gpt1, base, classifier, data_dir, tmp_path):
    assert "no task head" in gpt1("evaluate", model=base, task="cola", data_dir=data_dir, fails=True)
    assert "multiple_choice" in gpt1("evaluate", model=classifier, task="race", data_dir=data_dir, fails=True)
    damaged = shutil.copytree(classifier, tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    assert "header" in gpt1("evaluate", model=damaged, task="cola", data_dir=data_dir, fails=True)


def test_the_demo_runs_from_any_folder_and_leaves_nothing(gpt1, base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = gpt1("demo", model=base)
    assert "of 32, majority baseline 25.0%" in printed
    assert printed.splitlines()[-1].endswith("Hail is likely this evening.")
    assert not list(tmp_path.iterdir())
