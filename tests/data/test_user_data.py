import pytest
from datasets import ClassLabel, Dataset, DatasetDict

from modeling_gpt1.data.columns import ColumnOptions
from modeling_gpt1.data.splitting import draw_held_out
from modeling_gpt1.data.tables import TableOptions, readers
from modeling_gpt1.data.transformations import TRANSFORMATIONS
from modeling_gpt1.data.user_data import load_user_data

from ..tiny import write_csv

CLASSIFICATION = TRANSFORMATIONS["classification"]


@pytest.fixture
def load(tmp_path):
    def run(transform, rows, validation=None, **options):
        parts = {"train": rows, "validation": validation or rows}
        files = {split: str(write_csv(tmp_path / f"{split}.csv", part)) for split, part in parts.items()}
        return load_user_data(TRANSFORMATIONS.get(transform), files, TableOptions(), ColumnOptions(**options))

    return run


def labelled(*labels):
    return [["text", "label"], *(["a", label] for label in labels)]


@pytest.mark.parametrize(
    ("transform", "header", "options"),
    [
        ("entailment", ["Premise ", "HYPOTHESIS", "Label"], {}),
        ("similarity", ["sentence 1", "Sentence_2", "score"], {}),
        ("entailment", ["x", "y", "z"], {"text_column": "X", "text_pair_column": "y", "label_column": "z"}),
    ],
)
def test_columns_are_found_by_usual_names_or_flags(load, transform, header, options):
    data = load(transform, [["id", *header], [1, "007", "NA", "no"], [2, "c", "d", "yes"]], **options)
    assert data.splits["train"][0] == {"text": "007", "text_pair": "NA", "label": 0}


@pytest.mark.parametrize(
    ("labels", "options", "names", "values"),
    [
        (["spam", " None", "spam"], {}, ("None", "spam"), [1, 0, 1]),
        (["10", "2", "-1"], {}, ("-1", "2", "10"), [2, 1, 0]),
        (["1.0", "0.0"], {}, ("0", "1"), [1, 0]),
        (["1.5", "2"], {}, None, [1.5, 2]),
        (["1,5", "3,800"], {}, None, [1.5, 3.8]),
        (["1,500", "3,800"], {"decimal": "."}, None, [1500, 3800]),
        (["1", "5"], {"problem_type": "regression"}, None, [1, 5]),
        (["1.1", "1.2"], {"problem_type": "classification"}, ("1.1", "1.2"), [0, 1]),
    ],
)
def test_labels_are_names_integers_or_scores(load, labels, options, names, values):
    data = load("classification", labelled(*labels), **options)
    assert (data.labels, list(data.splits["train"]["label"])) == (names, values)


@pytest.mark.parametrize("answers", [["a", "C"], ["0", "2"], ["1", "3"], ["yes", "never"]])
def test_an_answer_is_a_letter_a_number_or_the_choice(load, answers):
    header = ["context", "question", "Option A", "Option B", "Option C", "answer"]
    rows = [header, ["c", "q", "yes", "no", "", answers[0]], ["c", "q", "yes", "no", "never", answers[1]]]
    train = load("multiple_choice", rows).splits["train"]
    assert train[0] == {"text": "c", "question": "q", "choices": ["yes", "no", None], "label": 0}
    assert train[1]["label"] == 2


@pytest.mark.parametrize(
    ("transform", "rows", "validation", "message"),
    [
        ("classification", [["a", "b"], ["c", "d"]], None, "train.csv has no label column.*--skip_rows"),
        ("entailment", labelled("x", "y"), None, "train.csv has no text_pair column"),
        ("classification", [*labelled("x", "y"), [" ", "x"]], None, "train.csv, row 4: 'text' is empty"),
        ("classification", labelled("x", "", "y"), None, "train.csv, row 3: 'label' is empty"),
        ("classification", labelled("x", "x"), None, "train.csv has a single class"),
        ("classification", labelled("x", "y"), labelled("x", "z"), "validation.csv, row 3: training never had.*'z'"),
        ("classification", labelled("1.5", "2", "high"), None, "row 4: the score 'high'"),
        ("classification", labelled("1.5", "2", "n/a"), None, "row 4: 'label' is missing: it holds n/a"),
        ("classification", labelled("x", "#N/A", "y"), None, "row 3: 'label' is missing: it holds #N/A"),
        ("classification", labelled("1,500", "3,800"), None, "row 2: .*--decimal"),
        (
            "multiple_choice",
            [["question", "choices", "label"], *[["q", '["a", "b"]', "1"]] * 2],
            None,
            "--answer_format",
        ),
    ],
)
def test_a_fault_is_reported_with_its_file_and_row(load, transform, rows, validation, message):
    with pytest.raises(ValueError, match=message):
        load(transform, rows, validation, skip_empty=False)


def split(data, seed):
    return data.hold_out(draw_held_out(*data.strata(), seed)).splits


def test_the_held_out_split_is_seeded_and_leaves_every_class_to_training(tmp_path):
    rows = [["text", "label"], *([f"text {i}", "xy"[i % 2]] for i in range(39)), ["the only one", "z"]]
    files = {"train": str(write_csv(tmp_path / "t.csv", rows))}
    first, again, other = (
        split(load_user_data(CLASSIFICATION, files, TableOptions(), ColumnOptions()), s) for s in (1, 1, 2)
    )
    assert first["validation"][:] == again["validation"][:] != other["validation"][:]
    assert sorted(first["validation"]["label"]) == [0, 0, 1, 1]
    assert len({*first["train"]["text"], *first["validation"]["text"]}) == len(first["train"]) + 4 == 40


def test_a_hub_data_set_keeps_its_label_names_and_drops_unlabelled_rows(monkeypatch):
    rows = Dataset.from_dict({"text": list("abcd"), "label": [0, 1, -1, 1]}).cast_column(
        "label", ClassLabel(names=["pos", "neg"])
    )
    monkeypatch.setattr(
        readers, "load_dataset", lambda *_: DatasetDict(train=rows, validation=rows, test=rows.select([2]))
    )
    data = load_user_data(CLASSIFICATION, {"train": "user/reviews"}, TableOptions(), ColumnOptions())
    assert (data.labels, data.dataset, list(data.splits)) == (("pos", "neg"), "user/reviews", ["train", "validation"])
    assert data.splits["train"]["label"] == [0, 1, 1]


def test_a_column_of_ids_is_not_taken_for_the_text(load):
    with pytest.raises(ValueError, match="has no text column"):
        load("classification", [["ID", "label"], [1, "no"], [2, "yes"]])


def test_spellings_of_one_label_are_one_class_under_the_commonest(load, caplog):
    rows = labelled("Good", "good", "good", "GOOD.", "caf\u00e9", "cafe\u0301", "Not  bad", "not bad", "not bad")
    data = load("classification", rows, labelled("gOOd", "CAFÉ"))
    assert data.labels == ("café", "good", "not bad")
    assert data.splits["train"]["label"] == [1, 1, 1, 1, 0, 0, 2, 2, 2]
    assert data.splits["validation"]["label"] == [1, 0]
    assert "'good' and 'Good', 'GOOD.' count as one class" in caplog.text


def test_rows_with_no_label_or_no_text_are_left_out_and_counted(load, caplog):
    data = load("classification", [*labelled("x", "y", "#N/A"), ["", "x"], ["not labelled yet", ""]])
    assert data.splits["train"]["label"] == [0, 1]
    assert "skipped 3 of 5 rows" in caplog.text


@pytest.mark.parametrize(
    ("header", "labels", "options", "transform"),
    [
        (["text", "label"], "xy", {}, "classification"),
        (["review", "x", "y", "label"], "xy", {}, "classification"),
        (["title", "body", "label"], "xy", {"text_column": "title", "text_pair_column": "body"}, "classification"),
        (["premise", "hypothesis", "label"], "xy", {}, "entailment"),
        (["premise", "hypothesis", "label"], "xy", {"text_column": "hypothesis"}, "classification"),
        (["sentence1", "sentence2", "label"], ["entailment", "neutral"], {}, "entailment"),
        (["sentence1", "sentence2", "score"], ["1.5", "2"], {}, "similarity"),
        (["question1", "question2", "label"], "01", {}, "similarity"),
        (["premise", "choice1", "choice2", "label"], "AB", {}, "multiple_choice"),
        (["question", "A", "B", "answer"], "AB", {}, "multiple_choice"),
    ],
)
def test_the_columns_choose_the_transformation(load, header, labels, options, transform, caplog):
    caplog.set_level("INFO")
    rows = [header, *([*(f"some {name}" for name in header[:-1]), label] for label in labels)]
    assert load(None, rows, **options).transformation.name == transform
    assert f"the transformation is {transform}" in caplog.text


def test_a_pair_that_could_be_either_asks_for_the_transformation(load):
    with pytest.raises(ValueError, match=r"--transform entailment.*--transform similarity"):
        load(None, [["sentence1", "sentence2", "label"], ["a", "b", "0"], ["c", "d", "1"]])


@pytest.mark.parametrize("seed", range(5))
def test_the_rows_of_one_text_are_held_out_together(seed):
    rows = [{"text": text, "label": n % 2} for n in range(30) for text in (f"a {n}", f"a {n}", f" A  {n}")]
    splits = split(load_user_data(None, {"train": rows}, TableOptions(), ColumnOptions()), seed)
    trained, held_out = ({text.split()[1] for text in splits[name]["text"]} for name in ("train", "validation"))
    assert (len(held_out), len(splits["validation"])) == (3, 3)  # A repeated row is scored once.
    assert not trained & held_out
