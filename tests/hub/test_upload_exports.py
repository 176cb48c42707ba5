"""`upload` takes the exports that the Hub has a layout for."""

import shutil

import pytest
from huggingface_hub import ModelCard, snapshot_download
from transformers import pipeline

import modeling_gpt1 as gpt1

from ..tiny import ROOT

REPO = "user/tiny"
STORED = ROOT / "tests/exporting/stored_exports"
PLAIN_FILES = {"README.md", "config.json", "tokenizer.json", "tokenizer_config.json"}


@pytest.fixture
def onnx_export(tmp_path):
    pytest.importorskip("onnxruntime")
    return shutil.copytree(STORED / "format-4/classifier", tmp_path / "export")


def test_an_opt_export_goes_up_with_no_code(hub, classifier, tmp_path):
    folder = tmp_path / "export"
    gpt1.export(classifier, output_dir=folder, format="opt")
    card = gpt1.upload(folder, repo_id=REPO)["card"]
    assert set(hub.repos[REPO].files()) == PLAIN_FILES | {"model.safetensors"}
    assert not any(b"/pytest-" in content for content in hub.repos[REPO].files().values())
    assert f'pipeline("text-classification", "{REPO}")' in card
    (answer,) = pipeline("text-classification", REPO)("the cat sat")
    assert answer["label"] == gpt1.predict(classifier, ["the cat sat"])["prediction"][0]


def test_an_onnx_export_comes_back_whole(hub, onnx_export):
    (onnx_export / "onnx/notes.txt").write_text("private")
    card = gpt1.upload(onnx_export, repo_id=REPO)["card"]
    graphs = {"onnx/model.onnx", "onnx/model_quantized.onnx"}
    assert set(hub.repos[REPO].files()) == PLAIN_FILES | graphs | {"gpt1_config.json"}
    assert ModelCard(card).data.library_name == "transformers.js"
    assert gpt1.predict(snapshot_download(REPO), ["a cat"]).equals(gpt1.predict(onnx_export, ["a cat"]))


def test_an_earlier_int8_graph_does_not_outlive_its_model(hub, onnx_export):
    gpt1.upload(onnx_export, repo_id=REPO)
    (onnx_export / "onnx/model_quantized.onnx").unlink()
    gpt1.upload(onnx_export, repo_id=REPO)
    assert "onnx/model_quantized.onnx" not in hub.repos[REPO].files()


def test_a_checkpoint_and_an_onnx_export_do_not_share_a_repository(hub, base, onnx_export):
    gpt1.upload(base, repo_id="user/checkpoint")
    with pytest.raises(ValueError, match="holds a checkpoint"):
        gpt1.upload(onnx_export, repo_id="user/checkpoint")
    gpt1.upload(onnx_export, repo_id="user/export")
    with pytest.raises(ValueError, match="holds an ONNX export"):
        gpt1.upload(base, repo_id="user/export")
    assert hub.requests.count("commit") == 2


def test_a_damaged_graph_is_not_sent(onnx_export):
    (onnx_export / "onnx/model.onnx").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"model\.onnx does not load"):
        gpt1.upload(onnx_export, repo_id=REPO, dry_run=True)


def test_an_export_in_another_layout_is_refused():
    with pytest.raises(ValueError, match="has no layout for"):
        gpt1.upload(STORED / "format-3/classifier", repo_id=REPO, dry_run=True)
