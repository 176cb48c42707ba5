import pytest
import torch

from modeling_gpt1 import generate


@torch.inference_mode()
def plain_greedy(model, ids, count, limit=64):
    """With no cache. A full window keeps its last three quarters."""
    ids = list(ids)
    start = 0
    for _ in range(count):
        if len(ids) - start >= limit:
            start = len(ids) - 48
        ids.append(model(torch.tensor([ids[start:]])).logits[0, -1].argmax().item())
    return ids[-count:]


@pytest.mark.parametrize(
    ("prompt", "count"),
    [("the cat", 85), ("cat " * 63, 35), ("a dog " * 50, 35)],
    ids=["short", "nearly full", "too long"],
)
def test_a_text_goes_on_past_the_context(prompt, count, language_model, tokenizer):
    language_model.generation_config.eos_token_id = None
    expected = plain_greedy(language_model, tokenizer.encode(prompt, verbose=False), count)
    pieces = []
    text = generate(
        prompt, model=(language_model, tokenizer), max_new_tokens=count, temperature=0, on_text=pieces.append
    )
    assert text == prompt.rstrip() + tokenizer.decode(expected, skip_special_tokens=True) == "".join(pieces)


def test_a_text_ends_at_its_end_token(language_model, tokenizer):
    first, *_ = plain_greedy(language_model, tokenizer.encode("the cat"), 1)
    language_model.generation_config.eos_token_id = first
    assert generate("the cat", model=(language_model, tokenizer), max_new_tokens=150, temperature=0) == "the cat"


def test_several_texts_differ_and_a_seed_repeats_them(language_model):
    state = torch.get_rng_state()
    options = {"model": language_model, "num_return_sequences": 3, "max_new_tokens": 80, "seed": 1}
    first = generate("a", **options)
    assert generate("a", **options) == first
    assert len(set(first)) == 3
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "options", [{"num_return_sequences": 3}, {"top_k": 0, "top_p": 0.7, "repetition_penalty": 2}], ids=str
)
def test_the_bare_loop_writes_what_the_models_generate_does_and_gives_way_to_a_hook(
    options, language_model, monkeypatch
):
    for parameter in language_model.requires_grad_(False).parameters():
        if parameter.ndim == 1:  # Biases and gains start at 0 and 1, which would hide a mix-up.
            parameter += 0.3 * torch.randn_like(parameter)
    with monkeypatch.context() as patch:
        patch.setattr(type(language_model), "generate", None)
        bare = generate("the cat", model=language_model, seed=0, max_new_tokens=80, **options)
    calls = []
    language_model.model.layers[0].mlp.register_forward_hook(lambda *_: calls.append(None))
    assert generate("the cat", model=language_model, seed=0, max_new_tokens=80, **options) == bare
    assert len(calls) > 10
