"""What an earlier release stored still opens."""

import shutil

import pytest

from ..tiny import read_json
from .stored import FOLDER, KINDS, finetune, outputs

each_set = pytest.mark.parametrize("stored", sorted(FOLDER.iterdir()), ids=lambda path: path.name)


def assert_expected(folder, stored, kind):
    expected = read_json(stored / "expected.json")[kind]
    assert outputs(folder) == expected | {"values": pytest.approx(expected["values"], abs=1e-4)}


@each_set
@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_gives_its_outputs(stored, kind):
    assert_expected(stored / kind, stored, kind)


@each_set
def test_an_unfinished_run_resumes_to_its_weights(stored, tmp_path, caplog):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    finetune(stored, run)
    assert "Resuming from" in caplog.text
    assert_expected(max(run.glob("checkpoint-*")), stored, "run")
