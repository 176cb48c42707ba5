"""torch's own ONNX exporter traces our models."""

import onnxruntime
import pytest
import torch

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForSequenceClassification

from ..tiny import DELIM, EXTRACT, START, make, pad


def pairs(*lengths, side="right"):
    return pad([[START, *range(1, length), DELIM, 30, 31, EXTRACT] for length in lengths], side)


@pytest.mark.parametrize(
    ("model_class", "settings"),
    [(GPT1ForCausalLM, {"use_cache": False}), (GPT1ForSequenceClassification, {"symmetric": True})],
)
def test_a_traced_model_gives_the_same_logits_at_other_shapes(model_class, settings, tmp_path):
    model = make(model_class, num_hidden_layers=1, **settings)
    example = pairs(3, 5)
    dynamic_shapes = {name: {0: "batch", 1: "length"} for name in example}
    # With symbolic sizes, filling this cache takes longer than it saves.
    with torch._dynamo.config.patch(fake_tensor_cache_enabled=False):
        torch.onnx.export(model, (), tmp_path / "model.onnx", kwargs=example, dynamic_shapes=dynamic_shapes)

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for batch in (pairs(1), pairs(20, 2, 9), pairs(4, 12, side="left")):
        (logits,) = session.run(None, {name: values.numpy() for name, values in batch.items()})
        actual = torch.from_numpy(logits)
        is_real = batch["attention_mask"].bool() if actual.ndim == 3 else slice(None)
        torch.testing.assert_close(actual[is_real], model(**batch).logits[is_real], atol=1e-4, rtol=0)
