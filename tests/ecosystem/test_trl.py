import math

import pytest
import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer, RewardConfig, RewardTrainer, SFTConfig, SFTTrainer

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForSequenceClassification

from ..tiny import sentences, weights


def test_sft_trains_on_packed_documents_that_do_not_see_each_other(base, tmp_path):
    args = SFTConfig(tmp_path, packing=True, max_length=64, bf16=False, use_cpu=True, max_steps=2, learning_rate=0.01)
    trainer = SFTTrainer(str(base), args, train_dataset=Dataset.from_dict({"text": sentences(80)}))
    seen = []
    trainer.model.model.register_forward_hook(
        lambda _, args, kwargs, output: seen.append(output.last_hidden_state.detach()), with_kwargs=True
    )
    batch = next(iter(trainer.get_train_dataloader()))
    trainer.compute_loss(trainer.model.train(), dict(batch))
    starts = (batch["position_ids"].flatten() == 0).nonzero()[1:, 0]
    assert (batch["position_ids"] == 1).sum(dim=-1).max() > 2  # documents in one row
    for document in batch["input_ids"].flatten().tensor_split(starts):
        trainer.model(document[None])
    real = batch["input_ids"].flatten() != trainer.processing_class.pad_token_id
    torch.testing.assert_close(seen[0].flatten(0, 1)[real], torch.cat(seen[1:], dim=1)[0, real])

    trainer.train()
    trainer.save_model()
    assert all(not torch.equal(x, weights(base)[name]) for name, x in weights(tmp_path).items() if x.ndim == 2)


PREFERENCES = {"prompt": sentences(8), "chosen": [" Very good."] * 8, "rejected": [" Bad rain."] * 8}
SETTINGS = {"bf16": False, "use_cpu": True, "max_steps": 8, "learning_rate": 0.01, "logging_steps": 1, "max_length": 64}


def test_dpo_starts_level_with_its_reference_despite_dropout_and_learns(base, tokenizer, tmp_path):
    policy, reference = (
        GPT1ForCausalLM.from_pretrained(base, residual_dropout=0.5, attention_dropout=0.5) for _ in "pr"
    )
    data = Dataset.from_dict(PREFERENCES)
    trainer = DPOTrainer(
        policy, reference, DPOConfig(tmp_path, **SETTINGS), train_dataset=data, processing_class=tokenizer
    )
    trainer.train()
    first, *_, last, _ = trainer.state.log_history
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert last["loss"] < 0.5


def test_a_reward_model_trains_on_the_ids_that_inference_sees(base, framing, tmp_path):
    model = GPT1ForSequenceClassification.from_pretrained(base, num_labels=1, lm_loss_weight=0)
    data = Dataset.from_dict(PREFERENCES)
    trainer = RewardTrainer(model, RewardConfig(tmp_path, **SETTINGS), train_dataset=data, processing_class=framing)
    texts = [PREFERENCES["prompt"][0] + PREFERENCES[kind][0] for kind in ("chosen", "rejected")]
    assert [trainer.train_dataset[0][f"{kind}_ids"] for kind in ("chosen", "rejected")] == framing(texts).input_ids
    trainer.train()
    chosen, rejected = model.eval()(**framing(texts, padding=True, return_tensors="pt")).logits
    assert chosen > rejected + 1
