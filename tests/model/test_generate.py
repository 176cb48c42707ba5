import pytest
import torch
from transformers import GenerationConfig, TextIteratorStreamer, pipeline

from modeling_gpt1 import GPT1ForCausalLM

from ..tiny import PAD, START, make, pad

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
    # An older streamer decodes each line alone, which starts it with a space.
    assert "".join(streamer).replace("\n ", "\n") == tokenizer.decode(ids[0])


MODES = [{}, {"num_beams": 2}, {"cache_implementation": "static"}, {"use_cache": False}, {"prefill_chunk_size": 2}]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("given", ["ids", "ids alone", "embeddings", "positions"])
def test_padding_changes_no_continuation_however_the_prompts_come(mode, side, given):
    if given == "embeddings" and "prefill_chunk_size" in mode:
        pytest.skip("transformers chunks ids only")
    model, batch = make(GPT1ForCausalLM), pad(PROMPTS, side)
    if given == "ids alone":
        del batch["attention_mask"]
    elif given == "embeddings":
        batch["inputs_embeds"] = model.model.embed_tokens(batch.pop("input_ids"))
    elif given == "positions":
        batch["position_ids"] = (batch["attention_mask"].cumsum(-1) - 1).clamp(min=0)
    alone = torch.cat([generate(model, pad([prompt]), **mode)[:, -8:] for prompt in PROMPTS])
    assert torch.equal(generate(model, batch, **mode)[:, -8:], alone)


def test_right_padding_after_a_cached_beginning():
    model, batch = make(GPT1ForCausalLM), pad([[1, 2, 3], [1, 2, 4, 5, 6]])
    cache = model(batch["input_ids"][:, :2])[1]
    assert torch.equal(generate(model, batch, cache=cache)[:, -8:], generate(model, batch)[:, -8:])


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_empty_prompt_continues_as_no_input_does(side, language_model, tokenizer):
    model = make(GPT1ForCausalLM)
    expected = generate(model, {})
    assert expected[0, 0] == START
    assert torch.equal(generate(model, pad([[], [1, 2]], side))[:1, 1:], expected)
    assert torch.equal(generate(language_model, tokenizer("", return_tensors="pt")), generate(language_model, {}))


@pytest.mark.parametrize("length", ["max_new_tokens", "max_length", "generation_config"])
@pytest.mark.parametrize("mode", MODES[:4], ids=str)
def test_each_text_of_a_batch_ends_when_it_fills_the_context(mode, length, warned):
    model, prompts = make(GPT1ForCausalLM), [[1, 2, 3] * 20, [4, 5] * 25]
    limit = {length: GenerationConfig(max_new_tokens=200) if length == "generation_config" else 200}
    output = model.generate(**pad(prompts), **limit, **mode, suppress_tokens=list(range(START, PAD + 1)))
    assert (output != PAD).sum(dim=-1).tolist() == [64, 64]
    assert any("fills the model's context of 64" in message for message in warned)
    for prompt, row in zip(prompts, output, strict=True):
        options = {"max_length": 64, "suppress_tokens": list(range(START, PAD + 1))}
        assert row[row != PAD].tolist() == model.generate(**pad([prompt]), **options, **mode)[0].tolist()


@pytest.mark.parametrize("new_tokens", [3, 4, 5, 100])
def test_speculation_at_the_end_of_the_context_gives_the_greedy_tokens(new_tokens):
    model, ids = make(GPT1ForCausalLM), torch.tensor([[1, 2, 3] * 20])
    expected = model.generate(ids, max_new_tokens=new_tokens)
    for mode in ({"prompt_lookup_num_tokens": 10}, {"assistant_model": make(GPT1ForCausalLM, num_hidden_layers=1)}):
        assert torch.equal(model.generate(ids, max_new_tokens=new_tokens, **mode)[:, : expected.shape[1]], expected)


def test_the_pipelines_default_length_fits_itself_to_a_long_prompt(base):
    (result,) = pipeline("text-generation", str(base))("the cat " * 25, suppress_tokens=None, eos_token_id=None)
    assert len(result["generated_text"]) > len("the cat " * 25)


@pytest.mark.parametrize("stop", ["\nQ:", "didn't", "(a", "mat. a", "the cat sat"])
def test_a_stop_string_ends_its_own_row_at_its_first_new_occurrence(language_model, tokenizer, stop):
    texts = ["the cat sat on the mat. a dog didn't (a bird)\nq: the cat sat on", "the cat sat" + " dog" * 40]
    rows = [tokenizer.encode(text) for text in texts]
    prompt = tokenizer(["the cat sat"] * 2, return_tensors="pt")
    output = language_model.generate(
        **prompt,
        generation_config=GenerationConfig(max_length=len(rows[0]), stop_strings=stop),
        prefix_allowed_tokens_fn=lambda row, ids: [rows[row][len(ids)]],
        tokenizer=tokenizer,
    )
    stopped, other = tokenizer.batch_decode(output, skip_special_tokens=True)
    assert stopped.strip() == texts[0][: texts[0].index(stop.lower(), 1) + len(stop)]
    assert other == tokenizer.decode(rows[1][: len(rows[0])])


def test_the_default_length_fits_the_context_after_embeddings():
    model, ids = make(GPT1ForCausalLM), torch.tensor([[1, 2, 3] * 20])
    output = model.generate(inputs_embeds=model.model.embed_tokens(ids), eos_token_id=None)
    assert torch.equal(output, model.generate(ids, max_new_tokens=4, eos_token_id=None)[:, 60:])


@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_the_maximum_length_overrules_the_minimum():
    assert make(GPT1ForCausalLM).generate(**pad([[1, 2]]), min_new_tokens=100, max_new_tokens=2).shape == (1, 4)
