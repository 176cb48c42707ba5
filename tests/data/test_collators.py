import copy

import pytest
from torch.testing import assert_close
from transformers import DataCollatorForMultipleChoice, DataCollatorWithPadding

from modeling_gpt1.data.transformations import TRANSFORMATIONS

TEXTS = {"text": ["the cat sat", "a dog"], "choices": [["on the mat", "near", "under"], ["ran", "flew"]]}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    ("name", "stock_class", "labels"),
    [
        ("classification", DataCollatorWithPadding, [1, 0]),
        ("classification", DataCollatorWithPadding, [0.5, 2.0]),
        ("classification", DataCollatorWithPadding, [[0.0, 1.0], [1.0, 1.0]]),
        ("multiple_choice", DataCollatorForMultipleChoice, [2, 0]),
    ],
)
def test_batches_equal_those_of_the_stock_collators(name, stock_class, labels, side, framing):
    framing.padding_side = side
    transformation = TRANSFORMATIONS[name]
    columns = transformation.encode(framing, TEXTS, 32, 3) | {"label": labels}
    examples = [{column: values[row] for column, values in columns.items()} for row in range(2)]
    expected = stock_class(framing)(copy.deepcopy(examples))  # Older releases remove the examples' labels.
    assert_close(dict(transformation.collator(framing)(examples)), dict(expected))
