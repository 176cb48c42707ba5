import typing

import pytest

from modeling_gpt1 import finetune, predict
from modeling_gpt1.data import transformations
from modeling_gpt1.data.columns import ColumnOptions
from modeling_gpt1.data.encoders import bare_ids
from modeling_gpt1.data.tables import TableOptions
from modeling_gpt1.data.transformations import TRANSFORMATIONS, Transform, Transformation, register
from modeling_gpt1.data.user_data import load_user_data

ROW = {"question": "a bird", "text": "the cat", "text_pair": "the dog"}


def test_the_choices_of_the_flag_are_the_registered_transformations():
    assert typing.get_args(Transform) == tuple(TRANSFORMATIONS)


@pytest.mark.parametrize("new_roles", [("question", "text"), ("text_pair", "text"), ("text", "question", "text_pair")])
def test_a_name_and_roles_are_all_that_a_new_transformation_needs(new_roles, framing, monkeypatch):
    monkeypatch.setattr(transformations, "TRANSFORMATIONS", {})

    @register
    class New(Transformation):
        name = "new"
        roles = new_roles

    rows = [{**ROW, "label": "yes"}, {**ROW, "label": "no"}]
    data = load_user_data(transformations.TRANSFORMATIONS["new"], {"train": rows}, TableOptions(), ColumnOptions())
    example = data.encode(framing, max_length=64)["train"][0]

    first, *others = bare_ids(framing, [ROW[role] for role in new_roles])
    expected = [framing.bos_token_id, *first]
    for ids in others:
        expected += [framing.sep_token_id, *ids]
    assert example["input_ids"] == [*expected, framing.eos_token_id]
    assert example["label"] == 1


def test_a_new_transformation_trains_and_predicts(base, tmp_path, monkeypatch):
    class New(Transformation):
        name = "entailment"  # `finetune` offers only the names that were registered on import.
        roles = ("question", "text")

    monkeypatch.setitem(TRANSFORMATIONS, New.name, New())
    rows = [{"question": f"a {pet}", "text": f"sun {n}", "label": pet} for n in range(20) for pet in ("cat", "dog")]
    results = finetune(rows, tmp_path, model=base, transform=New.name, max_steps=1)
    assert results["eval_tfidf_accuracy"] == 1  # Only the question tells the label.

    from_items = predict(tmp_path, [("cat", "the sun")])
    from_rows = predict(tmp_path, [{"text": "the sun", "question": "cat"}])
    assert from_items["probability_cat"][0] == from_rows["probability_cat"][0]


@pytest.mark.parametrize("wrong_roles", [("question",), ("text", "title")])
def test_a_role_that_no_column_could_have_is_refused(wrong_roles):
    class New(Transformation):
        name = "new"
        roles = wrong_roles

    with pytest.raises(ValueError, match="roles of New must be among"):
        register(New)
