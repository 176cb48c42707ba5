"""Where a user's table has one reading, the commands take it. Where it has two, they name both before any work."""

import json
import logging

import pytest

import modeling_gpt1 as gpt1
from modeling_gpt1.data.tables import TableOptions, open_table

from ..tiny import read_csv, read_json, sentences, tickets, write_csv
from .loading import load, table

CHINESE = ["今天天气很好我们去公园散步吧", "这部电影太无聊了我差点睡着"]
RUSSIAN = ["Отличный товар, всем советую", "Очень плохое качество, не покупайте", "Доставка была быстрой, спасибо"]


@pytest.fixture
def train(base, tmp_path):
    return lambda rows, **keywords: gpt1.finetune(rows, tmp_path / "out", model=base, max_steps=1, **keywords)


TEXTS = sentences(12)
REPLIES = sentences(12, seed=1)
CLASSES = ["cat", "dog"] * 6


@pytest.mark.parametrize(
    ("rows", "message", "settled_by"),
    [
        (table(text=TEXTS, answer=REPLIES, intent=CLASSES), "'answer' or 'intent'", {"label_column": "intent"}),
        (table(message=TEXTS, comment=REPLIES, label=CLASSES), "'message' or 'comment'", {"text_column": "message"}),
        (table(text=TEXTS, answer=REPLIES), "value of their own in 'answer'", {"label_column": "answer"}),
        (
            table(text=TEXTS, code=0, label=["1.1", "1.10", "2.1"] * 4),
            "'1.1' and '1.10'",
            {"problem_type": "classification"},
        ),
        (
            table(text=TEXTS, emotion=CLASSES, verified=[0, 1] * 6, retweet=[1, 1, 0] * 4),
            r"'emotion' or \['verified', 'retweet'\]",
            {"label_column": "emotion"},
        ),
        (
            table(text=TEXTS, target=[0, 1] * 6, retweet=[1, 1, 0] * 4),
            r"'target' or \['target', 'retweet'\]",
            {"label_column": "target"},
        ),
        (
            table(document=range(12), abstract=TEXTS, label=CLASSES),
            "'document' or 'abstract'",
            {"text_column": "abstract"},
        ),
        (
            table(sentence1=TEXTS, sentence2=REPLIES, label=["similar", "contradiction"] * 6),
            "two texts in a row",
            {"transform": "entailment"},
        ),
    ],
    ids=["two labels", "two texts", "free text as labels", "codes", "flags", "a usual flag", "ids", "pair"],
)
def test_two_readings_are_named_with_the_flag_that_settles_them(rows, message, settled_by, train, tmp_path):
    (flag,) = settled_by
    with pytest.raises(ValueError, match=f"{message}.*--{flag}"):
        train(rows)
    assert not (tmp_path / "out").exists()
    assert "eval_accuracy" in train(rows, **settled_by)


def test_text_and_label_never_get_a_question():
    rivals = dict.fromkeys(["comment", "message", "answer", "intent", "premise", "hypothesis"], REPLIES)
    data = load(table(**rivals, spam=[0, 1] * 6, urgent=[1, 0] * 6, text=TEXTS, label=CLASSES))
    assert data.columns == {"text": ["text"], "label": ["label"]}


def test_many_prices_are_scores_however_their_zeros_are_written():
    prices = ["12.5", "12.50", *(f"{number}.25" for number in range(30))]
    assert load(table(text=sentences(32), label=prices)).problem_type == "regression"


def test_a_title_is_read_with_its_body_or_alone():
    data = load(table(title=["Hello", "Alone"], body=["there", ""], label=["a", "b"]))
    assert list(data.splits["train"]["text"]) == ["Hello\nthere", "Alone"]


def test_every_title_is_read_but_a_subject_that_is_a_category():
    assert load(table(subject=REPLIES, headline=TEXTS, body=TEXTS, label=CLASSES)).columns["text"] == [
        "subject",
        "headline",
        "body",
    ]
    assert load(table(subject=CLASSES, title=REPLIES, body=TEXTS, label=CLASSES)).columns["text"] == ["title", "body"]


def test_a_long_sorted_table_is_judged_by_all_its_rows():
    texts = sentences(2400)
    classes = ["fake"] * 1200 + ["true"] * 1200
    assert load(table(title=texts, text=texts, subject=classes, label=classes)).columns["text"] == ["title", "text"]


def test_text_wins_in_any_letter_case():
    assert load(table(Text=TEXTS, Label=CLASSES, Question=REPLIES, Sentence=REPLIES)).columns["text"] == ["Text"]


def test_no_class_of_a_folder_is_lost_to_its_files_names(tmp_path):
    for name in ["cat/1.TXT", "dog/2.md", "bird/3", "bird/.hidden"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"About {name}")
    assert list(load(tmp_path).splits["train"]["label"]) == [0, 1, 2]
    (tmp_path / "dog/2.md").rename(tmp_path / "dog/2.pdf")
    with pytest.raises(ValueError, match=r"dog holds no \.txt files"):
        load(tmp_path)


def test_a_mostly_empty_comment_beside_sentences_is_a_question():
    with pytest.raises(ValueError, match="'comment' or 'request'"):
        load(table(request=TEXTS, comment=REPLIES[:3] + [""] * 9, label=CLASSES))


def test_coordinates_beside_a_question_are_no_choices():
    assert load(table(text=TEXTS, question=REPLIES, x=0.5, y=1.5, label=[0, 1] * 6)).has_classes


def test_numbers_are_not_matched_to_a_models_names_by_the_alphabet(classifier, train):
    named = table(text=TEXTS, label=["other", "cat", "cat"] * 4)
    numbered = table(text=TEXTS, label=[0, 1, 1] * 4)
    with pytest.raises(ValueError, match=r"It had 'cat', 'other'.*--labels"):
        gpt1.evaluate(classifier, numbered)
    with pytest.raises(ValueError, match=r"It had 'cat', 'other'.*--labels"):
        train(named, validation_file=numbered)
    expected = gpt1.evaluate(classifier, named)["eval_loss"]
    assert gpt1.evaluate(classifier, numbered, labels=["other", "cat"])["eval_loss"] == expected


def test_the_summary_counts_the_texts_whose_labels_disagree(caplog):
    with caplog.at_level(logging.INFO, "modeling_gpt1"):
        load(table(text=["Same", "same ", "other"], label=["a", "b", "a"]))
    assert "1 text(s) have different labels" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1251", "koi8-r", "utf-16", "utf-8-sig"])
def test_a_russian_file_is_read_as_it_was_typed(encoding, tmp_path):
    (tmp_path / "t.csv").write_text("text\n" + "\n".join(RUSSIAN), encoding)
    assert [row["text"] for _, row in open_table(tmp_path / "t.csv", TableOptions())] == RUSSIAN


def test_a_few_foreign_rows_among_english_ones_are_read_as_they_were_typed(tmp_path):
    texts = [*sentences(200), "Świetny produkt, polecam wszystkim", "Jakość jest bardzo słaba", "Żałuję zakupu"]
    (tmp_path / "t.csv").write_text("text\n" + "\n".join(texts), "cp1250")
    assert [row["text"] for _, row in open_table(tmp_path / "t.csv", TableOptions())] == texts


def test_a_stray_byte_long_before_the_first_accent_is_refused(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"text,label\ncaf\xe9,a\n" + b"plain,b\n" * 20_000 + "naïve,b\n".encode())
    with pytest.raises(ValueError, match=r"t\.csv, line 2 is not utf-8"):
        load(tmp_path / "t.csv")


def test_one_stray_byte_is_refused_by_its_line(tmp_path):
    (tmp_path / "t.csv").write_bytes("text,label\ncafé,a\nnaïve,b\n".encode() + b"caf\xe9,a\n")
    with pytest.raises(ValueError, match=r"t\.csv, line 4 is not utf-8"):
        load(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "command", ["finetune", "evaluate", "predict", "explain", "surprisal", "generate", "perplexity"]
)
def test_text_outside_the_vocabulary_is_refused(command, base, classifier, train):
    rows = table(text=[text[start:] for start in range(3) for text in CHINESE], label=["cat", "other"] * 3)
    calls = {
        "finetune": lambda: train(rows),
        "evaluate": lambda: gpt1.evaluate(classifier, rows),
        "predict": lambda: gpt1.predict(classifier, rows),
        "explain": lambda: gpt1.explain(classifier, CHINESE),
        "surprisal": lambda: gpt1.surprisal(CHINESE, model=base),
        "generate": lambda: gpt1.generate(CHINESE[0], model=base),
        "perplexity": lambda: gpt1.perplexity(CHINESE, model=base),
    }
    with pytest.raises(ValueError, match=r"cannot read .* of the tokens are <unk>"):
        calls[command]()


def test_a_small_share_of_unknown_symbols_is_reported(classifier, caplog):
    assert len(gpt1.predict(classifier, ["the cat sat 好"])) == 1
    assert "are read as <unk>" in caplog.text


def test_a_column_of_zeros_and_ones_for_each_label_trains_several_labels(train, tmp_path):
    rows = table(id=range(12), comment_text=TEXTS, toxic=[0, 1, 1] * 4, insult=[0, 0, 1] * 4, threat=[0, 1] * 6)
    assert load(rows).splits["train"][2]["label"] == [1, 1, 0]
    assert load(rows, label_column=["insult", "toxic"]).labels == ("insult", "toxic")

    train(rows)
    config = read_json(tmp_path / "out" / "config.json")
    assert list(config["id2label"].values()) == ["toxic", "insult", "threat"]
    assert config["problem_type"] == "multi_label_classification"
    assert gpt1.evaluate(tmp_path / "out", rows)["eval_support_toxic"] == 8


def test_a_folder_of_files_for_each_class_trains(train, tmp_path):
    for number, row in enumerate(tickets(30)):
        split = "test" if number % 3 == 0 else "val" if number < 12 else "train"
        path = tmp_path / "reviews" / split / row["label"] / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(row["text"])
        (path.parent.parent / "urls.txt").write_text("The IMDb reviews have such a file beside the classes.")
    (tmp_path / "reviews" / "README").write_text("Reviews")
    results = train(tmp_path / "reviews")
    assert (results["eval_samples"], results["test_samples"]) == (8, 10)
    assert set(read_json(tmp_path / "out" / "config.json")["label2id"]) == {"cat", "dog", "bird"}
    with pytest.raises(ValueError, match=r"the class of \d+\.txt may be '(train|val|test)' or"):
        gpt1.evaluate(tmp_path / "out", tmp_path / "reviews")


def test_labels_that_look_like_formulas_are_read_as_we_wrote_them(train, tmp_path):
    rows = write_csv(tmp_path / "t.csv", [["text", "label"], *zip(TEXTS, "+-" * 6, strict=True)])
    train(rows)
    gpt1.predict(tmp_path / "out", rows, tmp_path / "p.csv")
    assert read_csv(tmp_path / "p.csv")[0]["label"] == "'+"
    assert gpt1.evaluate(tmp_path / "out", tmp_path / "p.csv", label_column="prediction")["eval_accuracy"] == 1


def test_a_cell_too_long_for_excel_is_refused_before_the_work(classifier, tmp_path):
    rows = table(text=TEXTS, note=[""] * 11 + ["x" * 40_000])
    done = []
    with pytest.raises(ValueError, match="Excel cannot hold row 13"):
        gpt1.predict(classifier, rows, tmp_path / "p.xlsx", on_rows=lambda count, _: done.append(count))
    assert not done


def test_a_finished_run_with_cut_weights_names_the_damage(train, tmp_path):
    train(tickets(20))
    weights = tmp_path / "out" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises((OSError, ValueError), match=r"model\.safetensors"):
        train(tickets(20))


def test_json_with_a_single_column_is_predicted(classifier, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps({"text": TEXTS[:3]}))
    assert list(gpt1.predict(classifier, tmp_path / "t.json")["text"]) == TEXTS[:3]


def test_a_readme_is_not_the_corpus(base, tmp_path):
    (tmp_path / "README.txt").write_text("the cat sat")
    write_csv(tmp_path / "docs.csv", [["text"], *([text] for text in TEXTS)])
    assert gpt1.perplexity(tmp_path, model=base) == gpt1.perplexity(tmp_path / "docs.csv", model=base)


def test_notes_beside_far_larger_files_of_another_kind_are_a_question(base, tmp_path):
    (tmp_path / "notes.txt").write_text("the cat sat")
    (tmp_path / "book.md").write_text(" ".join(TEXTS))
    with pytest.raises(ValueError, match=r"notes\.txt, or book\.md.*--corpus"):
        gpt1.perplexity(tmp_path, model=base)
