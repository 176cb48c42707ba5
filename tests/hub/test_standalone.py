"""A checkpoint works for someone who has never heard of the package."""

import re
import runpy
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder

import pytest
import torch
from huggingface_hub import upload_file
from transformers.dynamic_module_utils import get_imports

import modeling_gpt1
from modeling_gpt1.integration.migrations import digest, is_released_code
from modeling_gpt1.integration.saving import AUTO_CLASSES, MODEL_CODE, TOKENIZER_CODE

from ..tiny import ROOT, assert_same_weights, read_json
from . import stranger
from .stored import FOLDER

SOURCES = sorted((ROOT / "modeling_gpt1/model").glob("*_gpt1.py"))


def test_a_stranger_gets_our_results_and_saves_the_model_whole(hub, run_folder, tmp_path, monkeypatch):
    folder = run_folder.rename(tmp_path / "gpt1-v0.1")
    monkeypatch.setattr(sys, "argv", ["hub_upload.py", str(folder), "--repo_id", "user/gpt1-v0.1"])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "hub_upload.py"), run_name="__main__")
    assert not stop.value.code
    subprocess.run([sys.executable, "-P", stranger.__file__, tmp_path, "user/gpt1-v0.1", folder], check=True)

    expected = stranger.outputs(str(folder))
    results = torch.load(tmp_path / "results.pt")
    assert len(results) == 3
    for result in results.values():
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=2e-5)
    assert_same_weights(folder, tmp_path / "again")
    assert read_json(tmp_path / "again/config.json")["auto_map"] == read_json(folder / "config.json")["auto_map"]


def test_trainers_checkpoints_hold_the_code_and_a_complete_auto_map(classifier):
    folder = next(classifier.glob("checkpoint-*"))
    assert read_json(folder / "config.json")["auto_map"].keys() == AUTO_CLASSES.keys()
    assert {path.name: path.read_text() for path in folder.glob("*.py")} == {x.name: x.read_text() for x in SOURCES}


def test_the_code_is_three_short_files_that_import_nothing_private():
    assert len(SOURCES) == 3
    assert sum(len(path.read_text().splitlines()) for path in SOURCES) <= 1100
    for path in SOURCES:
        assert set(get_imports(path)) - sys.stdlib_module_names <= {
            "huggingface_hub",
            "tokenizers",
            "torch",
            "transformers",
        }
        assert not re.search(r"\b(torch|transformers|nn|modeling_utils)(\.\w+)*\._|import _", path.read_text())


def test_a_later_release_will_know_todays_code_from_an_edited_copy():
    unknown = {path.name: digest(path.read_text()) for path in SOURCES if not is_released_code(path.read_text())}
    assert not unknown, "add these to _RELEASED_CODE in integration/migrations.py"


def test_no_file_of_a_checkpoint_hides_the_package_from_a_script_beside_it(base):
    assert PathFinder.find_spec(MODEL_CODE, [str(base)]) is not None
    assert PathFinder.find_spec("modeling_gpt1", [str(base)]) is None


def test_saving_overwrites_nothing_of_the_users(language_model, tokenizer, tmp_path, caplog):
    language_model.save_pretrained(tmp_path)
    edited = tmp_path / f"{MODEL_CODE}.py"
    theirs = {tmp_path / name: "mine" for name in ("config.py", "backbone.py", "tokenization_gpt1.py")}
    theirs[edited] = edited.read_text().replace("tanh", "none")
    for path, text in theirs.items():
        path.write_text(text)
    for part in (language_model, tokenizer):
        part.save_pretrained(tmp_path)
    assert {path: path.read_text() for path in theirs} == theirs
    assert f"{edited} was edited" in caplog.text


@pytest.fixture
def format_4(tmp_path):
    """A checkpoint's code as format 4 left it: both entries import a file that is gone today."""
    folder = tmp_path / "format-4"
    folder.mkdir()
    shutil.copy(FOLDER.with_name("stored_runs") / "format-4/auto/checkpoint-45/words_gpt1.py", folder)
    entry = "from .words_gpt1 import Ids\nfrom .kernels_gpt1 import linear\n"
    for name, code in {MODEL_CODE: entry, TOKENIZER_CODE: entry, "kernels_gpt1": "linear = True\n"}.items():
        (folder / f"{name}.py").write_text(f"{code}\n# Saving replaces this copy unless you edit it. {digest(code)}\n")
    (folder / "notes_gpt1.py").write_text("mine")
    return folder


def test_saving_removes_an_earlier_releases_files_once_nothing_imports_them(language_model, tokenizer, format_4):
    language_model.save_pretrained(format_4)
    assert (format_4 / "words_gpt1.py").exists()
    tokenizer.save_pretrained(format_4)
    expected = {path.name: path.read_text() for path in SOURCES} | {"notes_gpt1.py": "mine"}
    assert {path.name: path.read_text() for path in format_4.glob("*.py")} == expected


def test_an_edited_file_keeps_the_siblings_of_its_own_release(language_model, tokenizer, format_4, caplog):
    edited = format_4 / "kernels_gpt1.py"
    edited.write_text(edited.read_text().replace("True", "False"))
    before = {path: path.read_text() for path in format_4.glob("*.py")}
    for part in (language_model, tokenizer):
        part.save_pretrained(format_4)
    assert {path: path.read_text() for path in before} == before
    assert f"{edited} was edited" in caplog.text


def test_uploading_removes_an_earlier_releases_files(hub, base):
    modeling_gpt1.upload(base, repo_id="user/tiny")
    for name in ("kernels_gpt1.py", "notes_gpt1.py"):
        upload_file(path_or_fileobj=b"earlier", path_in_repo=name, repo_id="user/tiny")
    modeling_gpt1.upload(base, repo_id="user/tiny")
    code = {name for name in hub.repos["user/tiny"].files() if name.endswith(".py")}
    assert code == {"notes_gpt1.py", *(path.name for path in SOURCES)}
