import pytest
import torch
from torch.testing import assert_close

from modeling_gpt1 import GPT1Config, GPT1ForCausalLM, GPT1Model
from modeling_gpt1.support.files import write_json

from ..tiny import PAD, VOCAB, make, pad

pytestmark = pytest.mark.twins
ROWS = [[3, 9, 4], [7, 1, 8, 2, 6, 5, 11, 12]]
KINDS = [{"attn_implementation": "eager"}, {"attn_implementation": "sdpa"}, {"lstm_size": 24}]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=["eager", "sdpa", "lstm"])


def test_the_default_config_has_the_papers_size():
    with torch.device("meta"):
        model = GPT1ForCausalLM(GPT1Config(vocab_size=40478))
    assert model.num_parameters() == 116_534_784


def test_new_weights_follow_the_papers_initialization():
    for name, value in make(GPT1ForCausalLM, hidden_size=64, initializer_range=0.02).named_parameters():
        if value.ndim == 2:
            assert value.std().item() == pytest.approx(0.02, rel=0.1), name
        else:
            assert (value == name.endswith("norm.weight")).all(), name


@every_kind
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_neither_logits_nor_continuation(kind, side):
    model, batch = make(GPT1ForCausalLM, **kind), pad(ROWS, side)
    logits = model(**batch).logits
    assert logits.isfinite().all()
    for row, values, mask in zip(ROWS, logits, batch["attention_mask"], strict=True):
        assert_close(values[mask.bool()], model(torch.tensor([row])).logits[0])
    alone = model.generate(torch.tensor(ROWS[:1]), max_new_tokens=5)[0, -5:]
    assert model.generate(**pad(ROWS, side), max_new_tokens=5)[0, -5:].tolist() == alone.tolist()


@every_kind
def test_a_token_does_not_change_what_precedes_it(kind):
    model = make(GPT1Model, **kind)
    first, second = model(torch.tensor([ROWS[1], [*ROWS[1][:-1], 20]])).last_hidden_state
    assert_close(first[:7], second[:7])
    assert not torch.allclose(first[7], second[7])


@every_kind
def test_restarting_positions_keep_packed_documents_apart(kind):
    model = make(GPT1Model, **kind)
    positions = torch.tensor([[*range(3), *range(8)]])
    packed = model(torch.tensor([ROWS[0] + ROWS[1]]), position_ids=positions, use_cache=False).last_hidden_state
    assert_close(packed[:, 3:], model(torch.tensor(ROWS[1:])).last_hidden_state)


def test_the_limit_is_on_positions_and_its_error_names_it():
    model = make(GPT1ForCausalLM, max_position_embeddings=512)
    with pytest.raises(ValueError, match="512"):
        model(torch.ones(1, 513, dtype=torch.long))
    with pytest.raises(ValueError, match="512"):
        model.generate(torch.ones(1, 505, dtype=torch.long), min_new_tokens=20, max_new_tokens=20)
    wide = model(torch.ones(1, 600, dtype=torch.long), position_ids=torch.arange(600)[None] % 300, use_cache=False)
    assert wide.logits.shape == (1, 600, VOCAB)


def test_hidden_states_and_attentions_come_for_each_block():
    model = make(GPT1Model, attn_implementation="eager")
    output = model(**pad(ROWS), output_hidden_states=True, output_attentions=True)
    assert [x.shape for x in output.hidden_states] == [(2, 8, 16)] * 3
    assert [x.shape for x in output.attentions] == [(2, 2, 8, 8)] * 2
    assert_close(output.hidden_states[-1], output.last_hidden_state)
    assert_close(output.attentions[0].sum(-1), torch.ones(2, 2, 8))
    assert not output.attentions[0].triu(1).any()


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["cache", "past_key_values"])
def test_a_cache_continues_by_several_tokens_under_either_name(attention, name):
    model, ids = make(GPT1ForCausalLM, attn_implementation=attention), torch.tensor(ROWS[1:])
    assert_close(model(ids[:, 3:], **{name: model(ids[:, :3])[1]}).logits, model(ids).logits[:, 3:])
    continued = model.generate(ids, max_new_tokens=4, **{name: model(ids[:, :3])[1]})
    assert torch.equal(continued, model.generate(ids, max_new_tokens=4))


def test_training_mode_makes_no_cache_unasked():
    assert list(make(GPT1ForCausalLM).train()(torch.tensor(ROWS[1:]))) == ["logits"]


@every_kind
def test_padding_within_a_row_is_passed_over(kind):
    model = make(GPT1Model, **kind)
    assert_close(model(**pad([[3, 9, PAD, PAD, 4]]))[0][0, -1], model(torch.tensor(ROWS[:1]))[0][0, -1])


def test_token_type_ids_are_added_unless_the_model_was_trained_without_them(warned):
    ids, types = torch.tensor(ROWS[1:]), torch.tensor([[20] * 4 + [21] * 4])
    model = make(GPT1Model, token_types=False)
    assert_close(model(ids, token_type_ids=types)[0], model(ids)[0])
    assert "token_types=False" in warned[0]
    model = make(GPT1Model)
    embeds = model.embed_tokens(ids) + model.embed_tokens(types)
    assert_close(model(ids, token_type_ids=types)[0], model(inputs_embeds=embeds)[0])


def test_logits_to_keep_keeps_the_last():
    model, ids = make(GPT1ForCausalLM), torch.tensor(ROWS[1:])
    assert_close(model(ids, logits_to_keep=2).logits, model(ids).logits[:, -2:])


def test_a_config_with_heads_that_do_not_divide_the_width_is_refused():
    with pytest.raises(Exception, match="multiple of num_attention_heads"):
        GPT1Config(hidden_size=10, num_attention_heads=3)


def test_gpt2s_settings_mean_the_same_or_are_refused():
    config = GPT1Config(n_embd=16, n_head=2, n_inner=None, resid_pdrop=0.3, activation_function="gelu_new")
    assert (config.hidden_size, config.intermediate_size, config.residual_dropout) == (16, 64, 0.3)
    with pytest.raises(ValueError, match="activation_function"):
        GPT1Config(activation_function="relu")


@pytest.mark.package_only
def test_format_1s_idle_settings_stay_idle(tmp_path):
    config = GPT1Config(hidden_size=16, num_attention_heads=2)
    write_json(tmp_path / "config.json", config.to_diff_dict() | {"n_embd": 32, "activation_function": "relu"})
    assert GPT1Config.from_pretrained(tmp_path).hidden_size == 16  # as format 1 built it
