import pytest
import torch
from transformers import GenerationConfig, TextIteratorStreamer, pipeline

from modeling_gpt1 import GPT1ForCausalLM

from ..tiny import PAD, START, make, pad

pytestmark = pytest.mark.twins
PROMPTS = [[3, 4], [5, 6, 7, 8, 9], [10]]
NEW_TOKENS = 4


def generate(model, batch, **options):
    torch.manual_seed(0)
    return model.generate(**batch, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, **options)


def new_tokens(output):
    return output[:, -NEW_TOKENS:]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("search", [{}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 3}], ids=str)
def test_cached_output_equals_uncached(attention, search):
    model = make(GPT1ForCausalLM, attn_implementation=attention)
    for batch in (pad(PROMPTS, "left"), pad(PROMPTS[1:2])):
        expected = generate(model, batch, use_cache=False, **search)
        for cache in ("dynamic", "static"):
            assert torch.equal(generate(model, batch, cache_implementation=cache, **search), expected), cache


@pytest.mark.parametrize("search", [{}, {"num_beams": 3}], ids=str)
def test_a_left_padded_batch_equals_its_prompts_alone(search):
    model = make(GPT1ForCausalLM)
    alone = torch.cat([new_tokens(generate(model, pad([prompt]), **search)) for prompt in PROMPTS])
    assert torch.equal(new_tokens(generate(model, pad(PROMPTS, "left"), **search)), alone)


def test_embeddings_and_prompt_lookup_give_the_greedy_tokens():
    model, batch = make(GPT1ForCausalLM), pad([[3, 4, 5, 3, 4]])
    expected = generate(model, batch)
    assert torch.equal(generate(model, batch, prompt_lookup_num_tokens=2), expected)
    embeds = model.get_input_embeddings()(batch["input_ids"])
    assert torch.equal(generate(model, {"inputs_embeds": embeds}), new_tokens(expected))


def test_a_streamer_prints_the_decoded_text(language_model, tokenizer):
    streamer = TextIteratorStreamer(tokenizer)
    prompt = tokenizer("It didn't", return_tensors="pt")
    torch.manual_seed(0)
    ids = language_model.generate(**prompt, min_new_tokens=8, max_new_tokens=8, streamer=streamer, do_sample=True)
    # An older streamer decodes each line alone, which starts it with a space.
    assert "".join(streamer).replace("\n ", "\n") == tokenizer.decode(ids[0])


MODES = [{}, {"num_beams": 2}, {"cache_implementation": "static"}, {"use_cache": False}, {"prefill_chunk_size": 2}]


def forms_of(model, batch):
    """Return each way in which a caller can give the same prompts."""
    ids = batch["input_ids"]
    mask = batch["attention_mask"]
    return {
        "ids": batch,
        "ids alone": {"input_ids": ids},
        "embeddings": {"inputs_embeds": model.model.embed_tokens(ids), "attention_mask": mask},
        "positions": batch | {"position_ids": (mask.cumsum(-1) - 1).clamp(min=0)},
    }


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_padding_changes_no_continuation_however_the_prompts_come(mode):
    model = make(GPT1ForCausalLM)
    alone = torch.cat([new_tokens(generate(model, pad([prompt]), **mode)) for prompt in PROMPTS])
    for side in ("left", "right"):
        for form, batch in forms_of(model, pad(PROMPTS, side)).items():
            if form == "embeddings" and "prefill_chunk_size" in mode:
                continue  # transformers chunks only ids.
            assert torch.equal(new_tokens(generate(model, batch, **mode)), alone), (side, form)


def test_right_padding_after_a_cached_beginning():
    model, batch = make(GPT1ForCausalLM), pad([[1, 2, 3], [1, 2, 4, 5, 6]])
    cache = model(batch["input_ids"][:, :2])[1]
    assert torch.equal(new_tokens(generate(model, batch, cache=cache)), new_tokens(generate(model, batch)))


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_empty_prompt_continues_as_no_input_does(side):
    model = make(GPT1ForCausalLM)
    expected = generate(model, {})
    assert expected[0, 0] == START
    assert torch.equal(generate(model, pad([[], [1, 2]], side))[:1, 1:], expected)


@pytest.mark.package_only
def test_a_batch_with_no_tokens_at_all_continues_too(language_model, tokenizer):
    assert torch.equal(generate(language_model, tokenizer("", return_tensors="pt")), generate(language_model, {}))


@pytest.mark.parametrize("mode", MODES[:4], ids=str)
@pytest.mark.package_only
def test_each_text_of_a_batch_ends_when_it_fills_the_context(mode, warned):
    model = make(GPT1ForCausalLM)
    prompts = [[1, 2, 3] * 20, [4, 5] * 29]
    options = mode | {"suppress_tokens": list(range(START, PAD + 1))}
    alone = [model.generate(**pad([prompt]), max_length=64, **options)[0].tolist() for prompt in prompts]
    assert [len(row) for row in alone] == [64, 64]

    config = GenerationConfig(max_new_tokens=200)
    for limit in ({"max_new_tokens": 200}, {"max_length": 200}, {"generation_config": config}):
        warned.clear()
        output = model.generate(**pad(prompts), **limit, **options)
        assert [row[row != PAD].tolist() for row in output] == alone, limit
        assert any("fills the model's context of 64" in message for message in warned)


@pytest.mark.parametrize("count", [3, 4, 5, 100])
@pytest.mark.package_only
def test_speculation_at_the_end_of_the_context_gives_the_greedy_tokens(count):
    model, ids = make(GPT1ForCausalLM), torch.tensor([[1, 2, 3] * 20])
    expected = model.generate(ids, max_new_tokens=count)
    for mode in ({"prompt_lookup_num_tokens": 10}, {"assistant_model": make(GPT1ForCausalLM, num_hidden_layers=1)}):
        assert torch.equal(model.generate(ids, max_new_tokens=count, **mode)[:, : expected.shape[1]], expected)


@pytest.mark.package_only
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


@pytest.mark.package_only
def test_the_default_length_fits_the_context_after_embeddings():
    model, ids = make(GPT1ForCausalLM), torch.tensor([[1, 2, 3] * 20])
    output = model.generate(inputs_embeds=model.model.embed_tokens(ids), eos_token_id=None)
    assert torch.equal(output, model.generate(ids, max_new_tokens=4, eos_token_id=None)[:, 60:])


@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_the_maximum_length_overrules_the_minimum():
    assert make(GPT1ForCausalLM).generate(**pad([[1, 2]]), min_new_tokens=100, max_new_tokens=2).shape == (1, 4)
