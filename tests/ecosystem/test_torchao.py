import pytest
import torch
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, Int8WeightOnlyConfig
from transformers import TorchAoConfig

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification

from ..tiny import inputs, make


@pytest.mark.parametrize("scheme", [Int8WeightOnlyConfig, Int8DynamicActivationInt8WeightConfig])
@pytest.mark.parametrize("model_class", [GPT1ForCausalLM, GPT1ForSequenceClassification, GPT1ForMultipleChoice])
def test_int8_replaces_every_blocks_matrices_and_stays_close(model_class, scheme, tmp_path):
    plain = make(model_class)
    plain.save_pretrained(tmp_path)
    model = model_class.from_pretrained(tmp_path, quantization_config=TorchAoConfig(scheme()))
    matrices = [x for name, x in model.named_parameters() if name.endswith("_proj.weight")]
    assert [x.qdata.dtype for x in matrices] == [torch.int8] * 8
    with torch.no_grad():
        logits, expected = (x(**inputs(model_class, False)).logits for x in (model, plain))
    assert 0 < (logits - expected).abs().max() < 0.15
