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
def test_onnxruntime_agrees_at_other_shapes(model_class, settings, tmp_path):
    model = make(model_class, num_hidden_layers=1, **settings)
    axes = {0: "batch", 1: "length"}
    torch.onnx.export(
        model, (), tmp_path / "model.onnx", kwargs=pairs(3, 5), dynamic_shapes=dict.fromkeys(pairs(1), axes)
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for batch in (pairs(1), pairs(20, 2, 9), pairs(4, 12, side="left")):
        (logits,) = map(torch.from_numpy, session.run(None, {name: x.numpy() for name, x in batch.items()}))
        real = batch["attention_mask"].bool() if logits.ndim == 3 else slice(None)
        torch.testing.assert_close(logits[real], model(**batch).logits[real], atol=1e-4, rtol=0)
