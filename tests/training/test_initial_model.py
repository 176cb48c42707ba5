"""What fine-tuning takes from a checkpoint, and the shapes that pre-training starts from."""

import json

import pytest
import torch

from modeling_gpt1 import GPT1ForSequenceClassification
from modeling_gpt1.data.task_data import TaskData
from modeling_gpt1.training import new_config
from modeling_gpt1.training.finetuning.initial_model import InitialModel
from modeling_gpt1.training.model_shapes import CONFIGS

from ..tiny import make, weights

PARTS = {"embeddings": "embed", "block 0": "layers.0", "block 1": "layers.1"}


def unchanged_parts(saved, tensors):
    """Return the parts whose matrices all equal the saved ones."""
    unchanged = set()
    for part, key in PARTS.items():
        matrices = [name for name, value in saved.items() if key in name and value.ndim == 2]
        if all(torch.equal(saved[name], tensors[name]) for name in matrices):
            unchanged.add(part)
    return unchanged


@pytest.mark.parametrize(
    ("options", "loaded"),
    [
        ({}, {"embeddings", "block 0", "block 1"}),
        ({"transfer_layers": 1}, {"embeddings", "block 0"}),
        ({"transfer_layers": 0}, {"embeddings"}),
        ({"from_scratch": True}, set()),
    ],
)
def test_only_the_parts_asked_for_are_loaded(base, data_dir, options, loaded):
    model = InitialModel(str(base), **options).load(TaskData.from_task("cola", data_dir))
    assert unchanged_parts(weights(base), model.state_dict()) == loaded
    assert len(model.model.layers) == 2


@pytest.mark.parametrize(
    ("flags", "unmoved"), [({}, set()), ({"freeze_backbone": True}, {"embeddings", "block 0", "block 1"})]
)
def test_a_frozen_backbone_stays_while_the_classifier_moves(gpt1, base, data_dir, tmp_path, flags, unmoved):
    task = {"task": "cola", "data_dir": data_dir, "eval_strategy": "no", "save_strategy": "no"}
    gpt1("finetune", model=base, output_dir=tmp_path, **task, **flags)
    assert unchanged_parts(weights(base), weights(tmp_path)) == unmoved
    assert weights(tmp_path)["classifier.bias"].any()


def test_a_head_starts_from_another_tasks_checkpoint(classifier, data_dir):
    model = InitialModel(str(classifier)).load(TaskData.from_task("stsb", data_dir))
    assert (model.classifier.out_features, model.config.problem_type) == (1, "regression")


def test_a_head_with_its_labels_in_another_order_keeps_each_labels_weights(tokenizer, data_dir, tmp_path):
    data = TaskData.from_task("cola", data_dir)
    backwards = dict(enumerate(reversed(data.labels)))
    saved = make(GPT1ForSequenceClassification, vocab_size=len(tokenizer), id2label=backwards)
    saved.save_pretrained(tmp_path)
    model = InitialModel(str(tmp_path)).load(data)
    assert torch.equal(model.classifier.weight, saved.classifier.weight.flip(0))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_shipped_config_takes_the_tokenizers_vocabulary(name, tokenizer):
    config = new_config(name, tokenizer)
    assert (config.vocab_size, config.pad_token_id) == (len(tokenizer), tokenizer.pad_token_id)
    assert bool(config.lstm_size) == ("lstm" in name)


def test_a_saved_config_serves_as_a_config(base, tokenizer):
    assert new_config(base / "config.json", tokenizer).hidden_size == 16


@pytest.mark.parametrize(
    ("values", "message"), [({"vocab_size": 99}, "does not fit the tokenizer"), ({"n_layer": 2}, "n_layer")]
)
def test_a_config_that_would_mislead_is_refused(values, message, tokenizer, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(values))
    with pytest.raises(ValueError, match=message):
        new_config(tmp_path / "c.json", tokenizer)
