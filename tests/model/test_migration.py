"""Older formats load with their old meaning. tests/hub/test_stored.py opens real samples of each."""

import pytest
import torch
from torch.testing import assert_close

from modeling_gpt1 import GPT1Config, GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification
from modeling_gpt1.integration.migrations import migrate_adapter_base
from modeling_gpt1.support.files import write_json

from ..tiny import EXTRACT, START, make, read_json


@pytest.mark.parametrize(
    ("saved_class", "is_framed"), [(GPT1ForSequenceClassification, False), (GPT1ForCausalLM, True)]
)
def test_a_head_of_an_earlier_format_reads_rows_as_it_learned_them(saved_class, is_framed, tmp_path):
    make(saved_class).save_pretrained(tmp_path)
    config = read_json(tmp_path / "config.json") | {"token_types": False}
    del config["add_task_tokens"]
    write_json(tmp_path / "config.json", config)

    model = GPT1ForSequenceClassification.from_pretrained(tmp_path)
    bare = torch.tensor([[1, 2, 3]])
    framed = torch.tensor([[START, 1, 2, 3, EXTRACT]])
    last_state = model.model(framed if is_framed else bare).last_hidden_state[:, -1]
    assert_close(model(bare).logits, model.classifier(last_state))
    assert model.config.token_types == is_framed


def test_format_1s_multiple_choice_weights_load_into_the_classifier():
    model = make(GPT1ForMultipleChoice)
    old = {name.replace("classifier", "choice_classifier"): x + 1 for name, x in model.state_dict().items()}
    model.load_state_dict(old)
    assert torch.equal(model.classifier.weight, old["choice_classifier.weight"])
    assert not hasattr(model, "choice_classifier")


def test_an_adapter_with_an_earlier_tokenizer_reads_rows_as_they_come(tokenizer):
    config = GPT1Config()
    migrate_adapter_base(config, tokenizer)
    assert config.add_task_tokens
    del tokenizer.init_kwargs["gpt1_format"]
    migrate_adapter_base(config, tokenizer)
    assert not config.add_task_tokens
