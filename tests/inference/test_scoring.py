import math
import random

import pytest
import torch

from modeling_gpt1 import GPT1ForCausalLM, perplexity
from modeling_gpt1.inference.scoring import score

from ..tiny import make, read_json, sentences


@torch.inference_mode()
def plain_score(model, context, text):
    ids = torch.tensor([(context + text)[-model.config.max_position_embeddings :]])
    values = model(ids).logits[0, :-1].log_softmax(-1).gather(-1, ids[0, 1:, None])
    return values[len(values) - len(text) :, 0].tolist()


@pytest.mark.parametrize("settings", [{}, {"lstm_size": 8}, {"packing": False}])
def test_scores_equal_those_of_one_row_at_a_time(tokenizer, settings):
    model = make(GPT1ForCausalLM, vocab_size=len(tokenizer), **settings)
    texts = [*sentences(20), "door", "door", ""]
    contexts = random.Random(0).choices(["", "the cat", "the cat sat", "a dog " * 40], k=len(texts))
    expected = []
    for text, context in zip(texts, contexts, strict=True):
        context_ids = tokenizer.encode(context) or [tokenizer.newline_token_id]
        expected.append(pytest.approx(plain_score(model, context_ids, tokenizer.encode(text)), abs=1e-4))
    for batch_size in (1, 3, 64):
        assert score(model, tokenizer, texts, contexts, reduction="none", batch_size=batch_size) == expected


def test_sums_means_and_the_empty_text(language_model, tokenizer):
    (values,) = score(language_model, tokenizer, ["the door"], reduction="none")
    assert score(language_model, tokenizer, ["the door", ""]) == pytest.approx([sum(values), 0])
    assert score(language_model, tokenizer, ["the door"], reduction="mean") == pytest.approx(
        [sum(values) / len(values)]
    )
    with pytest.raises(ValueError, match="Text 1 is empty"):
        score(language_model, tokenizer, ["door", ""], reduction="mean")
    with pytest.raises(ValueError, match="context of 64"):
        score(language_model, tokenizer, ["door " * 64])


def test_a_shared_context_is_computed_once_without_dropout(tokenizer):
    model = make(GPT1ForCausalLM, vocab_size=len(tokenizer), residual_dropout=0.5, packing=True).train()
    widths = []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: widths.append(ids[0].numel()))
    first, second = (score(model, tokenizer, [[1, 5], [2, 5], [3, 5]], [[4] * 30] * 3) for _ in range(2))
    assert widths == [33, 33]  # Nothing is predicted from a last token.
    assert first == second
    assert model.training


@pytest.mark.parametrize("stride", [1, 7, 63])
def test_perplexity_scores_each_token_once(stride, language_model, tokenizer, tmp_path):
    text = " ".join(sentences(6)) + "\n" + " ".join(sentences(6, 1))
    (tmp_path / "text.txt").write_text(text.replace("\n", "\n\n"))
    model = (language_model, tokenizer)
    perplexity(tmp_path / "text.txt", model=model, stride=stride, output_file=tmp_path / "out.json")

    ids = [tokenizer.newline_token_id, *tokenizer.encode(text)]
    assert len(ids) > 64 + 7
    loss = 0
    for start in range(1, len(ids), stride):
        loss -= sum(plain_score(language_model, ids[:start], ids[start : start + stride]))
    expected = {
        "tokens": len(ids) - 1,
        "bytes": len(text),
        "perplexity": math.exp(loss / (len(ids) - 1)),
        "bits_per_byte": loss / math.log(2) / len(text),
    }
    assert read_json(tmp_path / "out.json") == pytest.approx(expected, rel=1e-4)
