import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification

from ..model.test_contract import inputs
from ..tiny import make

HEADS = {
    GPT1ForCausalLM: {"task_type": "CAUSAL_LM"},
    GPT1ForSequenceClassification: {"task_type": "SEQ_CLS"},
    GPT1ForMultipleChoice: {"task_type": "SEQ_CLS"},
}


@pytest.mark.parametrize("model_class", HEADS)
def test_lora_trains_saves_reloads_and_merges(model_class, tmp_path):
    make(model_class).save_pretrained(tmp_path / "base")
    config = LoraConfig(target_modules="all-linear", **HEADS[model_class])
    model = get_peft_model(model_class.from_pretrained(tmp_path / "base"), config)
    batch, before = inputs(model_class, True), {name: x.clone() for name, x in model.named_parameters()}
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
    for _ in range(2):  # one of an adapter's matrices starts at zero, and holds the other back for a step
        model(**batch).loss.backward()
        optimizer.step()
    moved = {name for name, x in model.named_parameters() if not torch.equal(x, before[name])}
    assert moved >= {name for name in before if "lora_" in name or name.endswith("save.default.weight")}
    assert all("lora_" in name or "classifier" in name for name in moved)
    assert any("classifier" in name for name in moved) == (model_class is not GPT1ForCausalLM)

    expected = model.eval()(**batch).logits
    model.save_pretrained(tmp_path / "adapter")
    reloaded = PeftModel.from_pretrained(model_class.from_pretrained(tmp_path / "base"), tmp_path / "adapter")
    torch.testing.assert_close(reloaded(**batch).logits, expected)
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    torch.testing.assert_close(model_class.from_pretrained(tmp_path / "merged")(**batch).logits, expected)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_the_chunked_loss_does_not_bypass_an_adapter_on_the_output_layer():
    model = get_peft_model(make(GPT1ForCausalLM), LoraConfig(target_modules=["lm_head"], init_lora_weights=False))
    batch = inputs(GPT1ForCausalLM, True)
    loss = model(**batch, skip_logits=True).loss
    torch.testing.assert_close(loss, model(**batch).loss)
    with model.disable_adapter():
        assert not torch.isclose(loss, model(**batch, skip_logits=True).loss)
