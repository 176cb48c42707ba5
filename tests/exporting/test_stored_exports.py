"""ONNX exports that an earlier release wrote still give the outputs that they gave then.

The samples are exports of the checkpoints in `tests/hub/stored_files`, without their copies of the package's code.
They are never regenerated.
"""

from pathlib import Path

import pandas as pd
import pytest

import modeling_gpt1 as gpt1

from ..tiny import read_json

pytest.importorskip("onnxruntime")

STORED = Path(__file__).with_name("stored_exports") / "format-3"
EXPECTED = read_json(STORED / "expected.json")


def test_a_stored_classifier_predicts_what_it_did():
    predictions = gpt1.predict(STORED / "classifier", EXPECTED["texts"])
    expected = pd.DataFrame(EXPECTED["predictions"])
    pd.testing.assert_frame_equal(predictions, expected, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize(("key", "options"), [("greedy", {"temperature": 0}), ("sampled_with_seed_0", {"seed": 0})])
def test_a_stored_language_model_generates_what_it_did(key, options):
    model = STORED / "language_model"
    text = gpt1.generate(EXPECTED["prompt"], model=model, max_new_tokens=EXPECTED["max_new_tokens"], **options)
    assert text == EXPECTED[key]
