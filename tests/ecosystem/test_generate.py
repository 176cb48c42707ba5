import pytest
import torch
from transformers import TextIteratorStreamer

from modeling_gpt1 import GPT1ForCausalLM

from ..tiny import make, pad

PROMPTS = [[3, 4], [5, 6, 7, 8, 9], [10]]


def generate(model, batch, **options):
    torch.manual_seed(0)
    return model.generate(**batch, min_new_tokens=8, max_new_tokens=8, **options)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("search", [{}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 3}], ids=str)
def test_cached_output_equals_uncached(attention, cache, search):
    model = make(GPT1ForCausalLM, attn_implementation=attention)
    for batch in (pad(PROMPTS, "left"), pad(PROMPTS[1:2])):
        expected = generate(model, batch, use_cache=False, **search)
        assert torch.equal(generate(model, batch, cache_implementation=cache, **search), expected)


@pytest.mark.parametrize("search", [{}, {"num_beams": 3}], ids=str)
def test_a_left_padded_batch_equals_its_prompts_alone(search):
    model = make(GPT1ForCausalLM)
    alone = torch.cat([generate(model, pad([prompt]), **search)[:, -8:] for prompt in PROMPTS])
    assert torch.equal(generate(model, pad(PROMPTS, "left"), **search)[:, -8:], alone)


def test_embeddings_and_prompt_lookup_give_the_greedy_tokens():
    model, batch = make(GPT1ForCausalLM), pad([[3, 4, 5, 3, 4]])
    expected = generate(model, batch)
    assert torch.equal(generate(model, batch, prompt_lookup_num_tokens=2), expected)
    embeds = model.get_input_embeddings()(batch["input_ids"])
    assert torch.equal(generate(model, {"inputs_embeds": embeds}), expected[:, -8:])


def test_a_streamer_prints_the_decoded_text(language_model, tokenizer):
    streamer = TextIteratorStreamer(tokenizer)
    ids = generate(language_model, tokenizer("It didn't", return_tensors="pt"), streamer=streamer, do_sample=True)
    assert "".join(streamer) == tokenizer.decode(ids[0])
