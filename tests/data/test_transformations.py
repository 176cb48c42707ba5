import typing

import pytest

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
