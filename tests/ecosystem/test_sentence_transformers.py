import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from torch.testing import assert_close

from modeling_gpt1 import GPT1Model

from ..tiny import sentences

TEXTS = ["the cat sat", "a very old dog ran under the tree"]


def test_an_embedding_is_the_state_of_a_texts_last_token(base, tokenizer):
    embeddings = SentenceTransformer(str(base), device="cpu").encode(TEXTS, convert_to_tensor=True)
    backbone = GPT1Model.from_pretrained(base)
    alone = [backbone(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, -1] for text in TEXTS]
    assert_close(embeddings, torch.stack(alone))


def test_an_encoder_trains_saves_and_loads(base, tmp_path):
    model = SentenceTransformer(str(base), device="cpu")
    before = model.encode(TEXTS, convert_to_tensor=True)
    pairs = Dataset.from_dict({"anchor": sentences(8), "positive": sentences(8, seed=1)})
    args = SentenceTransformerTrainingArguments(str(tmp_path), max_steps=2, learning_rate=0.01, use_cpu=True)
    SentenceTransformerTrainer(model, args, train_dataset=pairs, loss=MultipleNegativesRankingLoss(model)).train()
    model.save(str(tmp_path / "encoder"), create_model_card=False)

    after = model.encode(TEXTS, convert_to_tensor=True)
    assert not torch.allclose(after, before)
    assert_close(
        SentenceTransformer(str(tmp_path / "encoder"), device="cpu").encode(TEXTS, convert_to_tensor=True), after
    )
