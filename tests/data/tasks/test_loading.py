import csv
import shutil

import pytest
from datasets import Dataset, DatasetDict

from modeling_gpt1.data import TASKS, load_task
from modeling_gpt1.data.tasks import loading
from modeling_gpt1.data.tasks.dprd import load_dprd

from ...downloads import ROWS
from ...tiny import write_csv

HUB_COLUMNS = {
    **dict.fromkeys(["cola", "sst2"], ("sentence",)),
    **dict.fromkeys(["mrpc", "stsb", "rte"], ("sentence1", "sentence2")),
    **dict.fromkeys(["mnli", "snli", "scitail"], ("premise", "hypothesis")),
    "qqp": ("question1", "question2"),
    "qnli": ("question", "sentence"),
}


@pytest.mark.parametrize("name", TASKS)
def test_every_row_of_a_download_is_read(name, data_dir):
    data = load_task(name, data_dir)
    assert len(data["train"]) + len(data["validation"]) == ROWS * (1 if name == "story_cloze" else 2)
    assert getattr(data["train"].features["label"], "names", None) == (TASKS[name].labels and list(TASKS[name].labels))
    assert load_task(name, data_dir / TASKS[name].folder)["train"][:] == data["train"][:]


def test_the_quirks_of_the_downloads_are_read_right(data_dir, caplog):
    assert load_task("rte", data_dir)["train"]["text"][1] == '"An open quote'
    assert load_task("qqp", data_dir)["train"]["text"][0] == 'Say "hi"'
    assert "label" not in load_task("mrpc", data_dir)["test"].column_names  # its first column is an index
    assert load_task("stsb", data_dir)["test"]["label"][:3] == [0, 0.25, 0.5]
    assert load_task("snli", data_dir)["train"]["label"][:3] == [0, 1, 2]
    assert "dropped 1 of 21 rows" in caplog.text


@pytest.mark.parametrize("name", [*HUB_COLUMNS, "race"])
def test_the_hubs_copy_gives_what_the_download_does(name, data_dir, monkeypatch):
    expected = load_task(name, data_dir)["train"]
    if name == "race":
        columns = {"article": expected["text"], "question": expected["question"], "options": expected["choices"]}
        columns |= {
            "answer": ["ABCD"[i] for i in expected["label"]],
            "example_id": [f"{g}1.txt" for g in expected["group"]],
        }
    else:
        columns = {
            theirs: expected[ours] for theirs, ours in zip(HUB_COLUMNS[name], ["text", "text_pair"], strict=False)
        }
        columns["label"] = (
            [["entails", "neutral"][i] for i in expected["label"]] if name == "scitail" else expected["label"]
        )
    rows = Dataset.from_dict({column: list(values) for column, values in columns.items()})
    hidden = rows if name in ("race", "scitail") else rows.map(lambda _: {"label": -1})
    suffixes = ["_matched", "_mismatched"] if name == "mnli" else [""]
    hub = {split + end: part for split, part in [("validation", rows), ("test", hidden)] for end in suffixes}
    monkeypatch.setattr(loading, "load_dataset", lambda *_: DatasetDict(train=rows, **hub))
    data = load_task(name)
    assert data["validation"][:] == expected[:]
    assert data["validation"].features["label"] == expected.features["label"]
    assert ("label" in data["test"].column_names) == (hidden is rows)


@pytest.mark.parametrize(
    ("line", "message"), [("9\ta\tb\tmaybe", "line 22: the label 'maybe'"), ("9\ta", "line 22: expected 4")]
)
def test_a_broken_row_is_named(data_dir, tmp_path, line, message):
    folder = shutil.copytree(data_dir / "RTE", tmp_path / "RTE")
    with (folder / "dev.tsv").open("a") as file:
        file.write(line)
    with pytest.raises(ValueError, match=f"dev.tsv, {message}"):
        load_task("rte", folder)


def test_dprds_pronoun_is_a_whole_word(data_dir):
    rows = load_dprd(data_dir)
    assert (rows[0]["before"], rows[0]["after"]) == ("The cat sat near the dog and ", " was old.")
    assert rows["label"] == [0, 1]


def test_story_cloze_saved_again_by_a_spreadsheet_reads_the_same(data_dir, tmp_path):
    (path,) = (data_dir / "StoryCloze").glob("*_val*")
    header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    write_csv(tmp_path / path.name, [[name.lower() for name in header], *rows], delimiter=";")
    again, original = (load_task("story_cloze", folder, ["train"])["train"] for folder in (tmp_path, data_dir))
    assert again.to_list() == original.to_list()
