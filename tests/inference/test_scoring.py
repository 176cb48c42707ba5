import math
import random

import pytest
import torch

from modeling_gpt1 import GPT1ForCausalLM
from modeling_gpt1.analysis import score

from ..tiny import make, read_json, sentences


def plain_score(model, context, text):
    ids = torch.tensor([(context + text)[-model.config.max_position_embeddings :]])
    values = model(ids).logits[0, :-1].log_softmax(-1).gather(-1, ids[0, 1:, None])
    return values[len(values) - len(text) :, 0].tolist()


@pytest.mark.parametrize("settings", [{}, {"lstm_size": 8}, {"packing": False}])
@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_scores_equal_those_of_one_row_at_a_time(tokenizer, settings, batch_size):
    model, rng = make(GPT1ForCausalLM, vocab_size=len(tokenizer), **settings), random.Random(batch_size)
    texts = [*sentences(20), "door", "door", ""]
    contexts = rng.choices(["", "the cat", "the cat sat", "a dog " * 40], k=len(texts))
    actual = score(model, tokenizer, texts, contexts, reduction="none", batch_size=batch_size)
    for text, context, values in zip(texts, contexts, actual, strict=True):
        expected = plain_score(model, tokenizer.encode(context) or [tokenizer.newline_token_id], tokenizer.encode(text))
        assert values == pytest.approx(expected, abs=1e-4)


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
    model, widths = make(GPT1ForCausalLM, vocab_size=len(tokenizer), residual_dropout=0.5).train(), []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: widths.append(ids[0].numel()))
    first, second = (score(model, tokenizer, [[1], [2], [3]], [[4] * 30] * 3) for _ in range(2))
    assert widths == [33, 33]
    assert first == second
    assert model.training


@pytest.mark.parametrize("stride", [1, 7, 63])
def test_perplexity_scores_each_token_once(gpt1, stride, base, language_model, tokenizer, tmp_path):
    text = " ".join(sentences(8)) + "\n" + " ".join(sentences(8, 1))
    (tmp_path / "text.txt").write_text(text.replace("\n", "\n\n"))
    gpt1("perplexity", model=base, input_file=tmp_path / "text.txt", stride=stride, output_file=tmp_path / "out.json")
    ids = [tokenizer.newline_token_id, *tokenizer.encode(text)]
    total = -sum(sum(plain_score(language_model, ids[:i], ids[i : i + stride])) for i in range(1, len(ids), stride))
    expected = {"tokens": len(ids) - 1, "bytes": len(text), "perplexity": math.exp(total / (len(ids) - 1))}
    expected["bits_per_byte"] = total / math.log(2) / len(text)
    assert len(ids) > 64
    assert read_json(tmp_path / "out.json") == pytest.approx(expected, rel=1e-4)
