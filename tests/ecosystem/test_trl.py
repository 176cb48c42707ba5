import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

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
