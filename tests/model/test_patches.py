"""Each patch of a library still has its effect. A failure here means that the library has changed."""

import peft
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import Trainer, TrainingArguments

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForSequenceClassification

from ..tiny import inputs, make
from .stand_ins import play_data_parallel


class UsersLanguageModel(GPT1ForCausalLM):
    pass


@pytest.mark.parametrize("model_class", [GPT1ForCausalLM, UsersLanguageModel])
def test_trainer_shifts_the_labels_under_label_smoothing(model_class, tmp_path):
    model = make(model_class)
    ids = torch.tensor([[1, 2, 3, 4]])
    expected = F.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], label_smoothing=0.1)
    trainer = Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=0.1, use_cpu=True))
    assert_close(trainer.compute_loss(model, {"input_ids": ids, "labels": ids}), expected)


@pytest.mark.parametrize(
    ("config_class", "layers"),
    [
        (peft.LoraConfig, {"attention.qkv_proj"}),
        (peft.IA3Config, {"attention.qkv_proj", "mlp.down_proj"}),
        (peft.LNTuningConfig, {"attention_norm", "mlp_norm"}),
    ],
)
def test_peft_adapts_by_default_the_layers_that_it_adapts_in_gpt2(config_class, layers):
    model = peft.get_peft_model(make(GPT1ForCausalLM), config_class())
    assert set(model.active_peft_config.target_modules) == layers


def test_replicas_return_each_hidden_state_once(monkeypatch):
    play_data_parallel(monkeypatch)
    batch = inputs(GPT1ForSequenceClassification) | {"output_hidden_states": True}
    expected = make(GPT1ForSequenceClassification)(**batch).hidden_states
    model = torch.nn.DataParallel(make(GPT1ForSequenceClassification))
    for _ in range(2):
        assert_close(model(**batch).hidden_states, expected)
