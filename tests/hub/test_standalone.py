"""A checkpoint works for someone who has never heard of the package."""

import runpy
import subprocess
import sys
from importlib.machinery import PathFinder

import pytest
import torch
from transformers.dynamic_module_utils import get_relative_imports

from modeling_gpt1.model.saving_gpt1 import AUTO_CLASSES, MODEL_CODE, TOKENIZER_CODE, code_files

from ..tiny import ROOT, assert_same_weights, read_json
from . import stranger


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
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    assert_same_weights(folder, tmp_path / "again")
    assert read_json(tmp_path / "again/config.json")["auto_map"] == read_json(folder / "config.json")["auto_map"]


def test_trainers_checkpoints_hold_the_code_and_a_complete_auto_map(classifier):
    folder = next(classifier.glob("checkpoint-*"))
    assert read_json(folder / "config.json")["auto_map"].keys() == AUTO_CLASSES.keys()
    sources = list((ROOT / "modeling_gpt1/model").glob("*_gpt1.py"))
    assert {path.name for path in folder.glob("*.py")} == {path.name for path in sources}
    assert all((folder / path.name).read_text().startswith(path.read_text()) for path in sources)


def test_each_entry_imports_all_of_its_files_itself():
    for module in (MODEL_CODE, TOKENIZER_CODE):
        direct = get_relative_imports(ROOT / f"modeling_gpt1/model/{module}.py")
        assert {path.stem for path in code_files(module)} == {module, *direct}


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
def earlier_release(language_model, tmp_path, monkeypatch):
    """A checkpoint whose code has one file that still exists, and one that has since been renamed."""
    sources = [tmp_path / "kernels_gpt1.py", tmp_path / "renamed_gpt1.py"]
    for path in sources:
        path.write_text("earlier = True\n")
    with monkeypatch.context() as patch:
        patch.setattr("modeling_gpt1.model.saving_gpt1.code_files", lambda _: sources)
        language_model.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_saving_replaces_an_earlier_releases_code(language_model, earlier_release):
    assert "earlier" in (earlier_release / "kernels_gpt1.py").read_text()
    language_model.save_pretrained(earlier_release)
    for source in code_files(MODEL_CODE):
        assert (earlier_release / source.name).read_text().startswith(source.read_text())


@pytest.mark.parametrize("name", ["kernels_gpt1.py", "renamed_gpt1.py"])
def test_an_edited_file_keeps_the_siblings_of_its_own_release(name, language_model, earlier_release, caplog):
    edited = earlier_release / name
    edited.write_text(edited.read_text().replace("True", "False"))
    before = {path: path.read_text() for path in earlier_release.glob("*.py")}
    language_model.save_pretrained(earlier_release)
    assert {path: path.read_text() for path in before} == before
    assert f"{edited} was edited" in caplog.text
