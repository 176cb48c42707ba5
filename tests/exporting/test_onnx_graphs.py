"""The graphs that `export` writes give torch's logits when ONNX Runtime runs them directly."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import modeling_gpt1 as gpt1

from ..tiny import make, sentences

onnxruntime = pytest.importorskip("onnxruntime")

in_each_precision = pytest.mark.parametrize(("quantization", "tolerance"), [(None, 1e-4), ("int8", 0.25)])


def graph_file(folder, quantization):
    return folder / "onnx" / ("model_quantized.onnx" if quantization else "model.onnx")


@in_each_precision
@pytest.mark.parametrize("kind", ["classifier", "symmetric", "multiple choice", "tagger", "span finder"])
def test_a_heads_graph_gives_torchs_logits_at_any_shape(exported, framing, kind, quantization, tolerance):
    model, folder, _ = exported(kind, "onnx", quantization)
    session = onnxruntime.InferenceSession(graph_file(folder, quantization))
    for examples, choices, side in [(1, 1, "right"), (4, 3, "right"), (3, 2, "left")]:
        contexts = [text for text in sentences(examples, seed=examples) for _ in range(choices)]
        batch = framing(contexts, sentences(len(contexts)), padding=True, padding_side=side, return_tensors="pt")
        if kind == "multiple choice":
            batch = {name: values.unflatten(0, (examples, choices)) for name, values in batch.items()}
            batch["attention_mask"][1:2, -1] = 0  # The second example lacks its last choice.

        (logits,) = session.run(["logits"], {name: values.numpy() for name, values in batch.items()})
        actual = torch.from_numpy(logits)
        output = model(**batch)
        expected = torch.stack(output.to_tuple(), dim=-1) if kind == "span finder" else output.logits
        is_real = batch["attention_mask"].bool() if actual.ndim == 3 else slice(None)
        torch.testing.assert_close(actual[is_real], expected[is_real], atol=tolerance, rtol=0)


@pytest.mark.parametrize("no_answer_at_start", [True, False])
def test_a_span_finder_scores_no_answer_as_torch_does(framing, tmp_path, no_answer_at_start):
    model = make(gpt1.GPT1ForQuestionAnswering, vocab_size=len(framing), no_answer_at_start=no_answer_at_start)
    gpt1.export((model, framing), output_dir=tmp_path, format="onnx")
    session = onnxruntime.InferenceSession(graph_file(tmp_path, None))
    ids = framing.encode("who sat", "the cat sat")
    rows = {"input_ids": [ids, ids[1:], ids[:-1], ids[:2] + ids[-1:]]}  # Only the first and the last are framed.
    for side in ("left", "right"):
        batch = framing.pad(rows, padding_side=side, return_tensors="pt")
        (logits,) = session.run(["logits"], {name: values.numpy() for name, values in batch.items()})
        expected = torch.stack(model(**batch).to_tuple(), dim=-1)
        is_read = batch["attention_mask"].bool()
        is_read[-1, 0] = no_answer_at_start or side == "right"  # Scripts read position 0 even if it is padding.
        torch.testing.assert_close(torch.from_numpy(logits)[is_read], expected[is_read], atol=1e-4, rtol=0)


@in_each_precision
def test_the_language_model_reads_padded_texts_in_any_pieces(exported, framing, quantization, tolerance):
    model, folder, _ = exported("language model", "onnx", quantization)
    session = onnxruntime.InferenceSession(graph_file(folder, quantization))
    batch = framing(["a cat sat on a mat", *sentences(2)], padding=True, padding_side="left", return_tensors="pt")
    expected = model(**batch).logits
    ids = batch["input_ids"].numpy()
    mask = batch["attention_mask"].numpy()
    assert not mask.all()

    parts = ["0.key", "0.value", "1.key", "1.value"]
    past_names = [f"past_key_values.{part}" for part in parts]
    output_names = ["logits", *(f"present.{part}" for part in parts)]
    cache = [np.zeros((len(ids), 2, 0, 8), np.float32)] * len(parts)
    pieces = []
    length = ids.shape[1]
    for start, end in pairwise([0, length - 4, length - 3, length - 1, length]):
        inputs = {"input_ids": ids[:, start:end], "attention_mask": mask[:, :end], "num_logits_to_keep": np.array(0)}
        logits, *cache = session.run(output_names, inputs | dict(zip(past_names, cache, strict=True)))
        pieces.append(torch.from_numpy(logits))
    is_real = batch["attention_mask"].bool()
    torch.testing.assert_close(torch.cat(pieces, dim=1)[is_real], expected[is_real], atol=tolerance, rtol=0)


@pytest.mark.parametrize("quantization", [None, "int8"])
def test_a_language_models_graph_holds_its_embeddings_once(exported, quantization):
    model, folder, _ = exported("language model", "onnx", quantization)
    graph = pytest.importorskip("onnx").load(graph_file(folder, quantization)).graph
    shape = sorted(model.lm_head.weight.shape)
    assert [sorted(tensor.dims) for tensor in graph.initializer].count(shape) == 1


def test_an_output_layer_of_its_own_is_kept(tokenizer, tmp_path):
    model = make(gpt1.GPT1ForCausalLM, vocab_size=len(tokenizer), tie_word_embeddings=False)
    (note,) = gpt1.export((model, tokenizer), output_dir=tmp_path, format="onnx")
    assert "100.0% of" in note
