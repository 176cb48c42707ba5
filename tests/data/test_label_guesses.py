"""Labels as spreadsheets hold them: formatted numbers, rows of totals, and several labels in a cell."""

import pandas as pd
import pytest

import modeling_gpt1 as gpt1

from ..tiny import read_json, sentences
from .loading import load, table

PRICES = [100.5 + 37.25 * index for index in range(24)]
TEXTS = sentences(24)


def labels_of(rows, **options):
    return list(load(rows, **options).splits["train"]["label"])


@pytest.mark.parametrize("title", ["Total", "TOTAL (24 items)", "Gesamt"])
@pytest.mark.parametrize(
    ("form", "marks"), [("{}", ",."), ("${}", ",."), ("{} €", ".,"), ("{} kg", " ,"), ("CHF {}", "'.")]
)
def test_a_total_is_left_out_however_it_is_written(title, form, marks):
    written = [form.format(f"{price:,.2f}".translate(str.maketrans(",.", marks))) for price in [*PRICES, sum(PRICES)]]
    assert labels_of(table(text=[*TEXTS, title], label=written)) == PRICES


def test_a_total_under_scores_is_no_training_row():
    assert labels_of(table(text=["a", "b", "Total"], label=[1.5, 2.5, 4.0])) == [1.5, 2.5]


def test_totals_are_left_out_wherever_they_stand():
    rows = [
        ("Grand total", sum(PRICES)),
        *zip(TEXTS[:12], PRICES[:12], strict=True),
        ("Subtotal", sum(PRICES[:12])),
        *zip(TEXTS[12:], PRICES[12:], strict=True),
        ("Average:", sum(PRICES) / 24),
        ("Exported on Monday", None),
    ]
    assert labels_of(pd.DataFrame(rows, columns=["text", "label"])) == PRICES


@pytest.mark.parametrize(
    "columns",
    [
        {"text": [*TEXTS[1:], "Average"], "label": [1, 2, 3] * 8},
        {"text": ["Total waste", "mean", *TEXTS[3:], "Total bargain"], "label": PRICES[12:] + PRICES[:12]},
        {"text": TEXTS, "quality": ["good"] * 12 + ["average"] * 12, "label": PRICES},
        {"text": TEXTS[:4], "label": [0, 1, 2, 3]},
        {"text": [*TEXTS[:9], "Total Gym", *TEXTS[10:]], "label": [*PRICES[:9], 9999, *PRICES[10:]]},
    ],
    ids=["a review", "words", "another column", "a sum by chance", "the dearest"],
)
def test_a_row_that_only_resembles_a_total_is_kept(columns):
    assert len(labels_of(table(**columns))) == len(columns["text"])


@pytest.mark.parametrize("missing", ["n/a", "?", "#N/A"])
def test_a_missing_price_skips_its_row(missing):
    assert labels_of(table(text=TEXTS, label=[missing, *(f"${price:,}" for price in PRICES[1:])])) == PRICES[1:]


def test_a_word_among_whole_prices_does_not_make_them_classes():
    with pytest.raises(ValueError, match="row 24: the score 'unknown' is not a number"):
        load(table(text=TEXTS, label=[*map(str, range(100, 2400, 100)), "unknown"]))


def test_a_point_that_may_group_thousands_is_a_question():
    prices = list(range(500, 2900, 100))
    rows = table(text=TEXTS, label=[f"{price:,} €".replace(",", ".") for price in prices])
    with pytest.raises(ValueError, match=r"is the point in '1\.000 €' a decimal mark\? Pass --decimal"):
        load(rows)
    assert labels_of(rows, decimal=",") == prices
    assert labels_of(table(text=TEXTS[:3], label=["3.800", "5", "1.250"])) == [3.8, 5, 1.25]


def test_numbers_with_leading_zeros_are_codes():
    assert load(table(text=TEXTS, label=[f"{index * 937:05}" for index in range(24)])).has_classes


def test_shares_beside_two_sentences_are_their_similarity():
    rows = table(sentence1=TEXTS, sentence2=TEXTS[::-1], label=[f"{index}.5%" for index in range(24)])
    assert load(rows).transformation.name == "similarity"


@pytest.mark.parametrize("separator", [";", "|", ", "])
def test_labels_that_are_joined_in_a_cell_are_several(separator, base, tmp_path):
    cells = [["cat"], ["dog"], ["cat", "dog"], ["dog", "bird"]] * 6
    gpt1.finetune(table(text=TEXTS, label=map(separator.join, cells)), tmp_path / "out", model=base, max_steps=1)
    assert list(read_json(tmp_path / "out" / "config.json")["label2id"]) == ["bird", "cat", "dog"]

    new_combination = table(text=TEXTS[:2], label=separator.join(["bird", "cat"]))
    assert gpt1.evaluate(tmp_path / "out", new_combination)["eval_support_bird"] == 2


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["Food, drink", "Food", "Home, garden"], {}),
        (["sport|golf", "sport|tennis", "sport"], {}),
        (["Salem, OR", "Salem, MA", "Boston, MA"], {}),
        (["1.1 Billing", "1.2 Refunds", "2.1 Tax"], {}),
        (["a;b", "a", "b"], {"problem_type": "classification"}),
    ],
)
def test_a_name_with_a_separator_or_a_number_in_it_is_one_class(names, options):
    assert load(table(text=TEXTS, label=names * 8), **options).labels == tuple(sorted(names))


def test_a_decimal_comma_separates_no_labels():
    assert labels_of(table(text=TEXTS[:3], label=["1,5", "1", "5"])) == [1.5, 1, 5]


@pytest.mark.parametrize(
    "footer", [[("Total", 48), ("Average", 2)], [("Average rating", 2.01)], [("North Total", 48)], [("Count", 24)]]
)
def test_a_footer_under_ratings_adds_no_row_and_no_class(footer):
    data = load(pd.DataFrame([*zip(TEXTS, [1, 2, 3] * 8, strict=True), *footer], columns=["text", "label"]))
    assert (len(data.splits["train"]), data.labels) == (24, ("1", "2", "3"))


@pytest.mark.parametrize(
    ("column", "form"), [("label", "{}%"), ("label", "${}K"), ("label", "{} minutes"), ("score", "{}")]
)
def test_a_unit_or_the_columns_name_makes_scores_of_numbers_from_zero(column, form):
    rows = pd.DataFrame({"text": TEXTS, column: map(form.format, range(24))})
    assert load(rows).problem_type == "regression"
    assert labels_of(rows) == list(range(24))


def test_thousands_beside_plain_dollars_are_refused():
    with pytest.raises(ValueError, match="differ in their units"):
        load(table(text=TEXTS, label=["$900", *(f"${price}K" for price in PRICES[1:])]))


def test_a_comma_between_two_label_ids_is_a_question():
    rows = table(text=TEXTS, label=["1", "4", "8", "20", "8,20", "1,4"] * 4)
    with pytest.raises(ValueError, match=r"'1,4' is one score, or two labels.*--label_separator"):
        load(rows)
    assert load(rows, label_separator=",").labels == ("1", "4", "8", "20")


@pytest.mark.parametrize("names", [["entailment", "neutral", "contradiction", "-"], ["0", "1", "2", "-1"]])
def test_a_pair_with_no_gold_label_adds_no_class(names):
    assert load(table(premise=TEXTS, hypothesis=TEXTS[::-1], label=names * 6)).labels == tuple(sorted(names[:3]))


def test_the_numbers_of_a_category_are_codes():
    assert load(table(text=TEXTS, category=["250.01", "401.9"] * 12)).labels == ("250.01", "401.9")


def test_scores_that_repeat_in_two_formats_are_no_codes():
    written = [form.format(index / 5) for index in range(26) for form in ("{:.1f}", "{:.3f}")] * 4
    assert load(table(text=sentences(208), label=written)).problem_type == "regression"
