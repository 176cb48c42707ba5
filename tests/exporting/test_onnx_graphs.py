"""The graphs that `export` writes give torch's logits when ONNX Runtime runs them directly."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from ..tiny import sentences

onnxruntime = pytest.importorskip("onnxruntime")

in_each_precision = pytest.mark.parametrize(("quantization", "tolerance"), [(None, 1e-4), ("int8", 0.25)])


@in_each_precision
def test_the_model_graph_gives_torchs_logits_at_any_shape(exported, framing, kind, quantization, tolerance):
    model, folder, _ = exported(kind, "onnx", quantization)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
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


@in_each_precision
def test_the_generator_graph_reads_padded_texts_in_any_pieces(exported, framing, quantization, tolerance):
    model, folder, _ = exported("language model", "onnx", quantization)
    session = onnxruntime.InferenceSession(folder / "generator.onnx")
    batch = framing(["a cat sat on a mat", *sentences(2)], padding=True, padding_side="left", return_tensors="pt")
    expected = model(**batch).logits
    ids = batch["input_ids"].numpy()
    mask = batch["attention_mask"].numpy()
    assert not mask.all()

    cache = {}
    for past in session.get_inputs()[2:]:
        _, heads, _, head_dim = past.shape
        cache[past.name] = np.zeros((len(ids), heads, 0, head_dim), np.float32)

    length = ids.shape[1]
    for start, end in pairwise([0, length - 4, length - 3, length - 1, length]):
        logits, *new = session.run(None, {"input_ids": ids[:, start:end], "attention_mask": mask[:, :end], **cache})
        for name, appended in zip(cache, new, strict=True):
            cache[name] = np.concatenate([cache[name], appended], axis=2)
        torch.testing.assert_close(torch.from_numpy(logits), expected[:, end - 1], atol=tolerance, rtol=0)
