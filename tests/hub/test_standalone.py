"""A checkpoint works for someone who has never heard of the package."""

import shutil
import subprocess
import sys

import pytest
import torch
from transformers.dynamic_module_utils import get_relative_imports

from modeling_gpt1.model.saving_gpt1 import AUTO_CLASSES, MODEL_CODE, TOKENIZER_CODE, code_files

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
    sources = list((ROOT / "modeling_gpt1/model").glob("*_gpt1.py"))
    # MOVED: delete this line with the shims checkpoints_gpt1.py and layout_gpt1.py.
    sources = [path for path in sources if path.stem not in ("checkpoints_gpt1", "layout_gpt1")]
    assert {path.name for path in folder.glob("*.py")} == {path.name for path in sources}
    assert all((folder / path.name).read_text().startswith(path.read_text()) for path in sources)


def test_each_entry_imports_all_of_its_files_itself():
    for module in (MODEL_CODE, TOKENIZER_CODE):
        direct = get_relative_imports(ROOT / f"modeling_gpt1/model/{module}.py")
        assert {path.stem for path in code_files(module)} == {module, *direct}


def test_a_script_beside_a_checkpoint_still_imports_the_package(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "project")
    (folder / "train.py").write_text("from modeling_gpt1 import GPT1Model; GPT1Model.from_pretrained('.')")
    subprocess.run([sys.executable, "train.py"], cwd=folder, check=True)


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
