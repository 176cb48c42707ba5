"""Exports for CTranslate2 and ONNX Runtime work in our functions as their sources do, and need no torch."""

import re
import shutil
import subprocess
import sys

import pytest

import modeling_gpt1 as gpt1
from modeling_gpt1.data.transformations import TRANSFORMATIONS, Transformation

from ..tiny import ROOT, tickets

pytest.importorskip("onnxruntime")
pytest.importorskip("ctranslate2")


@pytest.fixture(scope="module")
def int8_classifier(classifier, tmp_path_factory):
    """Return the folder of an export, the rows that it was compared on, and its note."""
    folder = tmp_path_factory.mktemp("int8")
    rows = [{"Remark": row["text"]} for row in tickets(500)]
    (note,) = gpt1.export(classifier, output_dir=folder, format="onnx", quantization="int8", input_file=rows)
    return folder, rows, note


@pytest.mark.parametrize("format", ["ctranslate2", "onnx"])
def test_an_export_generates_our_text(exported, tokenizer, format):
    model, folder, (note,) = exported("language model", format, None)
    assert re.search(r"100.0% of .* from ([\d.]+) to \1", note)

    greedy = {"temperature": 0, "max_new_tokens": 100}
    pieces = []
    text = gpt1.generate("the cat", model=folder, on_text=pieces.append, **greedy)
    assert text == gpt1.generate("the cat", model=(model, tokenizer), **greedy)
    assert text == "".join(pieces)

    first, again, other = (gpt1.generate(model=folder, seed=seed, num_return_sequences=2) for seed in (1, 1, 2))
    assert first == again != other
    assert first[0] != first[1]
    assert gpt1.generate("the cat", model=folder, top_k=1, max_new_tokens=100) == text
    assert gpt1.generate("the cat", model=folder, repetition_penalty=5, **greedy) != text


def test_the_int8_graph_is_run_while_it_is_there(exported, tokenizer, tmp_path):
    model, folder, _ = exported("language model", "onnx", "int8")
    copy = shutil.copytree(folder, tmp_path / "export")
    options = {"seed": 0, "num_return_sequences": 8}
    expected = gpt1.generate("the cat", model=(model, tokenizer), **options)
    assert gpt1.generate("the cat", model=copy, **options) != expected

    (copy / "onnx/model_quantized.onnx").unlink()
    assert gpt1.generate("the cat", model=copy, **options) == expected

    (copy / "onnx/model.onnx").unlink()
    with pytest.raises(FileNotFoundError, match="neither a graph"):
        gpt1.generate("the cat", model=copy)


def test_int8_for_ctranslate2_stays_near_and_says_how_near(exported, tokenizer, book, tmp_path):
    source = (exported("language model", "ctranslate2", None).model, tokenizer)
    (note,) = gpt1.export(source, output_dir=tmp_path, format="ctranslate2", quantization="int8", input_file=book)
    before, after = map(float, re.search(r"On your rows.* from ([\d.]+) to ([\d.]+)\.", note).groups())
    assert after != before
    assert after == pytest.approx(before, rel=0.02)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("task", "example"), [("cola", "a cat"), ("stsb", ("a cat", "a dog")), ("race", ("a cat", ["sat", "ran"]))]
)
def test_predict_and_evaluate_take_an_export(base, data_dir, tmp_path, task, example):
    run = tmp_path / "run"
    export = tmp_path / "onnx"
    one_step = {"max_steps": 1, "eval_strategy": "no", "save_strategy": "no"}
    results = gpt1.finetune(task=task, data_dir=data_dir, output_dir=run, model=base, **one_step)
    gpt1.export(run, output_dir=export, format="onnx")

    evaluated = gpt1.evaluate(export, task=task, data_dir=data_dir, split="validation")
    assert evaluated["eval_loss"] == pytest.approx(results["eval_loss"], abs=1e-4)
    expected = gpt1.predict(run, [example]).select_dtypes("number").to_numpy()
    actual = gpt1.predict(export, [example]).select_dtypes("number").to_numpy()
    assert actual == pytest.approx(expected, abs=1e-4)


def test_a_head_that_frames_its_own_rows_exports_with_the_same_answers(base, tokenizer, tmp_path):
    head = (gpt1.GPT1ForSequenceClassification.from_pretrained(base), tokenizer)
    gpt1.export(head, output_dir=tmp_path, format="onnx")
    texts = ["the cat sat", "a dog"]
    expected = gpt1.predict(head, texts)["probability_LABEL_1"].tolist()
    assert gpt1.predict(tmp_path, texts)["probability_LABEL_1"].tolist() == pytest.approx(expected, abs=1e-4)


def test_the_comparison_counts_the_answers_that_change(classifier, int8_classifier):
    folder, rows, note = int8_classifier
    is_unchanged = gpt1.predict(classifier, rows)["prediction"] == gpt1.predict(folder, rows)["prediction"]
    assert f"{is_unchanged.mean():.1%} of 500 answers" in note


def test_the_samples_fill_the_roles_of_a_new_transformation(base, framing, tmp_path, monkeypatch):
    encoded_roles = []

    class New(Transformation):
        name = "new"
        roles = ("question", "text")

        def encode(self, tokenizer, texts, max_length):
            encoded_roles.extend(texts)
            return super().encode(tokenizer, texts, max_length)

    monkeypatch.setitem(TRANSFORMATIONS, "new", New())
    model = gpt1.GPT1ForSequenceClassification.from_pretrained(base, transform="new")
    (note,) = gpt1.export((model, framing), output_dir=tmp_path, format="onnx")
    assert "100.0% of" in note
    assert encoded_roles == ["question", "text"]


def test_ctranslate2_leaves_the_head_behind_and_says_so(classifier, tmp_path):
    notes = gpt1.export(classifier, output_dir=tmp_path, format="ctranslate2")
    assert "head is lost" in notes[-1]
    with pytest.raises(ValueError, match="no task head"):
        gpt1.predict(tmp_path, ["a cat"])


def test_a_function_that_needs_torchs_model_refuses_an_export(exported):
    with pytest.raises(ValueError, match="is an export"):
        gpt1.surprisal(["a cat"], model=exported("language model", "ctranslate2", None).folder)


def test_a_table_with_no_text_is_refused_and_leaves_nothing(classifier, tmp_path):
    with pytest.raises(ValueError, match="no text column"):
        gpt1.export(classifier, output_dir=tmp_path / "out", format="onnx", input_file=[{"a": "b", "c": "d"}])
    assert not (tmp_path / "out").exists()


def test_an_interrupted_export_leaves_nothing(base, tmp_path, monkeypatch):
    def interrupt(*args):
        assert (tmp_path / "out/onnx/model.onnx").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr("modeling_gpt1.exporting.onnx_folder.write_plain_tokenizer", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gpt1.export(base, output_dir=tmp_path / "out", format="onnx")
    assert not (tmp_path / "out").exists()


def test_a_missing_library_is_named_with_its_extra(base, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match='extra "onnx"'):
        gpt1.export(base, output_dir=tmp_path, format="onnx")


def test_the_docs_serve_with_no_torch(exported, int8_classifier, tmp_path):
    classifier, _, _ = int8_classifier
    writer = exported("language model", "onnx", "int8").folder
    shutil.copytree(classifier, tmp_path / "out/served")
    shutil.copytree(writer, tmp_path / "out/writer")
    shutil.copytree(exported("language model", "ctranslate2", "int8").folder, tmp_path / "out/ct2")

    _, _, section = (ROOT / "docs/sharing.md").read_text(encoding="utf-8").partition("### Without torch")
    section, _, _ = section.partition("## Export without remote code")
    script = "import sys; sys.modules.update(torch=None, transformers=None, modeling_gpt1=None)\n"
    script += "".join(re.findall(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL))
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    label, _, texts = printed.partition("\n")
    assert label == gpt1.predict(classifier, ["The printer is on fire."])["prediction"][0]
    greedy = gpt1.generate("it was late when", model=writer, temperature=0, max_new_tokens=20)
    assert texts.lstrip().startswith(greedy)
    from_ctranslate2 = texts.partition(greedy)[2]
    assert from_ctranslate2.strip()
