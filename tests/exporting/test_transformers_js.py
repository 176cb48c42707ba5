"""Transformers.js loads an ONNX export in Node, and gives our ids and our answers."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import modeling_gpt1 as gpt1

from ..tiny import ROOT, sentences
from .hard_texts import hard_id_rows, hard_texts

WEB = Path(__file__).with_name("web")

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.web


def node(*arguments, stdin, cwd=None):
    """Return what Node prints, which must include no warning."""
    done = subprocess.run(["node", *arguments], input=stdin, cwd=cwd, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def run_in_node(**job):
    return json.loads(node(WEB / "run.js", stdin=json.dumps(job, default=str)))


@pytest.mark.parametrize("kind", ["language model", "classifier"])
def test_the_tokenizer_gives_our_ids_and_our_texts(exported, base, kind):
    ours = gpt1.GPT1Tokenizer.from_pretrained(base, task_tokens=kind == "classifier")
    texts = hard_texts(5000)
    rows = hard_id_rows(ours, 1000)
    theirs = run_in_node(task="tokenize", folder=exported(kind, "onnx", None).folder, texts=texts, ids=rows)
    assert theirs["ids"] == ours(texts)["input_ids"]
    assert theirs["texts"] == [ours.decode(row) for row in rows]


@pytest.mark.parametrize(("quantization", "tolerance"), [(None, 1e-4), ("int8", 5e-3)])
def test_the_classification_pipeline_gives_our_answers(exported, framing, quantization, tolerance):
    model, folder, _ = exported("classifier", "onnx", quantization)
    too_long = " ".join(sentences(40))
    texts = [*sentences(5), "a <pad> in a text", too_long]
    answers = run_in_node(task="text-classification", folder=folder, texts=texts, options={"top_k": 3})

    expected = gpt1.predict(folder if quantization else (model, framing), texts)
    assert [best["label"] for best, *_ in answers] == expected["prediction"].tolist()
    for row, answer in enumerate(answers):
        for guess in answer:
            assert guess["score"] == pytest.approx(expected[f"probability_{guess['label']}"][row], abs=tolerance)


@pytest.mark.parametrize(("dtype", "is_int8"), [("fp32", False), (None, True)])
def test_the_generation_pipeline_writes_our_texts(exported, tokenizer, dtype, is_int8):
    model, folder, _ = exported("language model", "onnx", "int8")
    prompts = ["the cat", "a dog ran under the old tree and"]  # The first is padded.
    options = {"max_new_tokens": 20}
    answers = run_in_node(task="text-generation", folder=folder, dtype=dtype, texts=prompts, options=options)

    source = folder if is_int8 else (model, tokenizer)
    expected = [gpt1.generate(prompt, model=source, temperature=0, **options).strip() for prompt in prompts]
    assert [answer["generated_text"] for (answer,) in answers] == expected


@pytest.fixture
def readers_folder(exported, tmp_path):
    """A folder with Transformers.js and the two exports that the guide names."""
    (tmp_path / "node_modules").symlink_to(WEB / "node_modules")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/served").symlink_to(exported("classifier", "onnx", "int8").folder)
    (tmp_path / "out/writer").symlink_to(exported("language model", "onnx", "int8").folder)
    return tmp_path


def javascript_in(markdown):
    (code,) = re.findall(r"^```js\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)
    return code


def test_the_guides_javascript_runs(readers_folder):
    code = javascript_in((ROOT / "docs/sharing.md").read_text(encoding="utf-8"))
    printed = node("--input-type=module", stdin=code, cwd=readers_folder)
    assert "label: 'LABEL_" in printed
    assert "it was late when" in printed


@pytest.mark.parametrize(("name", "answer"), [("out/served", "LABEL_2"), ("out/writer", "it was a fine day.")])
def test_a_cards_javascript_runs(readers_folder, name, answer):
    card = gpt1.upload(readers_folder / name, repo_id=name, dry_run=True)["card"]
    offline = (
        'import { env } from "@huggingface/transformers"; env.localModelPath = "."; env.allowRemoteModels = false;'
    )
    assert answer in node("--input-type=module", stdin=offline + javascript_in(card), cwd=readers_folder)
