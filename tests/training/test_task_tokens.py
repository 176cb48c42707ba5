"""The default recipe starts the task tokens as words, where a task compares texts and they have yet to be learned."""

import pytest
import torch
from torch.nn import functional as F

import modeling_gpt1 as gpt1
from modeling_gpt1 import GPT1ForCausalLM, GPT1ForQuestionAnswering, GPT1ForTokenClassification, GPT1Tokenizer
from modeling_gpt1.data.corpus.vocabulary import train_tokenizer

from ..tiny import make, sentences, tickets, weights

EMBEDDINGS = "model.embed_tokens.weight"
WORDS = ["\n</w>", "\n</w>", "very</w>"]
PAIRS = [{"premise": row["text"], "hypothesis": "It sat.", "label": row["label"]} for row in tickets(20)]
CHOICES = [{"context": text, "choices": ["a cat", "a dog"], "label": "a cat"} for text in sentences(20)]


def starting_embeddings(model, folder, rows=PAIRS, **keywords):
    """The warm-up gives the first update a learning rate of 0, so this run saves the weights that it began with."""
    gpt1.finetune(rows, folder, model=model, max_steps=1, **keywords)
    return weights(folder)[EMBEDDINGS]


@pytest.mark.parametrize("rows", [PAIRS, CHOICES], ids=["pairs", "choices"])
def test_the_plain_call_starts_each_task_token_near_its_word(rows, base, tokenizer, tmp_path):
    task_tokens = [tokenizer.bos_token_id, tokenizer.sep_token_id, tokenizer.eos_token_id]
    before = weights(base)[EMBEDDINGS]
    after = starting_embeddings(base, tmp_path, rows)

    words = before[tokenizer.convert_tokens_to_ids(WORDS)]
    assert F.cosine_similarity(after[task_tokens], words).min() > 0.98
    changed_rows = (after != before).any(dim=1).nonzero().flatten()
    assert changed_rows.tolist() == task_tokens
    assert len(torch.unique(after, dim=0)) == len(after)


@pytest.mark.parametrize("keywords", [{"recipe": "paper"}, {"lora_rank": 2}, {"freeze_backbone": True}], ids=str)
def test_other_runs_keep_the_embeddings_of_their_base(keywords, base, tmp_path):
    after = starting_embeddings(base, tmp_path, **keywords)
    assert after.equal(weights(base)[EMBEDDINGS])


def test_a_single_text_keeps_them_too(base, tmp_path):
    assert starting_embeddings(base, tmp_path, tickets(20)).equal(weights(base)[EMBEDDINGS])


def test_a_fine_tuned_model_keeps_the_task_tokens_that_it_learned(base, tmp_path):
    first = starting_embeddings(base, tmp_path / "first", recipe="paper")
    assert starting_embeddings(tmp_path / "first", tmp_path / "second").equal(first)


@pytest.mark.parametrize("head", [GPT1ForTokenClassification, GPT1ForQuestionAnswering])
def test_so_does_a_model_with_a_head_that_is_not_in_the_paper(head, base, tokenizer, tmp_path):
    tuned = tmp_path / "tuned"
    head.from_pretrained(base).save_pretrained(tuned)
    tokenizer.save_pretrained(tuned)
    assert starting_embeddings(tuned, tmp_path / "out").equal(weights(tuned)[EMBEDDINGS])


def test_a_vocabulary_may_lack_a_word(tmp_path):
    tokenizer = train_tokenizer(sentences(200), merges=1)
    assert "very</w>" not in tokenizer.get_vocab()
    tokenizer.save_pretrained(tmp_path / "base")
    make(GPT1ForCausalLM, vocab_size=len(tokenizer)).save_pretrained(tmp_path / "base")

    before = weights(tmp_path / "base")[EMBEDDINGS]
    after = starting_embeddings(tmp_path / "base", tmp_path / "out")
    assert after[tokenizer.eos_token_id].equal(before[tokenizer.eos_token_id])


@pytest.mark.released
def test_the_released_vocabulary_has_the_words():
    vocabulary = GPT1Tokenizer.from_pretrained(gpt1.RELEASED_MODEL).get_vocab()
    assert set(WORDS) <= vocabulary.keys()
