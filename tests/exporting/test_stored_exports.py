"""ONNX exports that an earlier release wrote still give the outputs that they gave then.

The samples are exports of the checkpoints in `tests/hub/stored_files/format-3`, and are never regenerated.
`format-3` has the flat layout, without its copies of the package's code. `format-4` has the Hub's, in int8.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import modeling_gpt1 as gpt1

from ..tiny import read_json

pytest.importorskip("onnxruntime")

STORED = Path(__file__).with_name("stored_exports")

in_each_format = pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)


def generate(model, expected, **options):
    return gpt1.generate(expected["prompt"], model=model, max_new_tokens=expected["max_new_tokens"], **options)


@in_each_format
def test_a_stored_classifier_predicts_what_it_did(folder):
    expected = read_json(folder / "expected.json")
    predictions = gpt1.predict(folder / "classifier", expected["texts"])
    is_int8 = any(folder.rglob("model_quantized.onnx"))  # Another CPU may round an activation the other way.
    stored = pd.DataFrame(expected["predictions"])
    pd.testing.assert_frame_equal(predictions, stored, check_dtype=False, atol=2e-3 if is_int8 else 1e-5)


@in_each_format
def test_a_stored_language_model_generates_what_it_did(folder):
    expected = read_json(folder / "expected.json")
    assert generate(folder / "language_model", expected, temperature=0) == expected["greedy"]
    assert generate(folder / "language_model", expected, seed=0) == expected["sampled_with_seed_0"]


@pytest.mark.parametrize("absent", ["generator.onnx", "model.onnx"])
def test_either_graph_of_a_flat_export_generates_alone(tmp_path, absent):
    expected = read_json(STORED / "format-3/expected.json")
    source = STORED / "format-3/language_model"
    copy = shutil.copytree(source, tmp_path / "export", ignore=shutil.ignore_patterns(absent))
    assert generate(copy, expected, seed=0) == expected["sampled_with_seed_0"]
