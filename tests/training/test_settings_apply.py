"""What a user changes about a model or its arguments takes effect in training and prediction."""

import numpy as np
import pytest
from transformers.trainer_utils import HPSearchBackend

import modeling_gpt1
from modeling_gpt1 import GPT1ForSequenceClassification
from modeling_gpt1.training import FinetuningArguments, GPT1Trainer

from ..tiny import read_json, sentences, tickets


def test_a_padded_vocabulary_trains(language_model, tokenizer, book, tmp_path):
    size = len(language_model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64).weight)
    assert size > len(tokenizer)
    modeling_gpt1.finetune(tickets(), tmp_path / "head", model=(language_model, tokenizer), max_steps=1)
    modeling_gpt1.pretrain(book, tmp_path / "adapted", model=(language_model, tokenizer), max_steps=1)
    assert {read_json(path)["vocab_size"] for path in tmp_path.glob("*/config.json")} == {size}


@pytest.mark.parametrize("setting", [{"train_sampling_strategy": "group_by_length"}, {"dataloader_drop_last": True}])
def test_predictions_come_for_every_row_in_order(base, framing, tmp_path, setting):
    rows = [dict(framing(text)) for text in sentences(10)]
    model = GPT1ForSequenceClassification.from_pretrained(base)

    def predict(**settings):
        args = FinetuningArguments(tmp_path, eval_strategy="no", per_device_eval_batch_size=4, **settings)
        return GPT1Trainer(model, args, processing_class=framing).predict(rows).predictions

    np.testing.assert_array_equal(predict(**setting), predict())


def test_a_search_can_change_the_total_batch_size(base, framing, tmp_path):
    rows = [dict(framing(text), labels=0) for text in sentences(32)]
    args = FinetuningArguments(tmp_path, eval_strategy="no", save_strategy="no", num_train_epochs=1)
    trainer = GPT1Trainer(
        args=args,
        model_init=lambda: GPT1ForSequenceClassification.from_pretrained(base),
        train_dataset=rows,
        processing_class=framing,
    )
    trainer.hp_search_backend = HPSearchBackend.WANDB  # Its trials are plain dicts.
    steps = []
    for size in (8, 16):
        trainer._hp_search_setup({"total_batch_size": size})
        steps.append(trainer.train().global_step)
    assert steps == [4, 2]
