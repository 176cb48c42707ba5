import pytest
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification

from modeling_gpt1 import GPT1ForCausalLM, GPT1Model

from ..tiny import make

pytestmark = pytest.mark.twins


@pytest.mark.parametrize("model_class", [GPT1Model, GPT1ForCausalLM, AutoModelForSequenceClassification])
def test_a_checkpoint_that_lacks_some_of_its_backbone_is_refused(model_class, tmp_path):
    make(GPT1ForCausalLM).save_pretrained(tmp_path)
    assert model_class.from_pretrained(tmp_path, num_hidden_layers=3).config.num_hidden_layers == 3  # as GPT-2 grows
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"lacks 1 weight.*layers.1.mlp.up_proj.weight"):
        model_class.from_pretrained(tmp_path)
