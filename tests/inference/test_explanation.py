"""The word weights, checked against `predict` on texts from which words were removed."""

import math
import random

import pandas as pd
import pytest

import modeling_gpt1 as gpt1
from modeling_gpt1.data.transformations import TRANSFORMATIONS, Transformation

from ..tiny import WORDS, make
from .heads import make_head

ANIMALS = ["cat", "dog", "bird"]
FILLERS = [word for word in WORDS if word not in ANIMALS]


def log_odds(probability):
    return math.log(probability / (1 - probability))


def animal_rows(count, seed):
    """Rows whose label is the one animal that they name, at any place."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        animal = rng.choice(ANIMALS)
        words = rng.choices(FILLERS, k=6)
        words.insert(rng.randint(0, len(words)), animal)
        rows.append({"text": " ".join(words), "label": animal})
    return rows


def test_removing_the_top_words_moves_the_answer_more_than_removing_others(base, tmp_path):
    gpt1.finetune(animal_rows(200, seed=0), tmp_path, model=base, learning_rate=1e-2, num_train_epochs=8)
    model = gpt1.GPT1ForSequenceClassification.from_pretrained(tmp_path)
    rows = animal_rows(20, seed=1)
    weights = gpt1.explain(model, [row["text"] for row in rows])

    rng = random.Random(0)
    top_words = []
    drops = []
    for _, words in weights.groupby("example_id"):
        top = words.nlargest(2, "weight").index
        others = rng.sample(list(words.index.difference(top)), 2)
        texts = [" ".join(words["word"].drop(removed)) for removed in ([], top, others)]
        whole, without_top, without_others = gpt1.predict(model, texts)[f"probability_{words['label'].iloc[0]}"]
        drops.append({"top": whole - without_top, "others": whole - without_others})
        top_words.append(words["word"][top[0]])

    mean_drop = pd.DataFrame(drops).mean()
    assert mean_drop["top"] > mean_drop["others"] + 0.3
    assert sum(word == row["label"] for word, row in zip(top_words, rows, strict=True)) >= 15


@pytest.mark.parametrize("problem_type", ["single_label_classification", "multi_label_classification"])
@pytest.mark.parametrize("label", [None, "LABEL_0", "LABEL_2"])
def test_a_weight_is_the_fall_in_the_labels_log_odds(base, problem_type, label):
    model = make_head(base, num_labels=3, problem_type=problem_type)
    answers = gpt1.predict(model, ["The  cat's\nmat.", "cat's\nmat.", "The\nmat.", "The cat's"])
    column = f"probability_{label}" if label else answers.filter(like="probability_").iloc[0].idxmax()
    whole, *shortened = map(log_odds, answers[column])

    weights = gpt1.explain(model, "The  cat's\nmat.", label=label)
    assert weights["word"].tolist() == ["The", "cat's", "mat."]
    assert set(weights["label"]) == {column.removeprefix("probability_")}
    assert weights["weight"].tolist() == pytest.approx([whole - each for each in shortened], abs=1e-4)


def test_a_pairs_weights_are_the_fall_in_its_score(base):
    model = make_head(base, num_labels=1, symmetric=True)
    pairs = [("a cat", "it ran"), ("cat", "it ran"), ("a", "it ran"), ("a cat", "ran"), ("a cat", "it")]
    whole, *shortened = gpt1.predict(model, pairs)["prediction"]
    weights = gpt1.explain(model, pairs[:1])
    assert weights["part"].tolist() == ["text", "text", "text_pair", "text_pair"]
    assert weights["position"].tolist() == [1, 2, 1, 2]
    assert weights["weight"].tolist() == pytest.approx([whole - each for each in shortened], abs=1e-4)


def test_the_words_of_the_context_and_of_every_choice_have_weights(framing):
    model = (make(gpt1.GPT1ForMultipleChoice, vocab_size=len(framing)), framing)
    examples = [("a cat", ["sat down", "ran"]), ("cat", ["sat down", "ran"]), ("a cat", ["down", "ran"])]
    whole, without_a, without_sat = map(log_odds, gpt1.predict(model, examples)["probability_1"])
    weights = gpt1.explain(model, examples[:1], label="1")
    assert weights["part"].tolist() == ["text", "text", "choice_0", "choice_0", "choice_1"]
    assert weights["weight"][[0, 2]].tolist() == pytest.approx([whole - without_a, whole - without_sat], abs=1e-4)
    for bad_choices in (["sat"], ["sat", " "], "sat"):
        with pytest.raises(ValueError, match="choice"):
            gpt1.explain(model, [("a cat", bad_choices)])


def test_the_parts_follow_the_roles_of_a_new_transformation(base, monkeypatch):
    class New(Transformation):
        name = "new"
        roles = ("question", "text")

    monkeypatch.setitem(TRANSFORMATIONS, "new", New())
    model = make_head(base, num_labels=1, transform="new")
    whole, without_who = gpt1.predict(model, [("who sat", "a cat"), ("sat", "a cat")])["prediction"]
    weights = gpt1.explain(model, [("who sat", "a cat")])
    assert weights["part"].tolist() == ["question", "question", "text", "text"]
    assert weights["weight"][0] == pytest.approx(whole - without_who, abs=1e-4)


def test_a_span_is_removed_as_a_whole(base):
    model = make_head(base, num_labels=1)
    whole, without_first, without_last = gpt1.predict(model, ["the cat sat", "sat", "the cat"])["prediction"]
    weights = gpt1.explain(model, "the cat sat", span=2)
    assert weights[["position", "word"]].values.tolist() == [[1, "the cat"], [3, "sat"]]
    assert weights["weight"].tolist() == pytest.approx([whole - without_first, whole - without_last], abs=1e-4)


def test_words_beyond_the_models_reach_have_no_weight(base, caplog):
    weights = gpt1.explain(make_head(base), " ".join(WORDS * 3))["weight"]
    assert len(weights) == 3 * len(WORDS)
    assert weights[:10].all()
    assert not weights[64:].any()
    assert "Cut a text to fit 64 tokens" in caplog.text


def test_a_long_text_that_repeats_itself_has_weights_at_both_ends_and_none_in_the_middle(classifier):
    weights = gpt1.explain(classifier, "the cat sat under " * 50)["weight"]
    assert weights[:8].all()
    assert weights[-8:].all()
    assert not weights[64:-64].any()


@pytest.mark.parametrize("tokenizer_options", [None, {}], ids=["task tokens", "no task tokens"])
def test_a_text_of_one_word_has_a_weight(base, tokenizer_options):
    (weight,) = gpt1.explain(make_head(base, tokenizer_options), "cat")["weight"]
    assert math.isfinite(weight)


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        (" ", ValueError, "empty"),
        ([("a cat", "a dog")], ValueError, "each item is one text"),
        ([None], TypeError, "None"),
        (pd.DataFrame({"text": ["a cat"]}), TypeError, "not a DataFrame"),
    ],
)
def test_what_the_model_cannot_read_is_refused(classifier, texts, error, message):
    with pytest.raises(error, match=message):
        gpt1.explain(classifier, texts)


def test_the_command_prints_a_row_for_each_word(classifier, gpt1):
    header, *rows = gpt1("explain", "The cat", "Rain", model=classifier).splitlines()
    assert header.split() == ["example_id", "part", "position", "word", "label", "weight"]
    assert [row.split()[:4] for row in rows] == [
        ["1", "text", "1", "The"],
        ["1", "text", "2", "cat"],
        ["2", "text", "1", "Rain"],
    ]
