"""A checkpoint works for someone who has never heard of the package."""

import subprocess
import sys

import pytest
import torch

from modeling_gpt1.model.standalone import AUTO_CLASSES, code_files

from ..tiny import ROOT, assert_same_weights, read_json
from . import stranger


def test_a_stranger_gets_our_results_from_the_hub_and_a_folder_and_saves_it_whole(hub, run_folder, tmp_path):
    folder = run_folder.rename(tmp_path / "gpt1-v0.1")
    subprocess.run([sys.executable, ROOT / "hub_upload.py", folder, "--repo_id", "user/gpt1-v0.1"], check=True)
    subprocess.run([sys.executable, "-P", stranger.__file__, tmp_path, "user/gpt1-v0.1", folder], check=True)

    expected, results = stranger.outputs(str(folder)), torch.load(tmp_path / "results.pt")
    assert len(results) == 3
    for result in results.values():
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    assert_same_weights(folder, tmp_path / "again")
    assert read_json(tmp_path / "again/config.json")["auto_map"] == read_json(folder / "config.json")["auto_map"]


def test_trainers_checkpoints_hold_the_code_and_a_complete_auto_map(classifier):
    folder = next(classifier.glob("checkpoint-*"))
    assert read_json(folder / "config.json")["auto_map"].keys() == AUTO_CLASSES.keys()
    assert all((folder / path.name).read_bytes() == path.read_bytes() for path in code_files())


def test_saving_does_not_overwrite_a_users_module(language_model, tmp_path):
    (tmp_path / "config.py").write_text("mine")
    with pytest.raises(FileExistsError, match=r"config\.py"):
        language_model.save_pretrained(tmp_path)
    assert (tmp_path / "config.py").read_text() == "mine"
