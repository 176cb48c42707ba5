"""`export` for CTranslate2 and ONNX Runtime: the engines give what torch does, and need no torch."""

import re
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
import torch

import modeling_gpt1 as gpt1

from ..tiny import ROOT, make, sentences, tickets

KINDS = {
    "language model": (gpt1.GPT1ForCausalLM, {}),
    "classifier": (gpt1.GPT1ForSequenceClassification, {"num_labels": 3}),
    "symmetric": (gpt1.GPT1ForSequenceClassification, {"num_labels": 1, "symmetric": True}),
    "multiple choice": (gpt1.GPT1ForMultipleChoice, {}),
    "tagger": (gpt1.GPT1ForTokenClassification, {}),
    "span finder": (gpt1.GPT1ForQuestionAnswering, {}),
}


def random_model(kind, tokenizer):
    """With no bias at 0 and no gain at 1, so that none can be forgotten."""
    model = make(KINDS[kind][0], vocab_size=len(tokenizer), **KINDS[kind][1]).requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.3 * torch.randn_like(parameter) * (parameter.ndim == 1)
    return model


@pytest.mark.parametrize(("quantization", "tolerance"), [(None, 1e-4), ("int8", 0.25)])
@pytest.mark.parametrize("kind", KINDS)
def test_onnx_gives_each_models_logits_at_any_shape(kind, quantization, tolerance, framing, tmp_path):
    model = random_model(kind, framing)
    gpt1.export((model, framing), output_dir=tmp_path, format="onnx", quantization=quantization)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count, choices, side in [(1, 1, "right"), (4, 3, "right"), (3, 2, "left")]:
        contexts = [text for text in sentences(count, count) for _ in range(choices)]
        batch = framing(contexts, sentences(len(contexts)), padding=True, padding_side=side, return_tensors="pt")
        if kind == "multiple choice":
            batch = {name: values.unflatten(0, (count, choices)) for name, values in batch.items()}
            batch["attention_mask"][1:2, -1] = 0  # a missing choice
        (logits,) = map(torch.from_numpy, session.run(["logits"], {name: x.numpy() for name, x in batch.items()}))
        output = model(**batch)
        expected = output.logits if "logits" in output else torch.stack(output.to_tuple(), dim=-1)
        real = batch["attention_mask"].bool() if logits.ndim == 3 else slice(None)
        torch.testing.assert_close(logits[real], expected[real], atol=tolerance, rtol=0)


@pytest.mark.parametrize("format", ["ctranslate2", "onnx"])
def test_an_export_generates_our_text(format, tokenizer, tmp_path):
    model = random_model("language model", tokenizer)
    (note,) = gpt1.export((model, tokenizer), output_dir=tmp_path, format=format)
    assert re.search(r"100.0% of .* from ([\d.]+) to \1", note)
    pieces, greedy = [], {"temperature": 0, "max_new_tokens": 100}
    text = gpt1.generate("the cat", model=tmp_path, on_text=pieces.append, **greedy)
    assert text == gpt1.generate("the cat", model=(model, tokenizer), **greedy) == "".join(pieces)
    first, again, other = (gpt1.generate(model=tmp_path, seed=n, num_return_sequences=2) for n in (1, 1, 2))
    assert first == again != other
    assert first[0] != first[1]
    assert gpt1.generate("the cat", model=tmp_path, top_k=1, max_new_tokens=100) == text
    assert gpt1.generate("the cat", model=tmp_path, repetition_penalty=5, **greedy) != text


@pytest.mark.parametrize(("quantization", "tolerance"), [(None, 1e-4), ("int8", 0.25)])
def test_the_onnx_generator_reads_padded_texts_in_any_pieces(quantization, tolerance, framing, tmp_path):
    model = random_model("language model", framing)
    gpt1.export((model, framing), output_dir=tmp_path, format="onnx", quantization=quantization)
    session = onnxruntime.InferenceSession(tmp_path / "generator.onnx")
    batch = framing(["a cat sat on a mat", *sentences(2)], padding=True, padding_side="left", return_tensors="pt")
    expected, (ids, mask) = model(**batch).logits, (batch[name].numpy() for name in ("input_ids", "attention_mask"))
    assert not mask.all()
    past = {x.name: np.zeros((3, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[2:]}
    for start, end in pairwise([0, *(ids.shape[1] - left for left in (4, 3, 1, 0))]):
        logits, *new = session.run(None, {"input_ids": ids[:, start:end], "attention_mask": mask[:, :end], **past})
        past = {name: np.concatenate([past[name], x], axis=2) for name, x in zip(past, new, strict=True)}
        torch.testing.assert_close(torch.from_numpy(logits), expected[:, end - 1], atol=tolerance, rtol=0)


@pytest.mark.parametrize("absent", ["generator.onnx", "model.onnx"])
def test_either_onnx_graph_alone_generates_our_texts(absent, tokenizer, tmp_path):
    """Earlier exports lack the first."""
    model = random_model("language model", tokenizer), tokenizer
    gpt1.export(model, output_dir=tmp_path, format="onnx")
    (tmp_path / absent).unlink()
    ours, theirs = (gpt1.generate("the cat", model=x, seed=0, num_return_sequences=2) for x in (model, tmp_path))
    assert ours == theirs


def test_int8_for_ctranslate2_stays_near_and_says_how_near(tokenizer, book, tmp_path):
    model = random_model("language model", tokenizer), tokenizer
    (note,) = gpt1.export(model, output_dir=tmp_path, format="ctranslate2", quantization="int8", input_file=book)
    before, after = map(float, re.search(r"On your rows.* from ([\d.]+) to ([\d.]+)\.", note).groups())
    assert before != after == pytest.approx(before, rel=0.02)


@pytest.mark.parametrize("task", ["cola", "stsb", "race"])
def test_predict_and_evaluate_take_an_export(task, base, data_dir, tmp_path):
    ours = gpt1.finetune(task=task, data_dir=data_dir, output_dir=tmp_path / "run", model=base, max_steps=1)
    gpt1.export(tmp_path / "run", output_dir=tmp_path / "onnx", format="onnx")
    theirs = gpt1.evaluate(tmp_path / "onnx", task=task, data_dir=data_dir)
    assert theirs["eval_loss"] == pytest.approx(ours["eval_loss"], abs=1e-4)
    item = {"cola": "a cat", "stsb": ("a cat", "a dog"), "race": ("a cat", ["sat", "ran"])}[task]
    answers = [gpt1.predict(tmp_path / name, [item]).select_dtypes("number").to_numpy() for name in ("run", "onnx")]
    assert answers[0] == pytest.approx(answers[1], abs=1e-4)


def test_the_comparison_counts_the_answers_that_change(classifier, tmp_path):
    rows = [{"Remark": row["text"]} for row in tickets(500)]
    (note,) = gpt1.export(classifier, output_dir=tmp_path, format="onnx", quantization="int8", input_file=rows)
    same = gpt1.predict(classifier, rows)["prediction"] == gpt1.predict(tmp_path, rows)["prediction"]
    assert f"{same.mean():.1%} of 500 answers" in note


def test_what_cannot_work_is_refused_and_leaves_nothing(base, classifier, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="no text column"):
        gpt1.export(classifier, output_dir=tmp_path / "out", format="onnx", input_file=[{"a": "b", "c": "d"}])
    assert "head is lost" in gpt1.export(classifier, output_dir=tmp_path / "out", format="ctranslate2")[-1]
    with pytest.raises(ValueError, match="no task head"):
        gpt1.predict(tmp_path / "out", ["a cat"])
    with pytest.raises(ValueError, match="is an export"):
        gpt1.surprisal(["a cat"], model=tmp_path / "out")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match='extra "onnx"'):
        gpt1.export(base, output_dir=tmp_path / "other", format="onnx")


def test_the_docs_serve_with_no_torch(base, classifier, tmp_path):
    gpt1.export(classifier, output_dir=tmp_path / "out/served", format="onnx", quantization="int8")
    gpt1.export(base, output_dir=tmp_path / "out/writer", format="onnx", quantization="int8")
    gpt1.export(base, output_dir=tmp_path / "out/ct2", format="ctranslate2", quantization="int8")
    page = (ROOT / "docs/serving.md").read_text(encoding="utf-8").partition("## With no torch")[2]
    script = "import sys; sys.modules.update(torch=None, transformers=None, modeling_gpt1=None)\n"
    script += "".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    label, text = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split("\n", 1)
    greedy = gpt1.generate("it was late when", model=tmp_path / "out/writer", temperature=0, max_new_tokens=20)
    assert label == gpt1.predict(tmp_path / "out/served", ["The printer is on fire."])["prediction"][0]
    assert text.lstrip().startswith(greedy)
    assert text.partition(greedy)[2].strip()


def test_a_head_that_frames_its_own_rows_exports_with_the_same_answers(base, tokenizer, tmp_path):
    head = (gpt1.GPT1ForSequenceClassification.from_pretrained(base), tokenizer)
    gpt1.export(head, output_dir=tmp_path, format="onnx")
    ours, exported = (gpt1.predict(x, ["the cat sat", "a dog"])["probability_LABEL_1"] for x in (head, tmp_path))
    assert exported.tolist() == pytest.approx(ours.tolist(), abs=1e-4)
